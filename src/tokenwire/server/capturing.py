"""Capturing the API's exchanges: every one for a recorder, and for a few minutes each one that the page asks for."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from time import monotonic

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokenwire.core.capture import Capture, CapturedRequest, CapturedResponse, CaptureMemory, MemoryShare, Tape
from tokenwire.core.record import current
from tokenwire.core.response import Headers
from tokenwire.recording.recorder import Recorder
from tokenwire.recording.rendering import Ended
from tokenwire.server.http.guard import Access
from tokenwire.server.http.router import route_of
from tokenwire.upstream.headers import caller_of, without

KEPT_SECONDS = 300.0
MAX_KEPT_BYTES = 64 * 2**20
MAX_KEPT = 256
_KEEP_HEADER = b"x-tokenwire-capture"
_TOKEN = re.compile(rb"[A-Za-z0-9-]{8,64}")


@dataclass(frozen=True)
class CaptureSettings:
    recorder: Recorder | None = None
    upstream_secrets: Sequence[str] = field(default=(), repr=False)
    forwards_keys: bool = False


class Kept:
    """Exchanges in memory, each under its caller's key and a token that the caller chose. The oldest go first."""

    def __init__(self) -> None:
        self._exchanges: dict[tuple[bytes, str], asyncio.Future[Ended]] = {}

    def get(self, key: bytes, token: str) -> asyncio.Future[Ended] | None:
        return self._exchanges.get((key, token))

    def expect(self, key: bytes, token: str) -> Callable[[Ended], None]:
        """Make a place for an exchange that has begun. Returns the function that fills it."""
        loop, place = asyncio.get_running_loop(), (key, token)
        self._exchanges[place] = future = loop.create_future()

        def fill(ended: Ended) -> None:
            future.set_result(ended)
            # The timer holds no exchange, so that one which is dropped earlier is freed at once.
            loop.call_later(KEPT_SECONDS, self._exchanges.pop, place, None)
            self._trim()

        return fill

    def _trim(self) -> None:
        sizes = {place: each.result().capture.memory.size for place, each in self._exchanges.items() if each.done()}
        while len(sizes) > MAX_KEPT or sum(sizes.values()) > MAX_KEPT_BYTES:
            oldest = next(iter(sizes))
            del sizes[oldest], self._exchanges[oldest]


class Capturing:
    """What a server has captured, and for whom."""

    def __init__(self, settings: CaptureSettings, access: Access) -> None:
        self.recorder = settings.recorder
        self.kept = Kept()
        self.secrets = [secret.encode() for secret in (*access.keys, *settings.upstream_secrets)]
        self.has_keys = bool(access.keys)
        self.keys_matter = self.has_keys or access.open_to_all or settings.forwards_keys
        """Otherwise a key is only what an SDK demands, and everyone who can ask is on this machine."""
        self._keys = {key.encode() for key in access.keys}
        self._memory = CaptureMemory()

    def key_of(self, headers: Headers) -> bytes:
        """Whose request it is. Where the server has keys, a client's second credential does not count."""
        caller = caller_of(headers)
        return b"\n".join(key for key in caller.split(b"\n") if key in self._keys) if self._keys else caller

    def around(self, app: ASGIApp, is_api: Callable[[str], bool]) -> ASGIApp:
        """Capture the exchanges of `app`. It belongs inside the guard, so that strangers cannot fill the folder."""

        def capturing(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
            token = next((value for name, value in scope["headers"] if name == _KEEP_HEADER), None)
            if (self.recorder or token is not None) and is_api(route_of(scope)):
                scope = {**scope, "headers": without(scope["headers"], frozenset({_KEEP_HEADER}))}
                tap = self._begin(scope, receive, send, token.decode() if token and _TOKEN.fullmatch(token) else None)
                receive, send = tap.receive, tap.send
            return app(scope, receive, send)

        return capturing

    def _begin(self, scope: Scope, receive: Receive, send: Send, token: str | None) -> "_Tap":
        record, key = current(), self.key_of(scope["headers"])
        # A request that is repeated only joins the first one's stream, and it is the first that reached the upstream.
        keep = self.kept.expect(key, token) if token and not self.kept.get(key, token) else None

        def end(capture: Capture) -> None:
            record.capture = None  # A timer or a kept connection may hold the request's context for long.
            seconds = monotonic() - record.started
            started = datetime.now(UTC) - timedelta(seconds=seconds)
            ended = Ended(capture, started, record.started, seconds, record.model, record.error)
            if keep:
                keep(ended)
            if self.recorder:
                self.recorder.submit(ended, self.secrets, key, private=self.keys_matter)
            else:
                capture.memory.release()

        query = scope["query_string"].decode(errors="replace")
        memory = MemoryShare(self._memory)
        request = CapturedRequest(scope["method"], route_of(scope), query, scope["headers"], Tape(memory))
        record.capture = Capture(request, memory, end)
        return _Tap(record.capture, receive, send)


class _Tap:
    """Copies what passes between the client and the app."""

    def __init__(self, capture: Capture, receive: Receive, send: Send) -> None:
        self._capture = capture
        self._receive = receive
        self._send = send

    async def receive(self) -> Message:
        message = await self._receive()
        if body := message.get("body"):
            self._capture.request.body.add(body)
        response = self._capture.response
        if message["type"] == "http.disconnect" and response and response.ending == "cut":
            response.ending = "abandoned"
        return message

    def send(self, message: Message) -> Awaitable[None]:
        # No coroutine of its own: every token passes through here.
        if response := self._capture.response:
            if body := message.get("body"):
                response.body.add(body)
            if not message.get("more_body"):
                response.ending = "complete"
        else:
            headers, tape = message.get("headers", ()), Tape(self._capture.memory)
            self._capture.response = CapturedResponse(message["status"], headers, tape, "cut")
        return self._send(message)
