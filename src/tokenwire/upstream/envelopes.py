"""An upstream's error in the envelope of the API that was relayed, with an overflow in words that its clients know."""

import json
from typing import Any

from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.dialects.messages.errors import error_body
from tokenwire.upstream.translation.failures import as_message
from tokenwire.upstream.translation.overflow import read_overflow
from tokenwire.wire.failures import error_object
from tokenwire.wire.frame import ApiName

_MAX_ERROR_BYTES = 512 * 1024
_ERROR_EXCERPT_BYTES = 4096


def enveloped(api: ApiName, body: bytes, status: int) -> tuple[int, bytes]:
    """The status and body for an error. Of a huge one, only the start is kept, as the message."""
    if len(body) > _MAX_ERROR_BYTES:
        body = body[:_ERROR_EXCERPT_BYTES] + b"..."
    value = json_or_none(body)
    error = error_object(value or as_message(body, status))
    given = value if isinstance(value, dict) else {}
    if api == "messages":
        body = body if _is_anthropics(given) else encode(_anthropics(error, status))
    elif given.get("error") != error:
        # "server_error" is the default for an error with no type, and here the status knows better.
        if 400 <= status < 500 and error["type"] == "server_error" and b"server_error" not in body:
            error["type"] = "rate_limit_error" if status == 429 else "invalid_request_error"
        body = encode({"error": error})
    # Agents take any other status for a passing fault, and send the same prompt again.
    overflows = api != "chat" and read_overflow(error, status)
    return 400 if overflows else status, with_overflow_marked(api, body, status)


def with_overflow_marked(api: ApiName, body: bytes, status: int = 400) -> bytes:
    """Make an enveloped error, or a stream's failure event, recognisable if it is an overflow. All else in it stays."""
    if len(body) > _MAX_ERROR_BYTES or not isinstance(value := json_or_none(body), dict):
        return body
    # `response.failed` has its error inside the response, and that is where Codex looks.
    error = (value["response"] if isinstance(value.get("response"), dict) else value).get("error")
    if not isinstance(error, dict) or not (overflow := read_overflow(error, status, str(error.get("message")))):
        return body
    marks = error_body(overflow)["error"] if api == "messages" else {"code": overflow.code}
    if marks.items() <= error.items():
        return body
    error.update(marks)
    if api == "responses" and "code" in value:  # The schema's `error` event is flat, and OpenAI's is nested.
        value.update(marks)
    return encode(value)


def _is_anthropics(body: Json) -> bool:
    error = body.get("error")
    has_fields = isinstance(error, dict) and all(isinstance(error.get(key), str) for key in ("type", "message"))
    return has_fields and body.get("type") == "error"


def _anthropics(error: Json, status: int) -> Json:
    """Anthropic's envelope, whose types follow from the status. A vendor's fields stay in it."""
    body = error_body(ApiError(error["message"], status=status))
    return body | {"error": {key: value for key, value in error.items() if value is not None} | body["error"]}


def json_or_none(body: bytes | str) -> Any:
    try:
        # Not msgspec, which refuses the half surrogate pairs that real bodies hold.
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def encode(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
