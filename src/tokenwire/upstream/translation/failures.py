"""An upstream's error as an `ApiError`, for a caller that speaks another API."""

import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime

from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.upstream.headers import Headers
from tokenwire.wire.values import integer

CONTEXT_EXCEEDED = "context_length_exceeded"

_MAX_MESSAGE_LENGTH = 8000
# Agents shorten their history when they see this code, and each server has its own words for it.
_OVERFLOW = re.compile(
    r"maximum context length|exceeds? (the )?(\w+ )?context|exceed_context|prompt is too long", re.IGNORECASE
)


def api_error(error: Json, status: int | None, headers: Headers, redact: Callable[[str], str]) -> ApiError:
    """`error` is OpenAI's error object. `status` is None where it came inside a 200."""
    param, code = (error.get(key) and redact(error[key]) for key in ("param", "code"))
    status = _status_within(error) if status is None else status if 400 <= status < 600 else 502
    if status not in (413, 429) and _OVERFLOW.search(f"{error['type']} {error['message']}"):
        code = CONTEXT_EXCEEDED
    message = redact(error["message"])[:_MAX_MESSAGE_LENGTH]
    return ApiError(message, status=status, param=param, code=code, retry_after=_retry_after(headers))


def _status_within(error: Json) -> int:
    for key in ("status", "status_code", "code"):
        if 400 <= (status := integer(error.get(key)) or 0) < 600:
            return status
    kind = f"{error['type']} {error.get('code')}"
    return 429 if "rate_limit" in kind else 400 if "invalid_request" in kind else 502


def _retry_after(headers: Headers) -> int | None:
    given = dict(headers)
    text = given.get(b"retry-after", b"").decode(errors="replace")
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(text),
        lambda: parsedate_to_datetime(text).timestamp() - time.time(),
        lambda: float(given.get(b"retry-after-ms", b"")) / 1000,
    )
    for seconds in readings:
        with suppress(ValueError, OverflowError):
            return max(math.ceil(seconds()), 0)
    return None
