"""A client that stops reading holds up nobody else, and cannot keep its connection."""

import http.client
import json
import socket
import sys
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.api import CHAT, ask, content
from tests.support.exact import exact_chunks, texts
from tests.support.process import STARTER, eventually, running
from tests.support.upstream import HANG, Reply, chunk, exact_stream

pytestmark = pytest.mark.slow

# With small kernel buffers, it is certain where an answer's bytes come to rest.
NARROW = """
import socket
from tokenwire.server.http import exchange
exchange.STALL_SECONDS, exchange.KEEP_ALIVE_SECONDS = {stall}, {tick}
from tokenwire.server.http import listener as module
bind = module.bind
def narrow(host, port):
    listener = bind(host, port)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    return listener
module.bind = narrow
from tokenwire.cli.main import main
main()
"""
IMPATIENT = (sys.executable, "-c", NARROW.format(stall=0.5, tick=0.1))
PATIENT = (sys.executable, "-c", NARROW.format(stall=3600, tick=2))
ENGINE = ("serve", STARTER, "--context", 1024, "--parallel", 5, "--threads", 1)
BULKY = ask(stream=True, n=4, ignore_eos=True, logprobs=True, top_logprobs=20)


@contextmanager
def stalled(server, body, **headers):
    """A request whose answer has begun, and is not being read."""
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket()
        connection.sock.settimeout(120)
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.sock.connect(("127.0.0.1", urlsplit(server.url).port))
        connection.request("POST", "/v1" + CHAT, json.dumps(body), headers)
        with connection.getresponse() as response:
            assert response.status == 200
            yield response


def clients_of(server):
    port, connections = urlsplit(server.url).port, psutil.Process(server.process.pid).net_connections()
    return [each for each in connections if each.raddr and each.laddr.port == port]


def test_a_crashed_model_reloads_beside_a_stalled_reader(model_path):
    with running(*ENGINE, program=PATIENT) as server, stalled(server, BULKY | {"max_tokens": 900}):
        content(server, ask(max_tokens=32, ignore_eos=True))  # Meanwhile the stalled stream fills its buffers.
        server.worker.kill()
        assert server.http.post(CHAT, json=ask(max_tokens=1), timeout=60).status_code == 200
        eventually(lambda: server.metric("recovered_requests_total"))


def test_a_model_unloads_before_its_answer_is_read(model_path):
    with (
        running(*ENGINE, "--idle", "0.2s", program=PATIENT) as server,
        stalled(server, BULKY | {"max_tokens": 32}) as response,
    ):
        eventually(lambda: not server.workers)
        assert server.metric("open_requests") == 1
        assert texts(exact_chunks(response.read()))


@pytest.mark.parametrize("connection", ["close", "keep-alive"])
def test_a_few_unread_bytes_do_not_keep_a_connection(upstream, connection):
    upstream.answer(Reply(exact_stream("x" * 48_000)))
    with (
        running("proxy", upstream.url, program=IMPATIENT) as proxy,
        stalled(proxy, ask(), connection=connection) as cut,
    ):
        eventually(lambda: not clients_of(proxy), patience=20)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            cut.read()


def test_a_reader_that_is_cut_gets_one_log_line(upstream):
    upstream.answer(Reply([chunk("", role="assistant"), *[chunk("x" * 2**16)] * 40, HANG]))
    with running("proxy", upstream.url, program=IMPATIENT) as proxy, stalled(proxy, ask(stream=True)):
        eventually(lambda: not clients_of(proxy))
        (line,) = eventually(proxy.log_path.read_text).splitlines()
        assert " id=" in line
