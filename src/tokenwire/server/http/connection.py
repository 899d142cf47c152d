"""Limits on a connection, for what happens before and after the app has a say."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tokenwire.server.http.exchange import BODY_SECONDS, KEEP_ALIVE_SECONDS, STALL_SECONDS

HEAD_SECONDS = 30.0
MAX_HEAD_BYTES = 128 * 1024
# Longer than clients keep an idle connection, so that they never reuse one that we just closed.
IDLE_SECONDS = 120


def _bare_answer(status: str) -> bytes:
    return f"HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n".encode()


class LimitedConnection(HttpToolsProtocol):
    """uvicorn waits for ever for a request's head, of any size, and for a client that never reads."""

    _sending: asyncio.TimerHandle | None = None
    _reading: asyncio.TimerHandle
    _unsent = 0
    """The bytes that waited for the reader at the last look."""
    _head_bytes: int | None = 0
    """None within a body."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._give_the_sender(IDLE_SECONDS)
        self._watch_the_reader(0)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._give_the_sender(None)
        self._reading.cancel()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > MAX_HEAD_BYTES:
            self._refuse("431 Request Header Fields Too Large")
        elif not self._sending and self.cycle and self.cycle.response_complete:
            # Blank lines, or the rest of a body that was refused. uvicorn has stopped its own timer for them.
            self._give_the_sender(BODY_SECONDS if self._head_bytes is None else IDLE_SECONDS)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._give_the_sender(HEAD_SECONDS)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._give_the_sender(None)
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self._give_the_sender(None)
        super().on_message_complete()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unsent = 0

    def refuse_unfinished_body(self) -> None:
        """At shutdown. No model has this request yet, so none will end it."""
        if self.cycle and self.cycle.more_body and not (self.cycle.response_started or self.transport.is_closing()):
            self.transport.write(_bare_answer("503 Service Unavailable"))
            self.transport.close()

    def _watch_the_reader(self, stalled: float) -> None:
        """A close waits for ever for the last bytes to leave, even for too few to have paused the writer."""
        quiet = self.flow.write_paused or self.transport.is_closing() or (self.cycle and self.cycle.response_complete)
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size() if quiet else 0
        stalled = stalled + KEEP_ALIVE_SECONDS if 0 < before == self._unsent else 0
        # The app, which has the same deadline, goes first.
        if stalled > STALL_SECONDS + 2 * KEEP_ALIVE_SECONDS:
            self.transport.abort()
        else:
            self._reading = self.loop.call_later(KEEP_ALIVE_SECONDS, self._watch_the_reader, stalled)

    def _give_the_sender(self, seconds: float | None) -> None:
        if self._sending:
            self._sending.cancel()
        self._sending = None if seconds is None else self.loop.call_later(seconds, self._refuse, "408 Request Timeout")

    def _refuse(self, status: str) -> None:
        if self._head_bytes and not (self.transport.is_closing() or (self.cycle and not self.cycle.response_complete)):
            self.transport.write(_bare_answer(status))
        self.transport.close()
