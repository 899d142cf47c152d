"""Requests to one upstream. Every way in which they fail is an `ApiError`."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from time import monotonic
from types import SimpleNamespace

import aiohttp
from aiohttp.http import HttpProcessingError

from tokenwire.core.capture import CapturedAttempt, CapturedRequest, Tape
from tokenwire.core.errors import ApiError, shutting_down
from tokenwire.core.record import CURRENT
from tokenwire.core.response import Headers
from tokenwire.upstream.address import Address
from tokenwire.upstream.headers import ACCOUNT, IDENTITY, for_caller, for_upstream, without

CONNECT_SECONDS = 10.0
MAX_ANSWER_BYTES = 256 * 2**20
MAX_ERROR_BYTES = 2**20
PIECE_BYTES = 16 * 1024
IMMEDIATE_SECONDS = 0.5
"""A kept connection that drops this soon after a request was already closing. A later drop may follow real work."""
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
# These compute an answer and change nothing. A response may be stored, or join a conversation.
_REPEATABLE_POSTS = (
    "/chat/completions",
    "/completions",
    "/messages",
    "/messages/count_tokens",
    "/embeddings",
    "/rerank",
    "/apply-template",
    "/tokenize",
    "/detokenize",
)
_UNREACHABLE = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
# What a capture takes of an abandoned answer. A compressed one could go on unpacking without end.
_MOST_UNREAD_BYTES = 2**20
_LINGER_SECONDS = 0.05
_MAX_HEADER_BYTES = 64 * 1024
_REDIRECTS = (301, 302, 303, 307, 308)
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)


class _Dropped(aiohttp.ClientError):
    """The connection closed before any answer."""


@dataclass(frozen=True)
class Outgoing:
    """A request to send."""

    method: str
    path: str
    """Under the base URL, percent-encoded."""
    query: str = ""
    headers: Headers = ()
    body: bytes = b""
    anthropic: bool = False
    """It is a request in Anthropic's API."""
    at_root: bool = False
    """The path is beside the base URL's /v1, as llama-server's own routes are."""

    @property
    def repeatable(self) -> bool:
        """Whether it does no harm if the upstream gets it twice."""
        return self.method in _SAFE_METHODS or (self.method == "POST" and self.path.rstrip("/") in _REPEATABLE_POSTS)


class Reply:
    """An answer whose headers have arrived."""

    def __init__(self, response: aiohttp.ClientResponse, upstream: "Upstream", timeout: float) -> None:
        self._response = response
        self._timeout = timeout
        self._waiting_since: float | None = None
        self._watch()
        self._upstream = upstream
        self._failure: ApiError | None = None
        self._more_buffered = False
        self._tape: Tape | None = None
        self.status = response.status
        self.headers = [(name, upstream.address.redact(value)) for name, value in for_caller(response.raw_headers)]
        self.content_type = response.content_type

    @property
    def chunked(self) -> bool:
        """Whether the body's HTTP chunks show how the upstream wrote it."""
        headers = self._response.headers
        return "chunked" in headers.get("Transfer-Encoding", "").lower() and "Content-Encoding" not in headers

    async def read(self) -> bytes:
        """What has arrived, up to `PIECE_BYTES`, waiting if nothing has. It is empty at the end."""
        if self._more_buffered:
            await asyncio.sleep(0)  # Reading a buffer never waits, so a flood would keep the loop to itself.
        content, piece = self._response.content, b""
        if self._failure is None:
            self._waiting_since = monotonic()
            try:
                piece = await content.read(PIECE_BYTES)
            except _FAILURES as error:
                self._failure = self._upstream.explain(error)
            finally:
                self._waiting_since = None
        # Once the connection has failed, aiohttp has no public way to what arrived before it did.
        if self._failure and not (piece := content._read_nowait(PIECE_BYTES)):
            raise self._failure
        self._more_buffered = len(piece) == PIECE_BYTES
        if self._tape and piece:
            self._tape.add(piece)
        return piece

    @contextmanager
    def copied_to(self, attempt: CapturedAttempt | None) -> Iterator[None]:
        """Copy the answer to a capture as it is read, and at the end whatever has arrived unread."""
        if attempt is None:
            yield
            return
        response, content = attempt.begin_response(self.status, self.headers), self._response.content
        self._tape = response.body
        try:
            yield
        finally:
            attempt.is_open = False
            if rest := content._read_nowait(_MOST_UNREAD_BYTES):
                response.body.add(rest)
            if self._failure:
                response.ending, attempt.error = "cut", self._failure.message
            elif content.at_eof():
                response.ending = "complete"

    async def http_chunks(self) -> AsyncIterator[tuple[bytes, bool]]:
        """The body's pieces, each with whether it ends an HTTP chunk. The caller sets the time limit."""
        try:
            async for piece in self._response.content.iter_chunks():
                yield piece
        except _FAILURES as error:
            raise self._upstream.explain(error) from None

    def _watch(self) -> None:
        # One timer for the answer, where aiohttp's read timeout would start one for each token.
        left = self._timeout - (monotonic() - self._waiting_since if self._waiting_since else 0)
        if left <= 0:
            self._response.content.set_exception(TimeoutError())
        else:
            self._watchdog = asyncio.get_running_loop().call_later(left, self._watch)

    def close(self) -> None:
        self._watchdog.cancel()
        self._response.close()

    async def read_all(self, reserve: Callable[[int], None] = lambda _: None) -> bytes:
        """Read the whole body. `reserve` is told of each piece before it is kept."""
        body = BytesIO()
        while piece := await self.read():
            reserve(len(piece))
            body.write(piece)
            if body.tell() > MAX_ANSWER_BYTES:
                message = f"The upstream's answer is larger than {MAX_ANSWER_BYTES // 2**20} MiB."
                raise ApiError(message, status=502, code="upstream_error")
        return body.getvalue()

    async def read_refusal(self) -> bytes:
        """Read an error's body, and stop soon after `MAX_ERROR_BYTES`: no more of it is worth reading."""
        body = bytearray()
        while len(body) <= MAX_ERROR_BYTES and (piece := await self.read()):
            body += piece
        return bytes(body)

    async def linger(self) -> None:
        """Give the body's end a moment to follow its last event, so that the connection can be used again."""
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await self.read()


