"""The bodies of a relayed completion, response or message. No I/O, so the proxy and the SDK's transport share it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tokenwire.core.json import Json
from tokenwire.core.log import log
from tokenwire.core.record import CURRENT, current, warn
from tokenwire.upstream.envelopes import encode, enveloped, json_or_none, with_overflow_marked
from tokenwire.upstream.translation.overflow import read_overflow
from tokenwire.wire.apis import APIS
from tokenwire.wire.blocks import answer as blocks
from tokenwire.wire.chat import answer as chat
from tokenwire.wire.errors import StreamError
from tokenwire.wire.findings import Finding
from tokenwire.wire.frame import ApiName, Options
from tokenwire.wire.repair import Repairer
from tokenwire.wire.values import TooLarge


def read_request(body: bytes) -> Json | None:
    """Parse a request, or return None for what is no JSON object. Refusing that is the upstream's business."""
    request = json_or_none(body)
    return request if isinstance(request, dict) else None


def wants_stream(request: Json | None, answer_type: str) -> bool:
    if request is None:
        return answer_type.startswith("text/event-stream")
    return _is_set(request, "stream")


def in_background(api: ApiName, request: Json | None) -> bool:
    """Whether the response outlives its request. Its client resumes by the upstream's numbers, so none may change."""
    return api == "responses" and _is_set(request or {}, "background")


def _is_set(request: Json, name: str) -> bool:
    # Lenient servers take 1 and "true" for true.
    return request.get(name) in (True, "true")


class Repair(NamedTuple):
    """How answers in one API are repaired. The options bear on chat alone."""

    api: ApiName = "chat"
    usage_on_finish: bool = False
    parse_markup: bool = False
    reasoning_field: str | None = None

    def streamed(self, request: Json | None, redact: Callable[[bytes], bytes] = bytes) -> Repairer:
        """The repairer of a streamed answer. An overflow that the stream reports is made recognisable."""
        return Repairer(
            request,
            api=self.api,
            live=True,
            usage_on_finish=self.usage_on_finish,
            parse_markup=self.parse_markup,
            reasoning_field=self.reasoning_field,
            edit_failure=lambda event: with_overflow_marked(self.api, redact(event)),
        )

    def whole(self, body: bytes, request: Json | None, redact: Callable[[bytes], bytes] = bytes) -> tuple[int, bytes]:
        """The status and body for a non-streamed answer that came as a 200. Its usage goes on the record."""
        try:
            body, findings, current().usage = self._repaired(body, request)
        except TooLarge as limit:
            warn(f"The upstream's answer has {limit}, and goes on unrepaired.")
            return 200, body
        except StreamError as failure:
            # Its text stays out of the log: it may quote the caller's key or prompt.
            warn("The upstream's 200 answer is an error, or is cut short.")
            # SDKs would retry a 502, and the same prompt can only overflow again.
            status = 400 if read_overflow(failure.error, 400) else 502
            return enveloped(self.api, redact(encode({"error": failure.error})), status)
        log_findings(findings)
        return 200, body

    def _repaired(self, body: bytes, request: Json | None) -> chat.RepairedAnswer:
        if self.api == "chat":
            return chat.repair_answer(
                body, request, parse_markup=self.parse_markup, reasoning_field=self.reasoning_field
            )
        return blocks.repair_answer(APIS[self.api], body, Options(request, live=True))


def log_findings(findings: Sequence[Finding]) -> None:
    fired = {(each.rule, each.repaired): each.count for each in findings}
    if record := CURRENT.get():
        record.rules.update(fired)
        if record.capture:
            record.capture.note_findings(findings)
    elif fired:
        log.info("Rules fired: %s", rules_in_words(fired))


def rules_in_words(fired: Mapping[tuple[str, bool], int]) -> str:
    return ", ".join(
        f"{rule} x{count}" if fixed else f"{rule} x{count} (not repaired)" for (rule, fixed), count in fired.items()
    )
