"""An HTTP transport that continues an answer on a new connection, where the server can resume it."""

import json
import re
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, suppress

import anyio
import httpx2

from tokenwire.sse import KEEP_ALIVE, EventSplitter
from tokenwire.upstream.headers import STREAM_AFTER, STREAM_GRACE, STREAM_KEY

# A resumable stream has a keep-alive at least every 4 s, so a connection that is silent for this long is dead.
SILENCE_SECONDS = 20.0
# For asking whether a server can resume, and for cancelling. Neither may hold up a failure for long.
_ASIDE_SECONDS = 2.0
# A server that has never stated a grace time is asked for one this often, within this time.
_STRANGER_TRIES, _STRANGER_SECONDS = 10, 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0

_GENERATES = re.compile(r"POST (.*?)/(?:chat/completions|completions|responses|messages)/?")
_STREAMS_AGAIN = re.compile(r"GET (.*)/responses/[^/]+")
_LAST_EVENT = re.compile(
    rb"^(?:data: ?\[DONE\]|event: ?(?:message_stop|response\.(?:completed|incomplete|failed)))$", re.MULTILINE
)
_GATEWAY_FAILURES = (502, 503, 504)
_BROKEN = (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.ProxyError, httpx2.TimeoutException)
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)

GraceTimes = dict[httpx2.URL, float]
"""What each server last stated. It says whether and how long to try, and never that a request may be repeated."""


class CannotResume(httpx2.ReadError):
    """An answer broke off, and the server refused to continue it."""


def _grace_of(response: httpx2.Response) -> float:
    given = response.headers.get(STREAM_GRACE, "")
    return float(given) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", given) else 0


def _is_gateways(response: httpx2.Response) -> bool:
    return response.status_code in _GATEWAY_FAILURES and not _grace_of(response)


def _gateway_failure(response: httpx2.Response) -> httpx2.ProxyError:
    return httpx2.ProxyError(f"A gateway answered with status {response.status_code}.")


def _is_event_stream(response: httpx2.Response) -> bool:
    return response.status_code == 200 and "text/event-stream" in response.headers.get("content-type", "")


def _streams_url(request: httpx2.Request) -> httpx2.URL | None:
    """Where the server says whether it resumes. None for a request that is not to be resumed."""
    line = f"{request.method} {request.url.path}"
    found = _GENERATES.fullmatch(line) or (
        request.url.params.get("stream") == "true" and _STREAMS_AGAIN.fullmatch(line)
    )
    if not found or STREAM_AFTER in request.headers:
        return None
    return request.url.copy_with(path=f"{found[1]}/streams", query=None)


