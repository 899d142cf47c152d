"""Answers that are kept in memory while they are written, so that a reader can come and go.

A background response is kept under its id, and any other answer under a key that its client chose.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from contextvars import Context
from typing import NamedTuple

from starlette.requests import ClientDisconnect

from tokenwire import sse
from tokenwire.core.errors import ApiError
from tokenwire.core.response import Headers, Piece, Stream
from tokenwire.server.http.router import Call
from tokenwire.upstream.headers import caller_of

STREAM_BYTES = 16 * 2**20
TOTAL_BYTES = 256 * 2**20
# What a running stream may keep however full the total is. It is charged in advance, which also bounds their number.
SURE_BYTES = 64 * 1024

_STREAM_OVERHEAD = 4096
_EVENT_OVERHEAD = 128
_WRITE_BYTES = 64 * 1024


class Name(NamedTuple):
    owner: bytes
    key: str


def name_for(call: Call, key: str) -> Name:
    """The caller's own name for a stream. The same key means nothing to another API key."""
    return Name(caller_of(call.http.scope["headers"]), key)


class KeptStreams:
    """One server's kept streams, within one budget."""

    def __init__(self) -> None:
        self.size = 0
        self.named: dict[Name, KeptStream] = {}
        self.spare: dict[KeptStream, None] = {}
        """Those that have ended and that no client is known to need, oldest first."""

    def has_room(self, extra: int = 0) -> bool:
        """Whether that much more fits, once spare streams have given way."""
        while self.spare and self.size + extra > TOTAL_BYTES:
            next(iter(self.spare)).forget()
        return self.size + extra <= TOTAL_BYTES


class KeptStream:
    """An answer's events, numbered from 0. Past its budget it drops the oldest. Any other body is kept as it came."""

    def __init__(self, streams: KeptStreams, name: Name, grace: float, *, needs_reader: bool) -> None:
        """It is forgotten after `grace` seconds without a reader, and unless `needs_reader` only once it has ended."""
        if not streams.has_room(_STREAM_OVERHEAD + SURE_BYTES):
            message = "The server's memory for resumable streams is taken. Try again soon."
            raise ApiError(message, status=429, code="rate_limit_exceeded", retry_after=1)
        self.request = b""
        """The digest of the request that it answers."""
        self.stop: Callable[[], object] | None = None
        """Cancels the work that writes it."""
        self.sent = 0
        """How many events the furthest reader has been given."""
        self._streams, self._name, self._grace, self._needs_reader = streams, name, grace, needs_reader
        self._head: tuple[int, Headers] | None = None
        self._splitter: sse.EventSplitter | None = None
        self._source_ping: Callable[[], bytes] | None = None
        self._events: dict[int, bytes] = {}
        self._first = self._count = self._size = self._unsent = self._charged = self._readers = 0
        self._ended = self._cut = False
        self._error: Exception | None = None
        self._changed = asyncio.Event()
        self._expiry: asyncio.TimerHandle | None = None
        streams.named[name] = self
        self._update()

    @property
    def has_events(self) -> bool:
        return self._splitter is not None

    def open(self, status: int, headers: Headers, *, events: bool, ping: Callable[[], bytes] | None = None) -> None:
        self._head, self._source_ping = (status, headers), ping
        self._splitter = sse.EventSplitter() if events else None
        self._update()

    def add(self, data: bytes) -> None:
        droppable = self.sent if self._needs_reader else self._count
        while self._first < droppable and self._size > self._limit():
            self._size -= len(self._events.pop(self._first)) + _EVENT_OVERHEAD
            self._first += 1
            self._charge()
        for event in self._splitter.feed(data) if self._splitter else [data]:
            self._events[self._count] = event
            self._count += 1
            self._size += len(event) + _EVENT_OVERHEAD
            self._unsent += len(event) + _EVENT_OVERHEAD
        self._update()

    async def wait_for_reader(self) -> None:
        """Hold the writer back at half the budget. The other half is for what was sent, and may not have arrived."""
        while self._unsent > self._limit() // 2:
            await self._changed.wait()

    def end(self, *, cut: bool = False, error: Exception | None = None) -> None:
        """With `cut`, its readers are cut off after its last event. One that was never opened raises `error`."""
        self._ended, self._cut, self._error = True, cut, error
        self.stop = self._source_ping = None
        self._update()

    def forget(self) -> None:
        """Give up its name and its budget. A reader that has it can still read it to its end."""
        if self._is_named:
            del self._streams.named[self._name]
            self._streams.spare.pop(self, None)
            self._update()

    def cancel(self) -> None:
        self.forget()
        if self.stop:
            self.stop()

    @asynccontextmanager
    async def read(self, start: int) -> AsyncIterator[Stream]:
        """The answer from the event with this number on."""
        with self._reading():
            while not (self._head or self._ended):
                await self._changed.wait()
            if not self._head:
                raise self._error or ApiError("The stream was cancelled.", status=404, code="stream_not_found")
            if start < self._first:
                message = f"The stream outgrew the memory for it, and its first {self._first} events were dropped."
                raise ApiError(message, status=410, code="stream_events_dropped")
            if self._cut and start >= self._count:
                raise ApiError("The stream broke off here, and cannot go on.", status=502, code="upstream_failed")
            async with aclosing(self._pieces(start)) as pieces:
                yield Stream(pieces, self._ping if self.has_events else None, self._head[1], self._head[0])

    async def _pieces(self, position: int) -> AsyncGenerator[Piece]:
        while position < self._count or not self._ended:
            if position >= self._count:
                await self._changed.wait()
                continue
            if position < self._first:
                raise ClientDisconnect
            data = bytearray()
            while position < self._count and len(data) < _WRITE_BYTES:
                data += (event := self._events[position])
                if position >= self.sent:
                    self._unsent -= len(event) + _EVENT_OVERHEAD
                position += 1
            self.sent = max(self.sent, position)
            self._update()
            yield Piece(bytes(data), has_output=True)
        if self._cut:
            raise ClientDisconnect

    def _ping(self) -> bytes:
        # A ping that is an event counts like any other, so it reaches the reader by way of the kept ones.
        if self._source_ping and (ping := self._source_ping()) != sse.KEEP_ALIVE:
            self.add(ping)
        return sse.KEEP_ALIVE

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self._readers += 1
        self._update()
        try:
            yield
        finally:
            self._readers -= 1
            self._update()

    @property
    def _is_named(self) -> bool:
        return self._streams.named.get(self._name) is self

    def _limit(self) -> int:
        return STREAM_BYTES if self._streams.has_room() else SURE_BYTES

    def _charge(self) -> None:
        size = self._size if self._ended else max(self._size, SURE_BYTES)
        charge = _STREAM_OVERHEAD + size if self._is_named else 0
        self._streams.size += charge - self._charged
        self._charged = charge

    def _update(self) -> None:
        """After any change: settle the budget and the grace time, and wake whoever waits."""
        self._charge()
        named = self._is_named
        if named and self._ended and (self.sent == self._count or not self._needs_reader):
            self._streams.spare[self] = None
        expires = not self._readers and (named if self._ended else self._needs_reader)
        if expires and not self._expiry:
            # In an empty context, or the timer would keep the request's record alive.
            self._expiry = asyncio.get_running_loop().call_later(self._grace, self.cancel, context=Context())
        elif self._expiry and not expires:
            self._expiry.cancel()
            self._expiry = None
        self._changed.set()
        self._changed.clear()
