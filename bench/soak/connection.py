"""An HTTP client that can stop at any byte, and reads nothing unless it is told to."""

import asyncio
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress

from httptools import HttpResponseParser

from bench.processes import HOST
from bench.soak.judge import TOKEN, Received


class Connection:
    def __init__(self, *, narrow: bool = False) -> None:
        """`narrow`: the kernel holds some 100 KB for this reader, where on loopback it would hold megabytes."""
        self._socket = socket.socket()
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if narrow:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        self._parser = HttpResponseParser(self)
        self.received = Received()

    async def open(self, port: int) -> None:
        await asyncio.get_running_loop().sock_connect(self._socket, (HOST, port))
        self.port: int = self._socket.getsockname()[1]

    async def send(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._socket, data)

    async def read(self, until: Callable[[Received], object] = lambda _: False) -> Received:
        """Until the condition holds, or the answer or the connection ends."""
        loop = asyncio.get_running_loop()
        with suppress(ConnectionError):
            while not (self.received.complete or until(self.received)):
                if not (data := await loop.sock_recv(self._socket, 2**16)):
                    break
                self._parser.feed_data(data)
        return self.received

    def close(self, *, reset: bool = False) -> None:
        if reset:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._socket.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.received.headers[name.decode().lower()] = value.decode()

    def on_headers_complete(self) -> None:
        self.received.status = self._parser.get_status_code()

    def on_body(self, piece: bytes) -> None:
        self.received.body += piece
        if TOKEN.search(piece):
            self.received.arrivals.append(time.monotonic())

    def on_message_complete(self) -> None:
        self.received.complete = self.received.status != 100
