"""A relay on loopback that cuts connections at chosen bytes of their answers."""

import random
import selectors
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Literal, NamedTuple


class Cut(NamedTuple):
    after: int
    """How many of the server's bytes get through."""
    how: Literal["close", "reset", "silence"] = "close"


Cuts = Callable[[int], Cut | None]
"""The fate of the connection with this number."""


def seeded_cuts(seed, longest=8000):
    """Cuts every connection: one in four in or before its first headers, and the rest within `longest` bytes."""

    def cut(number):
        chance = random.Random(f"{seed} {number}")
        after = chance.choice([0, chance.randrange(250)]) if chance.random() < 0.25 else chance.randrange(longest)
        return Cut(after, chance.choice(["close", "reset"]))

    return cut


class _Connection(BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with suppress(OSError), socket.create_connection(relay.target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if cut := self._pass_on(server, relay.cuts(next(relay.numbers))):
                relay.made.append(cut)
                if cut.how == "reset":
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    client.close()
                while cut.how == "silence" and client.recv(65536):
                    pass

    def _pass_on(self, server, cut):
        """Returns the cut, if the connection lasts until it."""
        client, left = self.request, cut.after if cut else None
        with selectors.DefaultSelector() as ends:
            ends.register(client, selectors.EVENT_READ, server)
            ends.register(server, selectors.EVENT_READ, client)
            while True:
                for end, _ in ends.select():
                    if not (data := end.fileobj.recv(65536)):
                        return None
                    if end.fileobj is server and cut:
                        if len(data) > left:
                            client.sendall(data[:left])
                            return cut
                        left -= len(data)
                    end.data.sendall(data)


class CuttingRelay(ThreadingTCPServer):
    """Stands in front of a port on loopback for the length of a `with` block. `cuts` may be replaced at any time."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, port: int, cuts: Cuts = lambda _: None):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.cuts, self.numbers = ("127.0.0.1", port), cuts, count()
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self.made: list[Cut] = []

    @property
    def cuts_made(self):
        return len(self.made)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
