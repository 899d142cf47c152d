"""Giving a stream to a caller that can read only a whole answer, and the reverse."""

from dataclasses import replace
from typing import Any

from tokenwire.core.errors import ApiError
from tokenwire.core.record import warn
from tokenwire.core.response import JSON_TYPE
from tokenwire.recording.replay.answer import Answer
from tokenwire.upstream.completion import wants_stream
from tokenwire.upstream.headers import without
from tokenwire.wire.api import accumulate, repair
from tokenwire.wire.errors import StreamError
from tokenwire.wire.values import dumps

ROUTES = {
    "chat": ("POST /v1/chat/completions", "POST /v1/completions"),
    "responses": ("POST /v1/responses",),
    "messages": ("POST /v1/messages",),
}
EVERY_ROUTE = tuple(route for each in ROUTES.values() for route in each)
_STREAM_TYPE = (b"content-type", b"text/event-stream")


def asks_for_stream(request: Any) -> bool:
    return isinstance(request, dict) and wants_stream(request, "")


def needs_stream(request: Any, accept: str) -> bool | None:
    """None if the caller takes either kind, as curl does. SDKs leave `stream` out, but accept only JSON."""
    if isinstance(request, dict) and request.get("stream") is not None:
        return asks_for_stream(request)
    return False if "application/json" in accept else None


def converted(answer: Answer, *, to_stream: bool) -> Answer:
    """The same answer in the other kind. It is repaired, because its faults belong to the kind that it was."""
    pieces = [data for _, data in answer.reads]
    warn("The whole answer is sent as a stream." if to_stream else "The stream is sent as a whole answer.")
    try:
        body = b"".join(repair(pieces)) if to_stream else dumps(accumulate(pieces))
    except StreamError as failure:
        message = f"This answer is a stream that failed, so ask for it with stream=true. Its error: {failure}"
        # No SDK retries this status, which would use up the answers that follow.
        raise ApiError(message, status=422, param="stream", code="stream_failed") from None
    headers = [*without(answer.headers, frozenset({b"content-type"})), _STREAM_TYPE if to_stream else JSON_TYPE]
    return replace(answer, headers=headers, reads=[(at, body) for at, _ in answer.reads[-1:]], cut_seconds=None)
