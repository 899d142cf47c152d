"""A scripted server on loopback. It uses nothing from tokenwire.

    with scripted() as upstream:
        upstream.answer(Reply([chunk("Hi"), 0.1, DIE]))
        ...  # ask upstream.url
        assert upstream.last.json["stream"]

A body is a list of steps: bytes are one write, a number is a pause in seconds, a `threading.Event` is waited
for, `HANG` waits until the client leaves, and `DIE` drops the connection.
"""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG, DIE = object(), object()
DONE = b"data: [DONE]\n\n"
PATIENCE = 20


@dataclass
class Reply:
    body: list = field(default_factory=list)
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)
    before: list = field(default_factory=list)
    """Steps that come before the status line."""
    stale: bool = False
    """Drop the connection when it is used again, as llama-server does after a stream."""


@dataclass
class Received:
    method: str
    target: str
    headers: Message
    body: bytes
    client_port: int
    abandoned: threading.Event = field(default_factory=threading.Event)
    """Set when the client is seen to leave before the reply's end."""

    @property
    def json(self):
        return json.loads(self.body)


def event(value):
    return b"data: " + json.dumps(value, separators=(",", ":")).encode() + b"\n\n"


def chunk(content=None, *, finish=None, role=None, delta=None, choice=None, **fields):
    """`delta` and `choice` hold more fields for those objects."""
    given = {key: value for key, value in {"role": role, "content": content}.items() if value is not None}
    choices = [{"index": 0, "delta": given | (delta or {}), "finish_reason": finish, **(choice or {})}]
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1700000000, "model": "m"}
    return event({**head, "choices": choices, **fields})


def call_chunk(index, arguments="", *, name=None, **fields):
    """With a name it opens a call, whose id is `call_INDEX` unless `fields` has one."""
    opening = {"id": f"call_{index}", "type": "function"} if name else {}
    function = {"name": name, "arguments": arguments} if name else {"arguments": arguments}
    return chunk(delta={"tool_calls": [{"index": index, **opening, "function": function, **fields}]})


def exact_stream(*texts):
    return [chunk("", role="assistant"), *map(chunk, texts), chunk(finish="stop"), DONE]


def json_reply(value, status=200, **options):
    return Reply([json.dumps(value).encode()], status, "application/json", **options)


def canned(body, *, cut=None):
    """A saved body, in writes of `cut` bytes. One that starts with a brace is served as JSON."""
    size = cut or len(body)
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    return Reply(pieces, content_type="application/json" if body.startswith(b"{") else "text/event-stream")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    stale = False

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def respond(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.close_connection = True
        if self.stale:
            return
        received = Received(self.command, self.path, self.headers, body, self.client_address[1])
        reply = self.server.reply_to(received)
        try:
            if self.play(reply.before, self.wfile.write):
                self.send_reply(reply)
        except ConnectionError:
            received.abandoned.set()

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = respond

    def send_reply(self, reply):
        has_body = self.command != "HEAD" and reply.status not in (204, 304)
        framing = {"Transfer-Encoding": "chunked"} if has_body else {}
        self.send_response(reply.status)
        for name, value in {"Content-Type": reply.content_type, **framing, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if has_body:
            if not self.play(reply.body, self.write_chunk):
                return
            self.write_chunk(b"")
        self.close_connection = self.headers.get("connection") == "close"
        self.stale = reply.stale

    def write_chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def play(self, steps, write):
        """Whether the connection is still alive afterwards."""
        for step in steps:
            if step is DIE:
                return False
            if step is HANG:
                self.connection.recv(1)
                raise ConnectionResetError
            if isinstance(step, threading.Event):
                assert step.wait(PATIENCE)
            elif isinstance(step, bytes):
                write(step)
            else:
                time.sleep(step)
        return True

    def log_message(self, *_):
        pass


class Upstream(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self._arrival = threading.Condition()
        self.answer(Reply(status=500))

    def answer(self, *replies):
        """Start a new script. Each is a `Reply` or a function from `Received` to one, and the last repeats."""
        with self._arrival:
            self._replies, self.requests = list(replies), []

    def reply_to(self, received):
        with self._arrival:
            self.requests.append(received)
            self._arrival.notify_all()
            reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        return reply(received) if callable(reply) else reply

    def wait_for_requests(self, count):
        with self._arrival:
            assert self._arrival.wait_for(lambda: len(self.requests) >= count, PATIENCE)

    @property
    def last(self):
        self.wait_for_requests(1)
        return self.requests[-1]


@contextmanager
def scripted():
    with Upstream() as upstream:
        threading.Thread(target=upstream.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield upstream
        finally:
            upstream.shutdown()


@contextmanager
def refusing():
    """The URL of a port that is ours, and that nothing listens on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"
