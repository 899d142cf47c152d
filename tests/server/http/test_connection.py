"""Requests as raw bytes: offers to upgrade the protocol, and odd spellings of a body's length."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from random import Random
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from httptools import HttpResponseParser

from tests.support.process import running
from tests.support.upstream import Reply, exact_stream, json_reply, scripted

H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"
OFFERS = {
    "h2c": H2C,
    "websocket": b"Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n",
    "several": b"upgrade: TLS/1.2, foo\r\nUPGRADE: h2c\r\nX-Empty:\r\nconnection: upgrade\r\n",
}
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n%b\r\n"


@pytest.fixture(scope="module")
def _started(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TOKENWIRE_UPSTREAM_KEY", raising=False)
        patch.setenv("TOKENWIRE_HOME", str(tmp_path_factory.mktemp("home")))
        with scripted() as upstream, running("proxy", upstream.url) as proxy:
            yield upstream, proxy
            assert "Traceback" not in proxy.log


@pytest.fixture
def upstream(_started):
    _started[0].answer(Reply(exact_stream("Hello")))
    return _started[0]


@pytest.fixture
def proxy(_started, upstream):
    return _started[1]


class Client:
    def __init__(self, connection):
        self.send = connection.sendall
        self._connection = connection
        self._parser = HttpResponseParser(self)
        self._body, self._answers = b"", []

    def on_body(self, piece):
        self._body += piece

    def on_message_complete(self):
        self._answers.append((self._parser.get_status_code(), self._body))
        self._body = b""

    def answer(self):
        """The next status and body, or None at the end of the connection."""
        while not self._answers and (data := self._connection.recv(2**16)):
            self._parser.feed_data(data)
        return self._answers.pop(0) if self._answers else None

    def statuses(self):
        return [status for status, _ in iter(self.answer, None)]


@contextmanager
def connected(server):
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=30) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield Client(connection)


def question(text="Say hello."):
    messages = [{"role": "user", "content": text}]
    return json.dumps({"model": "m", "max_tokens": 4, "stream": True, "messages": messages}).encode()


def post(body, headers=H2C, *, path=b"/v1/chat/completions", chunked=False, length=b"%d"):
    """The head, and the body as it is framed."""
    framing = b"Transfer-Encoding: chunked" if chunked else b"Content-Length: " + length % len(body)
    if chunked:
        body = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (body[:9], body[9:], b""))
    head = b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n%b%b\r\n\r\n"
    return head % (path, headers, framing), body


def asked(upstream):
    return [request.json["messages"][0]["content"] for request in upstream.requests]


@pytest.mark.parametrize("offer", OFFERS)
@pytest.mark.parametrize("chunked", [False, True], ids=["sized", "chunked"])
@pytest.mark.parametrize("pause", [0, 0.05], ids=["one read", "two reads"])
def test_an_offer_is_declined_and_the_body_is_read(proxy, upstream, offer, chunked, pause):
    head, body = post(question(), OFFERS[offer], chunked=chunked)
    logged = len(proxy.log)
    with connected(proxy) as client:
        for _ in range(2):
            for piece in (head, body) if pause else (head + body,):
                client.send(piece)
                time.sleep(pause)
            status, answer = client.answer()
            assert (status, b"Hello" in answer) == (200, True)
    assert asked(upstream) == ["Say hello."] * 2
    assert not {"upgrade", "http2-settings"} & set(map(str.lower, upstream.last.headers))
    assert "WARNING" not in proxy.log[logged:]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (b"/v1/messages?beta=true", question()),
        (b"/v1/responses", b'{"model": "m", "input": "Say hello.", "stream": true}'),
    ],
    ids=["messages", "responses"],
)
def test_a_translated_request_keeps_its_body(proxy, upstream, path, body):
    with connected(proxy) as client:
        client.send(b"".join(post(body, path=path)))
        assert client.answer()[0] == 200
    assert asked(upstream) == ["Say hello."]


def test_a_large_body_passes_through_whole(proxy, upstream):
    upstream.answer(json_reply({}))
    body = json.dumps({"model": "m", "input": "word " * 300_000}).encode()
    with connected(proxy) as client:
        client.send(b"".join(post(body, path=b"/v1/embeddings")))
        assert client.answer()[0] == 200
    assert upstream.last.body == body


def test_a_client_that_expects_continue_gets_it_once(proxy, upstream):
    head, body = post(question(), H2C + b"Expect: 100-continue\r\n")
    with connected(proxy) as client:
        client.send(head)
        assert client.answer() == (100, b"")
        client.send(body)
        assert client.answer()[0] == 200
    assert asked(upstream) == ["Say hello."]


@pytest.mark.parametrize("seed", range(8))
def test_pipelined_requests_are_answered_in_order_however_they_are_cut(proxy, upstream, seed):
    random, texts = Random(seed), list("abcde")
    offers = [b"", *OFFERS.values()]
    posts = (post(question(text), random.choice(offers), chunked=random.random() < 0.5) for text in texts)
    data = HEALTH % H2C + b"".join(map(b"".join, posts)) + HEALTH % b"Connection: close\r\n"
    cuts = sorted(random.sample(range(len(data)), seed * 5))
    with connected(proxy) as client:
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            client.send(data[start:end])
            time.sleep(0.002)
        assert client.statuses() == [200] * 7
    assert asked(upstream) == texts


def test_an_offer_on_a_closing_connection_is_the_last_request(proxy, upstream):
    closing = post(question("first"), b"Connection: Upgrade, close\r\nUpgrade: h2c\r\n")
    with connected(proxy) as client:
        client.send(b"".join([*closing, *post(question("second"))]))
        assert client.statuses() == [200]
    assert asked(upstream) == ["first"]


@pytest.mark.parametrize("chunked", [False, True], ids=["sized", "chunked"])
def test_a_body_is_never_read_as_a_request(proxy, upstream, chunked):
    head, body = post(b"".join(post(question("hidden"), b"")), path=b"/v1/responses", chunked=chunked)
    with connected(proxy) as client:
        client.send(head)
        time.sleep(0.05)
        client.send(body + HEALTH % b"Connection: close\r\n")
        assert client.statuses() == [400, 200]
    assert not upstream.requests


@pytest.mark.parametrize(
    "data",
    [
        b"".join(post(question(), H2C + b"Content-Length: 5\r\n", chunked=True)),
        b"".join(post(question(), H2C + b"Content-Length: 5\r\n")),
        b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n" + HEALTH % b"",
        b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n" + H2C + b"\r\n",
    ],
    ids=["length and chunks", "two lengths", "tunnel", "tunnel with an offer"],
)
def test_doubtful_framing_is_refused_and_ends_the_connection(proxy, upstream, data):
    with connected(proxy) as client:
        client.send(data)
        assert client.statuses() == [400]
    assert not upstream.requests


def test_the_factory_takes_an_offer_under_the_h11_parser_of_uvicorn(upstream, tmp_path):
    config = tmp_path / "tokenwire.toml"
    config.write_text(f'[models.m]\nurl = "{upstream.url}"')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "--factory", "tokenwire:create_app", "--http", "h11"]
        options = {"env": os.environ | {"TOKENWIRE_CONFIG": str(config)}, "pass_fds": [listener.fileno()]}
        with subprocess.Popen([*command, "--fd", str(listener.fileno())], **options) as process:
            try:
                with connected(SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}")) as client:
                    client.send(b"".join(post(question())))
                    assert client.answer()[0] == 200
            finally:
                process.kill()
    assert asked(upstream) == ["Say hello."]


@pytest.mark.parametrize("path", [b"/v1/chat/completions", b"/v1/messages", b"/v1/embeddings"])
@pytest.mark.parametrize("offer", [b"", H2C], ids=["plain", "h2c"])
def test_a_length_with_thousands_of_leading_zeros_is_that_length(proxy, upstream, path, offer):
    with connected(proxy) as client:
        client.send(b"".join(post(question(), offer, path=path, length=b"0" * 5000 + b"%d")))
        assert client.answer()[0] == 200
    assert asked(upstream) == ["Say hello."]
