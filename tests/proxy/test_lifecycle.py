"""Deaths, silences, disconnects and signals."""

import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import pytest

from tests.support.api import CHAT, ask, refusal
from tests.support.exact import events, exact_chunks, texts
from tests.support.process import running
from tests.support.upstream import DIE, HANG, PATIENCE, Reply, chunk, exact_stream, refusing

OPENING = [chunk("", role="assistant"), chunk("Half")]


def send_only(proxy, route, body):
    connection = socket.create_connection(("127.0.0.1", httpx2.URL(proxy.url).port), PATIENCE)
    data = json.dumps(body)
    head = f"POST /v1{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    connection.sendall((head + data).encode())
    return connection


def error_after_half(body):
    (*chunks, last), done = events(body)
    assert (texts(chunks), done) == (["Half"], False)
    return last["error"]


def test_an_unreachable_upstream_is_a_502():
    with refusing() as url, running("proxy", url) as proxy:
        error = refusal(proxy.http.post(CHAT, json=ask(stream=True)), 502)
        assert error["message"] == f"Cannot reach the upstream at {url}: connection refused."
        assert refusal(proxy.http.get("/models"), 502)["code"] == "upstream_unreachable"


@pytest.mark.parametrize(
    "reply", [Reply(before=[DIE]), Reply(before=[b"not http\r\n\r\n", DIE]), Reply([b'{"choices":', DIE])]
)
def test_a_broken_answer_is_a_502(proxy, upstream, reply):
    upstream.answer(reply)
    assert refusal(proxy.http.post(CHAT, json=ask()), 502)["code"] == "upstream_error"


def test_silence_is_a_504_or_an_error_event(upstream):
    with running("proxy", upstream.url, "--timeout", 0.5) as proxy:
        for reply in (Reply(before=[HANG]), Reply([b"{", HANG])):
            upstream.answer(reply)
            assert refusal(proxy.http.post(CHAT, json=ask()), 504)["code"] == "upstream_timeout"
            assert upstream.last.abandoned.wait(PATIENCE)
        upstream.answer(Reply([*OPENING, HANG]))
        assert "0.5 seconds" in error_after_half(proxy.http.post(CHAT, json=ask(stream=True)).content)["message"]


def test_a_death_is_an_error_event_after_all_the_text(proxy, upstream):
    upstream.answer(Reply([*OPENING, DIE]))
    for _ in range(20):  # The death races the reading of the text.
        assert "broke off" in error_after_half(proxy.http.post(CHAT, json=ask(stream=True)).content)["message"]


@pytest.mark.parametrize("ending", [[chunk(finish="stop"), DIE], [*exact_stream()[1:], HANG]])
def test_a_finished_answer_is_complete_whatever_the_connection_does(proxy, upstream, ending):
    upstream.answer(Reply([*OPENING, *ending]))
    assert texts(exact_chunks(proxy.http.post(CHAT, json=ask(stream=True)).content)) == ["Half"]


def test_a_silent_stream_is_kept_alive(proxy, upstream):
    upstream.answer(Reply([HANG]))
    with proxy.http.stream("POST", CHAT, json=ask(stream=True)) as response:
        assert next(response.iter_raw()) == b": ping\n"


def test_a_stale_connection_fails_no_request(proxy, upstream):
    upstream.answer(Reply(exact_stream("Hi"), stale=True))
    for _ in range(6):
        assert texts(exact_chunks(proxy.http.post(CHAT, json=ask(stream=True)).content)) == ["Hi"]
    assert len(upstream.requests) == 6


def test_connections_are_reused_and_only_reused_ones_are_retried(upstream):
    with running("proxy", upstream.url) as proxy:
        upstream.answer(Reply(before=[DIE]))
        refusal(proxy.http.post(CHAT, json=ask()), 502)
        assert len(upstream.requests) == 1
        upstream.answer(Reply(exact_stream("Hi")))
        for _ in range(5):
            proxy.http.post(CHAT, json=ask(stream=True))
        assert len({request.client_port for request in upstream.requests}) < 5


@pytest.mark.parametrize(("route", "stream"), [(CHAT, True), (CHAT, False), ("/audio/speech", True)])
@pytest.mark.parametrize("stage", ["headers", "body", "flood"])
def test_a_disconnect_closes_the_upstream_request(proxy, upstream, route, stream, stage):
    flood = [chunk("x" * 50_000)] * 200 if stage == "flood" else []
    upstream.answer(Reply([*OPENING, *flood, HANG], before=[HANG] if stage == "headers" else []))
    with send_only(proxy, route, ask(stream=stream)) as connection:
        request = upstream.last
        if stream and stage != "headers":
            assert connection.recv(12) == b"HTTP/1.1 200"
    assert request.abandoned.wait(PATIENCE)


def test_the_pool_has_no_cap(proxy, upstream):
    release = threading.Event()
    upstream.answer(Reply(exact_stream("Hi"), before=[release]))
    with ExitStack() as stack:
        connections = [stack.enter_context(send_only(proxy, CHAT, ask(stream=True))) for _ in range(110)]
        upstream.wait_for_requests(110)
        release.set()
        assert {connection.recv(12) for connection in connections} == {b"HTTP/1.1 200"}


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_open_requests_with_an_error(upstream, stop):
    upstream.answer(Reply([*OPENING, HANG]), Reply(before=[HANG]))
    with (
        running("proxy", upstream.url, "--drain", 0.1) as proxy,
        ThreadPoolExecutor() as pool,
        proxy.http.stream("POST", CHAT, json=ask(stream=True)) as response,
    ):
        pieces, body = response.iter_raw(), b""
        while b"Half" not in body:
            body += next(pieces)
        waiting = pool.submit(proxy.http.post, CHAT, json=ask())
        upstream.wait_for_requests(2)
        proxy.process.send_signal(stop)
        assert error_after_half(body + b"".join(pieces))["code"] == "server_shutting_down"
        assert refusal(waiting.result(), 503)["code"] == "server_shutting_down"
        assert proxy.process.wait(PATIENCE) == 0
        assert "Traceback" not in proxy.log
