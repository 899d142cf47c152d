"""The bodies of a relayed completion. No I/O, so the proxy and the SDK's transport share it."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tokenwire.core.json import Json
from tokenwire.core.log import log
from tokenwire.core.record import CURRENT, current, warn
from tokenwire.upstream.translation.failures import as_message, with_overflow_code
from tokenwire.upstream.translation.overflow import read_overflow
from tokenwire.wire.chat.answer import repair_answer
from tokenwire.wire.errors import StreamError
from tokenwire.wire.failures import error_object
from tokenwire.wire.findings import Finding
from tokenwire.wire.repair import Repairer
from tokenwire.wire.values import TooLarge

_MAX_ERROR_BYTES = 512 * 1024
_ERROR_EXCERPT_BYTES = 4096


def read_request(body: bytes) -> Json | None:
    """Parse a request, or return None for what is no JSON object. Refusing that is the upstream's business."""
    request = _json_or_none(body)
    return request if isinstance(request, dict) else None


def wants_stream(request: Json | None, answer_type: str) -> bool:
    if request is None:
        return answer_type.startswith("text/event-stream")
    # Lenient servers take 1 and "true" for true.
    return request.get("stream") in (True, "true")


def repaired(body: bytes, request: Json | None, redact: Callable[[bytes], bytes] = bytes) -> tuple[int, bytes]:
    """The status and body for a non-streamed answer that came as a 200. Its usage goes on the record."""
    try:
        body, findings, current().usage = repair_answer(body, request)
    except TooLarge as limit:
        warn(f"The upstream's answer has {limit}, and goes on unrepaired.")
        return 200, body
    except StreamError as failure:
        # Its text stays out of the log: it may quote the caller's key or prompt.
        warn("The upstream's 200 answer is an error, or is cut short.")
        body = redact(_encode({"error": failure.error}))
        # SDKs would retry a 502, and the same prompt can only overflow again.
        return 400 if read_overflow(failure.error, 400) else 502, with_overflow_code(body)
    log_findings(findings)
    return 200, body


def enveloped(body: bytes, status: int) -> bytes:
    """An error's body in OpenAI's envelope. Of a huge one, only the start is kept, as the message."""
    if len(body) > _MAX_ERROR_BYTES:
        body = body[:_ERROR_EXCERPT_BYTES] + b"..."
    value = _json_or_none(body)
    error = error_object(value or as_message(body, status))
    if isinstance(value, dict) and value.get("error") == error:
        return body
    # "server_error" is the default for an error with no type, and here the status knows better.
    if 400 <= status < 500 and error["type"] == "server_error" and b"server_error" not in body:
        error["type"] = "rate_limit_error" if status == 429 else "invalid_request_error"
    return _encode({"error": error})


def live_repairer(request: Json | None, *, usage_on_finish: bool = False) -> Repairer:
    """The repairer of a streamed answer. An overflow that the stream reports gains its code."""
    return Repairer(request, api="chat", live=True, usage_on_finish=usage_on_finish, edit_failure=with_overflow_code)


def log_findings(findings: Iterable[Finding]) -> None:
    fired = {(each.rule, each.repaired): each.count for each in findings}
    if record := CURRENT.get():
        record.rules.update(fired)
    elif fired:
        log.info("Rules fired: %s", rules_in_words(fired))


def rules_in_words(fired: Mapping[tuple[str, bool], int]) -> str:
    return ", ".join(
        f"{rule} x{count}" if fixed else f"{rule} x{count} (not repaired)" for (rule, fixed), count in fired.items()
    )


def _json_or_none(body: bytes) -> Any:
    try:
        # Not msgspec, which refuses the half surrogate pairs that real bodies hold.
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _encode(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