class _Progress:
    """What one request has received, and what to send next. It does no I/O."""

    def __init__(self, request: httpx2.Request, streams: httpx2.URL, known: GraceTimes) -> None:
        self.grace = 0.0
        """How long the server waits for us. 0 until it has said so: nothing is repeated before that."""
        self.ended = False
        self._request, self._streams, self._known = request, streams, known
        self._key = {STREAM_KEY: request.headers.get(STREAM_KEY) or secrets.token_hex(16)}
        self._events = self._tries = 0
        self._continued_from: int | None = None
        self._splitter = EventSplitter()
        self._broke_at: float | None = None
        self._pause = self._asked_at = 0.0

    def request(self) -> httpx2.Request:
        self._asked_at = time.monotonic()
        return self._copy({}, self._timeouts())

    def was_cut(self, error: Exception) -> bool:
        """Whether an error before the answer began is one to recover from. The caller's own timeout is not."""
        if not self.grace and (isinstance(error, _NEVER_SENT) or self._known.get(self._streams) == 0):
            self.ended = True
            return False
        if isinstance(error, _NEVER_SENT):
            return True
        if time.monotonic() - self._asked_at > SILENCE_SECONDS:
            self._alive()  # A whole answer may take many times the grace time, which does not run while we wait.
        return not isinstance(error, httpx2.TimeoutException)

    def continuation(self) -> httpx2.Request:
        """Half an event is dropped here, and comes again."""
        self._splitter, self._continued_from = EventSplitter(), self._events
        return self._copy({STREAM_AFTER: str(self._events)}, self._timeouts() | {"read": SILENCE_SECONDS})

    def aside(self, method: str) -> httpx2.Request:
        """GET asks whether the server can resume, and DELETE cancels the answer."""
        headers = {name: value for name, value in self._request.headers.items() if not name.startswith("content-")}
        headers.pop("transfer-encoding", None)
        extensions = {**self._request.extensions, "timeout": httpx2.Timeout(_ASIDE_SECONDS).as_dict()}
        return httpx2.Request(method, self._streams, headers=headers | self._key, extensions=extensions)

    def abandon(self) -> bool:
        """Returns whether the answer may still be running."""
        ended, self.ended = self.ended, True
        return not ended and self._known.get(self._streams) != 0

    @property
    def is_known_to_resume(self) -> bool:
        """Whether this server is known to keep streams. No other is sent a DELETE."""
        return bool(self.grace or self._known.get(self._streams))

    def learn(self, response: httpx2.Response) -> bool:
        """Note what a response says of the grace time. Returns whether the server resumes."""
        self.grace = _grace_of(response)
        # Other refusals, as of a wrong API key, come before a server looks at the stream key.
        if self.grace or response.status_code in (200, 404):
            self._known[self._streams] = self.grace
        return self.grace > 0

    def probed(self, response: httpx2.Response) -> bool:
        """Returns whether the server resumes. Raises if it was not the server that answered."""
        if _is_gateways(response):
            raise _gateway_failure(response)
        if not self.learn(response):
            self.ended = True
        return self.grace > 0

    def pause(self) -> float | None:
        """How long to wait before another try. None when the server has given up on us."""
        now = time.monotonic()
        self._broke_at = self._broke_at or now
        self._tries += 1
        patience = self.grace or self._known.get(self._streams)
        if now - self._broke_at > (patience or _STRANGER_SECONDS) or (not patience and self._tries > _STRANGER_TRIES):
            self.ended = self.ended or not patience
            return None
        pause, self._pause = self._pause, min(2 * self._pause or _FIRST_PAUSE, _LONGEST_PAUSE, self.grace / 8 or 0.2)
        return pause

    def feed(self, data: bytes) -> bytes:
        """The whole events that these bytes complete."""
        events = self._splitter.feed(data)
        # Half an event is no progress: a link that always breaks inside it must not be tried for ever.
        if events or data.endswith(KEEP_ALIVE):
            self._alive()
        self._events += len(events)
        self.ended = self.ended or bool(events and _LAST_EVENT.search(events[-1][:256]))
        return b"".join(events)

    def body_ended(self) -> None:
        """A gateway may end a cut body properly, so without a last event only an empty continuation is the end."""
        self.ended = self.ended or (self._events == self._continued_from and not self._splitter.buffered)

    def _alive(self) -> None:
        """The server has been heard from, so its grace time starts anew."""
        self._broke_at, self._pause = None, 0

    def _timeouts(self) -> dict[str, float | None]:
        return dict(self._request.extensions.get("timeout", {}))

    def _copy(self, more: dict[str, str], timeouts: dict[str, float | None]) -> httpx2.Request:
        given, headers = self._request, self._request.headers.copy()
        headers.update(self._key | more)
        extensions = {**given.extensions, "timeout": timeouts}
        return httpx2.Request(given.method, given.url, headers=headers, stream=given.stream, extensions=extensions)


def _expect_keep_alives(request: httpx2.Request) -> None:
    """Shorten the wait for a body, once its head has come. The connection looks this up when the body is first read."""
    request.extensions["timeout"]["read"] = SILENCE_SECONDS


def _decoded(response: httpx2.Response, stream: httpx2.SyncByteStream | httpx2.AsyncByteStream) -> httpx2.Response:
    headers = [pair for pair in response.headers.raw if pair[0].lower() not in (b"content-encoding", b"content-length")]
    return httpx2.Response(response.status_code, headers=headers, stream=stream, extensions=response.extensions)


def _refusal(status: int, body: bytes) -> CannotResume:
    reason = f"The answer had status {status}."
    with suppress(ValueError, LookupError, TypeError):
        reason = str(json.loads(body)["error"]["message"])[:300]
    return CannotResume(f"It could not be resumed: {reason}")


class ResumingTransport(httpx2.BaseTransport):
    def __init__(self, inner: httpx2.BaseTransport, known: GraceTimes) -> None:
        self._inner, self._known = inner, known

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if not (streams := _streams_url(request)):
            return self._inner.handle_request(request)
        request.read()
        return _Exchange(self._inner, _Progress(request, streams, self._known)).open()