class Upstream:
    """The HTTP client for one upstream, and an async context manager that closes its connections."""

    def __init__(
        self, address: Address, timeout: float, *, forward_keys: bool = True, reuse_connections: bool = True
    ) -> None:
        """`timeout` is the longest silence that a request sits through.

        Where callers' keys are this server's own, they must not be forwarded.
        """
        self.address = address
        self._reuse_connections = reuse_connections
        self._withheld = frozenset() if forward_keys else IDENTITY
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self._timeout = timeout
        self._interrupted = False
        self._waiting: set[asyncio.Timeout] = set()
        self._reading: set[aiohttp.ClientResponse] = set()

    @property
    def forwards_keys(self) -> bool:
        """Whether the upstream gets each caller's key."""
        return not (self._withheld or self.address.authorization)

    async def __aenter__(self) -> "Upstream":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def _session(self, *, force_close: bool) -> aiohttp.ClientSession:
        # Made late, because a session belongs to the running loop.
        if force_close not in self._sessions:
            self._sessions[force_close] = self._new_session(force_close)
        return self._sessions[force_close]

    def _new_session(self, force_close: bool) -> aiohttp.ClientSession:
        reuse = aiohttp.TraceConfig()
        reuse.on_connection_reuseconn.append(_note_reuse)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=force_close),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
            max_field_size=_MAX_HEADER_BYTES,
            trace_configs=[reuse],
            middlewares=[_without_retry],
        )

    @asynccontextmanager
    async def request(self, outgoing: Outgoing) -> AsyncIterator[Reply]:
        """Leaving the block before the answer's end closes the connection, which tells the upstream to stop."""
        if self._interrupted:
            raise shutting_down()
        attempt = self._begin_attempt(outgoing)
        try:
            response = await self._answer_to(outgoing)
        except ApiError as error:
            if attempt:
                attempt.error, attempt.is_open = error.message, False
            raise
        self._reading.add(response)
        try:
            with closing(Reply(response, self, self._timeout)) as reply, reply.copied_to(attempt):
                if self._withheld:
                    _keep_private(reply)
                yield reply
        finally:
            self._reading.discard(response)

    def _begin_attempt(self, outgoing: Outgoing) -> CapturedAttempt | None:
        """Add the request to the capture of the exchange that it serves, if there is one."""
        if not ((record := CURRENT.get()) and (capture := record.capture)):
            return None
        headers = [(name.encode(), value.encode()) for name, value in self._headers(outgoing)]
        path = outgoing.path if outgoing.at_root else "/v1" + outgoing.path
        query = "&".join(filter(None, [self.address.query, outgoing.query]))
        request = CapturedRequest(outgoing.method, path, query, headers, capture.tape_of(outgoing.body))
        return capture.begin_attempt(record.model, str(self.address.base.origin()), request)

    def _headers(self, outgoing: Outgoing) -> list[tuple[str, str]]:
        headers = without(outgoing.headers, self._withheld)
        return for_upstream(headers, self.address.authorization, anthropic=outgoing.anthropic)

    async def _answer_to(self, outgoing: Outgoing) -> aiohttp.ClientResponse:
        try:
            async with asyncio.timeout(self._timeout) as waiting:
                self._waiting.add(waiting)
                try:
                    return await self._send(outgoing)
                finally:
                    self._waiting.discard(waiting)
        except _FAILURES as error:
            raise self.explain(error) from None

    async def _send(self, outgoing: Outgoing) -> aiohttp.ClientResponse:
        connection = SimpleNamespace(reused_at=None)

        async def send(session: aiohttp.ClientSession) -> aiohttp.ClientResponse:
            return await session.request(
                outgoing.method,
                self.address.url(outgoing.path, outgoing.query, at_root=outgoing.at_root),
                headers=self._headers(outgoing),
                data=BytesIO(outgoing.body) if outgoing.body else None,
                allow_redirects=False,
                proxy=self.address.proxy,
                trace_request_ctx=connection,
            )

        # Servers drop kept connections without notice, so what cannot be sent again gets a new one.
        if self._reuse_connections and outgoing.repeatable:
            try:
                return await send(self._session(force_close=False))
            except _Dropped:
                if connection.reused_at is None or monotonic() - connection.reused_at > IMMEDIATE_SECONDS:
                    raise
        return await send(self._session(force_close=True))

    def interrupt(self) -> None:
        """Make every open request, and any later one, fail because the server is shutting down."""
        self._interrupted = True
        for waiting in self._waiting:
            if not waiting.expired():
                waiting.reschedule(0)
        for response in self._reading:
            response.close()

    def explain(self, error: Exception) -> ApiError:
        """Say what went wrong in our own words, because aiohttp's can quote the URL's query or the upstream's bytes."""
        if self._interrupted:
            return shutting_down()
        if isinstance(error, _UNREACHABLE):
            route = f" through the proxy at {self.address.proxy.origin()}" if self.address.proxy else ""
            message = f"Cannot reach the upstream at {self.address}{route}: {_cause(error)}."
            return ApiError(message, status=502, code="upstream_unreachable")
        if isinstance(error, TimeoutError):
            message = f"The upstream sent nothing for {self._timeout:g} seconds."
            return ApiError(message, status=504, code="upstream_timeout")
        if isinstance(error, aiohttp.ClientResponseError):
            return ApiError("The upstream's answer is not valid HTTP.", status=502, code="upstream_error")
        return ApiError("The upstream's answer broke off before its end.", status=502, code="upstream_error")


