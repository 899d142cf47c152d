"""An upstream's error as an `ApiError`, for a caller that speaks another API."""

import json
import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime

from tokenwire.core.errors import ApiError, ContextOverflow
from tokenwire.core.json import Json
from tokenwire.core.response import Headers
from tokenwire.upstream.translation.overflow import read_overflow
from tokenwire.wire.failures import error_object
from tokenwire.wire.values import TooLarge, copied, excerpt, integer

_MAX_MESSAGE_LENGTH = 8000
_UPPER_BOUND = re.compile(r"(?:>|<=|\[1,|at most|equal to|(?:greater than|maximum|exceed)[^.\d]{0,60}) ?(\d{3,6})\b")
_STATUS_OF_KIND = {"rate_limit": 429, "invalid_request": 400, "invalid_prompt": 400, "overloaded": 503}


class UpstreamError(ApiError):
    """An error that an upstream gave."""


def read_error(body: bytes, status: int) -> Json:
    """An error's body, whatever its shape, as OpenAI's error object."""
    value = None
    with suppress(ValueError, RecursionError, TooLarge):
        value = copied(json.loads(body, object_hook=_without_echo))
    return error_object(value or as_message(body, status))


def as_message(body: bytes, status: int) -> str:
    """The message for an error whose body is not JSON."""
    return body.decode(errors="replace").strip() or f"The upstream answered with status {status} and no message."


def _without_echo(fields: Json) -> Json:
    """Drop a validator's copy of the request, which names every field and may say anything."""
    is_validators = "loc" in fields or "detail" in fields
    return {name: value for name, value in fields.items() if not (is_validators and name in ("input", "body"))}


def error_text(error: Json) -> str:
    """All that an error object says, at a bounded length, for patterns to search."""
    blamed = f"{error.get('code') or ''}: {error.get('param') or ''}"[:200]
    others = {name: value for name, value in error.items() if name not in ("message", "code", "param")}
    return f"{blamed}. {error['message'][:_MAX_MESSAGE_LENGTH]} {excerpt(others, _MAX_MESSAGE_LENGTH)}"


def api_error(error: Json, status: int | None, headers: Headers, redact: Callable[[str], str]) -> ApiError:
    """Read OpenAI's error object. `status` is None where it came inside a 200. An overflow is always a 400."""
    # Cut twice, so that no cut leaves half a key behind.
    message, param, code = (
        redact((error.get(key) or "")[: 4 * _MAX_MESSAGE_LENGTH])[:_MAX_MESSAGE_LENGTH]
        for key in ("message", "param", "code")
    )
    status = status_within(error) if status is None else status if 400 <= status < 600 else 502
    return read_overflow(error, status, message, param or None) or UpstreamError(
        message, status=status, param=param or None, code=code or None, retry_after=_retry_after(headers)
    )


def lower_limit(error: ApiError, sent: int) -> int | None:
    """The `max_tokens` that an upstream would take, where it refused `sent` as too many and gave its own numbers."""
    if isinstance(error, ContextOverflow):
        offers = [error.limit - error.prompt_tokens] if error.prompt_tokens else []
    elif error.status in (400, 422) and "max_tokens" in f"{error.message} {error.param}":
        offers = list(map(int, _UPPER_BOUND.findall(error.message)))
    else:
        return None
    return max((offer for offer in offers if 0 < offer < sent), default=None)


def status_within(error: Json) -> int:
    """The status that an error inside a 200 stands for."""
    for key in ("status", "status_code", "code"):
        if 400 <= (status := integer(error.get(key)) or 0) < 600:
            return status
    kind = f"{error['type']} {error.get('code')}"
    return next((status for words, status in _STATUS_OF_KIND.items() if words in kind), 502)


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