class _Exchange(httpx2.SyncByteStream):
    def __init__(self, inner: httpx2.BaseTransport, progress: _Progress) -> None:
        self._inner, self._progress = inner, progress
        self._response: httpx2.Response

    def open(self) -> httpx2.Response:
        try:
            while True:
                try:
                    return self._ask()
                except _BROKEN as error:
                    if not (self._progress.was_cut(error) and self._server_resumes() and self._wait()):
                        raise
        except BaseException:
            self._cancel()
            raise

    def __iter__(self) -> Iterator[bytes]:
        while True:
            error: Exception = httpx2.RemoteProtocolError("The stream ended before its last event.")
            try:
                with closing(self._response):
                    for data in self._response.iter_bytes():
                        yield self._progress.feed(data)
                self._progress.body_ended()
            except _BROKEN as broken:
                error = broken
            if self._progress.ended:
                return
            self._response = self._continue(error)

    def close(self) -> None:
        self._response.close()
        self._cancel()

    def _ask(self) -> httpx2.Response:
        self._response = response = self._inner.handle_request(request := self._progress.request())
        if self._progress.grace and _is_gateways(response):
            response.close()
            raise _gateway_failure(response)
        if not self._progress.learn(response):
            return response
        if _is_event_stream(response):
            _expect_keep_alives(request)
            return _decoded(response, self)
        with closing(response):
            return _decoded(response, httpx2.ByteStream(response.read()))

    def _server_resumes(self) -> bool:
        while not self._progress.grace:
            with suppress(*_BROKEN):
                return self._probe()
            if not self._wait():
                return False
        return True

    def _probe(self) -> bool:
        return self._progress.probed(self._aside("GET"))

    def _aside(self, method: str) -> httpx2.Response:
        with closing(self._inner.handle_request(self._progress.aside(method))) as response:
            return response

    def _continue(self, error: Exception) -> httpx2.Response:
        while self._wait():
            with suppress(*_BROKEN):
                response = self._inner.handle_request(self._progress.continuation())
                if _is_event_stream(response) and _grace_of(response):
                    return response
                with closing(response):
                    if not _is_gateways(response):
                        error = _refusal(response.status_code, response.read() if _grace_of(response) else b"")
                        break
        raise error

    def _wait(self) -> bool:
        if (pause := self._progress.pause()) is not None:
            time.sleep(pause)
        return pause is not None

    def _cancel(self) -> None:
        """A closed connection alone would leave the answer running for the grace time."""
        with suppress(*_BROKEN):
            if self._progress.abandon() and (self._progress.is_known_to_resume or self._probe()):
                self._aside("DELETE")


class AsyncResumingTransport(httpx2.AsyncBaseTransport):
    def __init__(self, inner: httpx2.AsyncBaseTransport, known: GraceTimes) -> None:
        self._inner, self._known = inner, known

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not (streams := _streams_url(request)):
            return await self._inner.handle_async_request(request)
        await request.aread()
        return await _AsyncExchange(self._inner, _Progress(request, streams, self._known)).open()


class _AsyncExchange(httpx2.AsyncByteStream):
    """`_Exchange`, line for line."""

    def __init__(self, inner: httpx2.AsyncBaseTransport, progress: _Progress) -> None:
        self._inner, self._progress = inner, progress
        self._response: httpx2.Response

    async def open(self) -> httpx2.Response:
        try:
            while True:
                try:
                    return await self._ask()
                except _BROKEN as error:
                    if not (self._progress.was_cut(error) and await self._server_resumes() and await self._wait()):
                        raise
        except BaseException:
            await self._cancel()
            raise

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            error: Exception = httpx2.RemoteProtocolError("The stream ended before its last event.")
            try:
                async with aclosing(self._response), aclosing(self._response.aiter_bytes()) as reads:
                    async for data in reads:
                        yield self._progress.feed(data)
                self._progress.body_ended()
            except _BROKEN as broken:
                error = broken
            if self._progress.ended:
                return
            self._response = await self._continue(error)

    async def aclose(self) -> None:
        await self._response.aclose()
        await self._cancel()

    async def _ask(self) -> httpx2.Response:
        self._response = response = await self._inner.handle_async_request(request := self._progress.request())
        if self._progress.grace and _is_gateways(response):
            await response.aclose()
            raise _gateway_failure(response)
        if not self._progress.learn(response):
            return response
        if _is_event_stream(response):
            _expect_keep_alives(request)
            return _decoded(response, self)
        async with aclosing(response):
            return _decoded(response, httpx2.ByteStream(await response.aread()))

    async def _server_resumes(self) -> bool:
        while not self._progress.grace:
            with suppress(*_BROKEN):
                return await self._probe()
            if not await self._wait():
                return False
        return True

    async def _probe(self) -> bool:
        return self._progress.probed(await self._aside("GET"))

    async def _aside(self, method: str) -> httpx2.Response:
        async with aclosing(await self._inner.handle_async_request(self._progress.aside(method))) as response:
            return response

    async def _continue(self, error: Exception) -> httpx2.Response:
        while await self._wait():
            with suppress(*_BROKEN):
                response = await self._inner.handle_async_request(self._progress.continuation())
                if _is_event_stream(response) and _grace_of(response):
                    return response
                async with aclosing(response):
                    if not _is_gateways(response):
                        error = _refusal(response.status_code, await response.aread() if _grace_of(response) else b"")
                        break
        raise error

    async def _wait(self) -> bool:
        if (pause := self._progress.pause()) is not None:
            await anyio.sleep(pause)
        return pause is not None

    async def _cancel(self) -> None:
        with suppress(*_BROKEN), anyio.CancelScope(shield=True):
            if self._progress.abandon() and (self._progress.is_known_to_resume or await self._probe()):
                await self._aside("DELETE")
