"""Slow peers and shutdown, on real sockets. The deadlines are cut short, so that the tests are."""

import json
import signal
import socket
import sys
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import httpx2
import psutil
import pytest

from tests.support.api import CHAT, ask
from tests.support.exact import events, exact_chunks, texts
from tests.support.process import eventually, running
from tests.support.upstream import HANG, PATIENCE, Reply, chunk, exact_stream

pytestmark = pytest.mark.slow

IMPATIENT = """
from tokenwire.server.http import exchange
exchange.BODY_SECONDS, exchange.STALL_SECONDS, exchange.KEEP_ALIVE_SECONDS = 0.5, 0.5, 0.1
from tokenwire.server.http import connection
connection.HEAD_SECONDS, connection.IDLE_SECONDS = 0.5, 1
from tokenwire.cli.main import main
main()
"""
HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"


@pytest.fixture(scope="module")
def impatient(upstream):
    with running("proxy", upstream.url, program=(sys.executable, "-c", IMPATIENT)) as proxy:
        yield proxy
        assert "Traceback" not in proxy.log


def connect(server):
    return socket.create_connection(("127.0.0.1", urlsplit(server.url).port), PATIENCE)


def until_closed(server, opening, trickle=b""):
    """What the server says before it hangs up on a client that goes on sending `trickle`."""
    with connect(server) as connection, suppress(ConnectionError):
        said = b""
        connection.settimeout(0.05)
        connection.sendall(opening)
        for _ in range(400):
            try:
                if not (piece := connection.recv(4096)):
                    break
                said += piece
            except TimeoutError:
                connection.sendall(trickle)
        else:
            pytest.fail("the server never hung up")
    return said


@pytest.mark.parametrize(
    ("opening", "trickle", "status"),
    [
        (b"", b"", b""),
        (HEAD + b"x-slow: ", b"a", b"408"),
        (HEAD + b"content-length: 9999\r\n\r\n{", b"", b"408"),
        (HEAD + b"content-length: 9999\r\n\r\n{", b" ", b"408"),
        (HEAD + b"content-length: 999999999\r\n\r\n{", b" ", b"413"),
        (HEAD + b"x-large: " + b"a" * 140_000, b"", b"431"),
        (b"GET /health HTTP/1.1\r\n\r\n", b"\r\n", b"200"),
    ],
    ids=["silent", "slow head", "stalled body", "slow body", "refused body", "large head", "blank lines"],
)
def test_a_slow_sender_is_cut_off(impatient, opening, trickle, status):
    assert until_closed(impatient, opening, trickle)[9:12] == status


def test_a_long_answer_is_not_a_slow_request(impatient, upstream):
    opening, *rest = exact_stream("Hi")
    upstream.answer(Reply([opening, 1.5, *rest]))
    assert texts(exact_chunks(impatient.http.post(CHAT, json=ask(stream=True)).content)) == ["Hi"]


def test_a_stalled_reader_loses_its_connection(impatient, upstream):
    upstream.answer(Reply([chunk("", role="assistant"), *[chunk("x" * 2**16)] * 400, HANG]))
    body = json.dumps(ask(stream=True)).encode()
    with connect(impatient) as connection:
        connection.sendall(HEAD + b"x-request-id: stalled\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
        assert "error=slow_reader" in impatient.logged("stalled")
        assert upstream.last.abandoned.wait(PATIENCE)
        process, ours = psutil.Process(impatient.process.pid), connection.getsockname()
        eventually(lambda: ours not in [each.raddr for each in process.net_connections()])


def stopped_listening(server):
    try:
        connect(server).close()
    except ConnectionError:
        return True


@pytest.mark.parametrize("again", [False, True])
def test_sigterm_drains_until_a_second_signal(upstream, again):
    release, (opening, *rest) = threading.Event(), exact_stream("Hi")
    upstream.answer(Reply([opening, release, *rest]))
    with (
        running("proxy", upstream.url) as proxy,
        httpx2.stream("POST", proxy.url + CHAT, json=ask(stream=True)) as open_,
    ):
        proxy.process.send_signal(signal.SIGTERM)
        eventually(lambda: stopped_listening(proxy))
        proxy.process.send_signal(signal.SIGTERM) if again else release.set()
        chunks, done = events(open_.read())
        release.set()
        assert (done, chunks[-1].get("error", {}).get("code")) == (not again, "server_shutting_down" if again else None)
        assert proxy.process.wait(PATIENCE) == 0


def test_a_body_that_is_still_arriving_at_the_end_of_the_drain_gets_a_503(upstream):
    with running("proxy", upstream.url, "--drain", 0) as proxy, connect(proxy) as connection:
        connection.sendall(HEAD + b"content-length: 99\r\n\r\n{")
        eventually(lambda: proxy.metric("open_requests") == 1)
        proxy.process.send_signal(signal.SIGTERM)
        assert connection.recv(4096).startswith(b"HTTP/1.1 503")
        assert (proxy.process.wait(PATIENCE), "Traceback" in proxy.log) == (0, False)