def _keep_private(reply: Reply) -> None:
    """Keep redirects and account headers from a caller, where the upstream account is this server's."""
    if reply.status in _REDIRECTS:
        # An SDK would follow it, and take this server's key along.
        message = f"The upstream answered with a redirect ({reply.status}). Give tokenwire the URL that it leads to."
        raise ApiError(message, status=502, code="upstream_error")
    reply.headers = without(reply.headers, ACCOUNT)


async def _note_reuse(_session: aiohttp.ClientSession, context: SimpleNamespace, _details: object) -> None:
    context.trace_request_ctx.reused_at = monotonic()


async def _without_retry(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Hide a drop from aiohttp, which would send a GET, PUT or DELETE again however late the drop came."""
    try:
        return await send(request)
    except _UNREACHABLE:
        raise
    except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError) as error:
        raise _Dropped from error


def _cause(error: OSError | aiohttp.ClientHttpProxyError) -> str:
    match error:
        case aiohttp.ClientHttpProxyError():
            return f"the proxy refused with HTTP {error.status}"
        case aiohttp.ConnectionTimeoutError():
            return f"no connection within {CONNECT_SECONDS:g} seconds"
        case aiohttp.ClientConnectorDNSError():
            return "its host name is not known"
        case aiohttp.ClientConnectorCertificateError():
            return "its TLS certificate is not trusted (SSL_CERT_FILE names other authorities)"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed (it may want http://)"
    return os.strerror(error.errno).lower() if error.errno else "the connection failed"
