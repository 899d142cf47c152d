"""Requests with a stream key, which outlive their connection and are continued by being repeated."""

import hashlib
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from tokenwire.core.errors import ApiError
from tokenwire.core.log import log
from tokenwire.core.offload import offload
from tokenwire.core.record import current
from tokenwire.core.response import Headers, Response, Whole, json_response
from tokenwire.server.http.failures import error_response, internal_error
from tokenwire.server.http.router import Call, Handler, NoRoute, Opening, Route, route_of, whole
from tokenwire.server.kept import KeptStream, KeptStreams, Name, name_for
from tokenwire.upstream.headers import STREAM_AFTER, STREAM_GRACE, STREAM_KEY


class Resuming:
    def __init__(self, streams: KeptStreams, grace: float) -> None:
        """With no grace time, nothing is kept and no client is told that it could resume."""
        self._streams = streams
        self._grace = grace
        self._headers: Headers = (
            [(STREAM_GRACE.encode(), f"{grace:.3f}".rstrip("0").rstrip(".").encode())] if grace else []
        )

    def routes(self, others: list[Route]) -> list[Route]:
        """Its own routes, and the others made resumable."""
        return [
            Route("GET", "/v1/streams", whole(self._describe)),
            Route("DELETE", "/v1/streams", whole(self._cancel)),
            *(replace(route, handler=partial(self._open, route.handler)) for route in others),
        ]

    async def _describe(self, _: Call) -> Whole:
        response = json_response({"grace": self._grace})
        return replace(response, headers=[*response.headers, *self._headers])

    async def _cancel(self, call: Call) -> Whole:
        if not (kept := self._streams.named.get(_name(call))):
            raise self._not_found()
        kept.cancel()
        return json_response({"deleted": True})

    def _open(self, handler: Handler, call: Call) -> Opening:
        headers = call.http.headers
        wanted = STREAM_AFTER in headers or (self._grace and STREAM_KEY in headers)
        return self._resumable(handler, call) if wanted else handler(call)

    @asynccontextmanager
    async def _resumable(self, handler: Handler, call: Call) -> AsyncIterator[Response]:
        try:
            after = _after(call)
            async with (await self._find_or_start(handler, call, after)).read(after or 0) as stream:
                yield replace(stream, headers=[*stream.headers, *self._headers])
        except ApiError as error:
            error.__traceback__ = None  # As in the router: its frames hold the body.
            # The header tells a client that this is our refusal, and not a gateway's.
            yield error_response(error, call.http.scope, self._headers)

    async def _find_or_start(self, handler: Handler, call: Call, after: int | None) -> KeptStream:
        name, request = _name(call), await offload(partial(_digest, call), len(call.body.data))
        if not (kept := self._streams.named.get(name)):
            if after is not None:
                raise self._not_found()
            kept = KeptStream(self._streams, name, self._grace, needs_reader=True)
            work = call.outlive(_write(kept, handler, call))
            work.add_done_callback(lambda _: kept.end(cut=True) if work.cancelled() else None)
            kept.request, kept.stop = request, work.cancel
        elif kept.request != request:
            message = "This stream key belongs to another request. Repeat that one byte for byte, or take a new key."
            raise ApiError(message, status=409, code="stream_key_reused")
        elif after and not kept.has_events:
            raise _invalid(STREAM_AFTER, "this answer has no events to count, so repeat the request without it")
        elif after and after > kept.sent:
            raise _invalid(STREAM_AFTER, f"only {kept.sent} events were sent")
        else:
            current().resumed_after = after or 0
        return kept

    def _not_found(self) -> ApiError:
        message = (
            f"No stream has this key. A stream is kept for {self._grace:g} seconds without a reader, "
            "for the API key that began it, and not across a restart."
        )
        return ApiError(message, status=404, code="stream_not_found")


async def _write(kept: KeptStream, handler: Handler, call: Call) -> None:
    """Answer the request into the kept stream."""
    try:
        async with handler(call) as response:
            if response.status >= 300:
                kept.forget()  # A request that was refused may be tried again under its key.
            complete = await _copy(response, kept, call)
        kept.end(cut=not complete)
    except Exception as error:
        if not isinstance(error, ApiError | NoRoute):
            log.exception("A resumable request failed")
            error = internal_error()
        kept.forget()
        kept.end(cut=True, error=error.with_traceback(None))


async def _copy(response: Response, kept: KeptStream, call: Call) -> bool:
    """Returns whether the body may be ended, as in `StreamSender`."""
    if isinstance(response, Whole):
        kept.open(response.status, [*response.headers, (b"content-length", b"%d" % len(response.body))], events=False)
        kept.add(response.body)
        return True
    if response.relayed:
        call.body.drop_fields()
    events = bool(response.ping) or dict(response.headers).get(b"content-type", b"").startswith(b"text/event-stream")
    kept.open(response.status, response.headers, events=events, ping=response.ping)
    async for data, _, failure in response.pieces:
        if failure and not response.ping:
            return False
        kept.add(data)
        await kept.wait_for_reader()
    return True


def _digest(call: Call) -> bytes:
    scope = call.http.scope
    digest = hashlib.sha256(ascii((scope["method"], route_of(scope), scope["query_string"])).encode())
    digest.update(call.body.data)
    return digest.digest()


def _name(call: Call) -> Name:
    if not re.fullmatch(r"[\w.:-]{1,128}", key := call.http.headers.get(STREAM_KEY, ""), re.ASCII):
        raise _invalid(STREAM_KEY, "it must be 1 to 128 letters, digits or any of _.:-")
    current().stream = hashlib.sha256(key.encode()).hexdigest()[:12]
    return name_for(call, f"key {key}")


def _after(call: Call) -> int | None:
    if (after := call.http.headers.get(STREAM_AFTER)) is None:
        return None
    if not re.fullmatch("[0-9]{1,15}", after):
        raise _invalid(STREAM_AFTER, "it must be the number of events received")
    return int(after)


def _invalid(header: str, problem: str) -> ApiError:
    return ApiError(f"Invalid header '{header}': {problem}.", code="invalid_header")
