"""Streams that move only when the test says so, so that no check depends on a clock."""

import threading

from tests.support.api import CHAT, ask
from tests.support.exact import exact_chunks, texts
from tests.support.upstream import DONE, HANG, PATIENCE, Reply, chunk

RELAYED = ask(model="relayed", stream=True)


class Reading:
    """A stream that has given its first event."""

    def __init__(self, http, body=RELAYED, path=CHAT, **options):
        self.response = http.send(http.build_request("POST", path, json=body, **options), stream=True)
        assert self.response.status_code == 200, self.response.read()
        self.id, self.body = self.response.headers.get("x-request-id"), b""
        self._pieces = self.response.iter_bytes()
        self.until(b"data: ")

    def until(self, text):
        while text not in self.body:
            self.body += next(self._pieces)

    def rest(self):
        for piece in self._pieces:
            self.body += piece
        return self.body


def held(gate):
    """It says "one", and "two" once the gate opens."""
    return Reply([chunk("", role="assistant"), chunk("one"), gate, chunk("two"), chunk(finish="stop"), DONE])


def check_lock_step(http, upstream, **options):
    """The upstream writes a word only after the client has read the one before."""
    gates = {word: threading.Event() for word in ("alpha", "beta", "gamma")}
    steps = [step for word, gate in gates.items() for step in (chunk(word), gate)]
    upstream.answer(Reply([chunk("", role="assistant"), *steps, chunk(finish="stop"), DONE]))
    try:
        stream = Reading(http, **options)
        for word, gate in gates.items():
            stream.until(word.encode())
            gate.set()
        assert texts(exact_chunks(stream.rest())) == list(gates)
    finally:
        for gate in gates.values():
            gate.set()


def check_disconnect_cancels(http, upstream):
    upstream.answer(Reply([chunk("", role="assistant"), chunk("one"), HANG]))
    stream = Reading(http)
    stream.until(b"one")
    assert not upstream.last.abandoned.is_set()
    stream.response.close()
    assert upstream.last.abandoned.wait(PATIENCE)
    return stream.id
