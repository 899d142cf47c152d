"""uvicorn's HTTP/1.1 connection, with limits on slow and idle clients, and with protocol upgrades declined.

This builds on parts of uvicorn that are not public. tests/server/http/test_uvicorn.py lists them.
"""

import asyncio

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tokenwire.server.http.exchange import BODY_SECONDS, KEEP_ALIVE_SECONDS, STALL_SECONDS

HEAD_SECONDS = 30.0
MAX_HEAD_BYTES = 128 * 1024
# Longer than clients keep an idle connection, so that they never reuse one that we just closed.
IDLE_SECONDS = 120

_UPGRADE_HEADERS = (b"upgrade", b"http2-settings")


def _empty_response(status: str) -> bytes:
    return f"HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n".encode()


class LimitedConnection(HttpToolsProtocol):
    """A connection that bounds a request head's size and time, and drops a client that has stopped reading.

    It also serves a request that offers an upgrade as plain HTTP/1.1, where uvicorn would lose its body.
    """

    _receive_deadline: asyncio.TimerHandle | None = None
    _stall_check: asyncio.TimerHandle
    _unsent_bytes = 0
    """The bytes that waited for the client at the last stall check."""
    _head_bytes: int | None = 0
    """The size so far of the head that is arriving. None within a body."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # The observer writes the log. uvicorn's own option would turn off every other uvicorn's in the process too.
        self.access_log = False
        self._set_receive_deadline(IDLE_SECONDS)
        self._check_for_stall(0)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._set_receive_deadline(None)
        self._stall_check.cancel()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        self._unset_keepalive_if_required()
        try:
            self._parse(memoryview(data))
        except HttpParserError:
            self.logger.warning(message := "Invalid HTTP request received.")
            self.send_400_response(message)
            return
        if (self._head_bytes or 0) > MAX_HEAD_BYTES:
            self._refuse("431 Request Header Fields Too Large")
        elif not self._receive_deadline and self.cycle and self.cycle.response_complete:
            # Blank lines, or the rest of a body that was refused. uvicorn's own timer was stopped for them.
            self._set_receive_deadline(BODY_SECONDS if self._head_bytes is None else IDLE_SECONDS)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._set_receive_deadline(HEAD_SECONDS)

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return  # The request begins when `_decline_upgrade` has its head parsed again.
        self._head_bytes = None
        self._set_receive_deadline(None)
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._head_bytes = 0
        self._set_receive_deadline(None)
        super().on_message_complete()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unsent_bytes = 0

    def refuse_unfinished_body(self) -> None:
        """Answer 503 if a request's body is still arriving. At shutdown, no model has that request to end it."""
        if self.cycle and self.cycle.more_body and not (self.cycle.response_started or self.transport.is_closing()):
            self.transport.write(_empty_response("503 Service Unavailable"))
            self.transport.close()

    def _parse(self, data: memoryview) -> None:
        """Feed the parser, which stops after the head of each request that offers an upgrade."""
        while data:
            try:
                self.parser.feed_data(data)
                return
            except HttpParserUpgrade as stop:
                data = data[stop.args[0] :]
            self._decline_upgrade()

    def _decline_upgrade(self) -> None:
        """Give a new parser the last head without its offer, so that the body is framed like any other.

        The old parser has skipped the body, and would read it as the next request.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            raise HttpParserError("A tunnel has no plain form.")
        fields = (b"%b: %b\r\n" % (name, value) for name, value in self.headers if name not in _UPGRADE_HEADERS)
        head = b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(fields))
        self.parser = HttpRequestParser(self)
        # As in uvicorn's own parser: what follows a `Connection: close` request is ignored, and is no error.
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        self.parser.feed_data(head)

    def _check_for_stall(self, stalled_seconds: float) -> None:
        """Abort the connection once its unsent bytes have not moved for too long, and otherwise check again later.

        Closing is not enough: it waits for ever for the last bytes, even for too few to have paused the writer.
        """
        waiting = self.flow.write_paused or self.transport.is_closing() or (self.cycle and self.cycle.response_complete)
        before, self._unsent_bytes = self._unsent_bytes, self.transport.get_write_buffer_size() if waiting else 0
        stalled_seconds = stalled_seconds + KEEP_ALIVE_SECONDS if 0 < before == self._unsent_bytes else 0
        # The app, which has the same deadline, goes first.
        if stalled_seconds > STALL_SECONDS + 2 * KEEP_ALIVE_SECONDS:
            self.transport.abort()
        else:
            self._stall_check = self.loop.call_later(KEEP_ALIVE_SECONDS, self._check_for_stall, stalled_seconds)

    def _set_receive_deadline(self, seconds: float | None) -> None:
        """Time the client out after `seconds`, in place of any earlier deadline. None sets no new one."""
        if self._receive_deadline:
            self._receive_deadline.cancel()
        self._receive_deadline = None
        if seconds is not None:
            self._receive_deadline = self.loop.call_later(seconds, self._refuse, "408 Request Timeout")

    def _refuse(self, status: str) -> None:
        """Close the connection, after answering `status` if a head has begun and no other response is under way."""
        if self._head_bytes and not (self.transport.is_closing() or (self.cycle and not self.cycle.response_complete)):
            self.transport.write(_empty_response(status))
        self.transport.close()
