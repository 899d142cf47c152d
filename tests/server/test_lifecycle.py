"""Queues, disconnects and signals, on the real engine."""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from tests.support.api import CHAT, USAGE, ask, complete, refusal, streamed, whole
from tests.support.exact import events, exact_chunks, finish
from tests.support.process import STARTER, running

# On the wide context below, this would hold its slot for far longer than a test may run.
ENDLESS = ask(ignore_eos=True, max_tokens=None)
LONG_PROMPT = ask("word " * 60_000)


@pytest.fixture(scope="module")
def single(model_path):
    with running("serve", STARTER, "--parallel", 1, "--queue", 1, "--context", 65536, "--usage-on-finish") as server:
        yield server
        assert "Traceback" not in server.log


@contextmanager
def generating(server, body=ENDLESS):
    """An open stream that has had its first bytes. Yields them, and an iterator of the rest."""
    with server.http.stream("POST", CHAT, json={**body, "stream": True}) as response:
        assert response.status_code == 200
        reads = response.iter_raw()
        yield next(reads), reads


def admitted(server, body):
    """Retry a 429, as clients do: the server learns of a disconnect a moment after it happens."""
    for _ in range(100):
        if (response := server.http.post(CHAT, json=body)).status_code != 429:
            break
        time.sleep(0.05)
    assert response.status_code == 200
    return response


def test_concurrent_requests_get_the_answers_that_they_would_alone(server):
    bodies = [complete(f"{start}, {start + 1}, {start + 2},", max_tokens=4 + 4 * start) for start in range(1, 8)]
    with ThreadPoolExecutor(len(bodies)) as pool:
        answers = list(pool.map(lambda body: whole(server, body)["choices"][0]["text"], bodies))
    for start, answer in enumerate(answers, 1):
        assert ("".join(f" {number}," for number in range(start + 3, 40))).startswith(answer)


def test_concurrent_requests_share_a_cold_prefix(server):
    shared = "A story about lighthouses. " * 60
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda end: whole(server, ask(shared + end, max_tokens=2)), "ABCD"))
    computed = [a["usage"]["prompt_tokens"] - a["usage"]["prompt_tokens_details"]["cached_tokens"] for a in answers]
    assert sorted(count < 16 for count in computed) == [False, True, True, True]


def test_a_full_queue_is_a_429_and_a_queued_stream_is_kept_alive(single):
    with generating(single), generating(single, ask()) as (first, _):
        assert first == b": ping\n"
        response = single.http.post(CHAT, json=ask())
        assert refusal(response, 429)["type"] == "rate_limit_error"
        assert response.headers["retry-after"] == "1"
    admitted(single, ask())


def test_a_queued_stream_runs_when_the_slot_frees(single):
    with ExitStack() as first:
        first.enter_context(generating(single))
        with single.http.stream("POST", CHAT, json=ask(stream=True)) as queued:
            first.close()
            assert finish(exact_chunks(queued.read())) in ("stop", "length")


def test_a_disconnect_during_prefill_frees_the_slot(single):
    with generating(single, LONG_PROMPT) as (first, _):
        assert first == b": ping\n"
    admitted(single, ask())


@pytest.mark.parametrize("body", [ENDLESS, LONG_PROMPT], ids=["generating", "prefilling"])
def test_a_disconnect_without_streaming_frees_the_slot(single, body):
    data = json.dumps(body).encode()
    with socket.create_connection(("127.0.0.1", single.http.base_url.port)) as connection:
        connection.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n")
        connection.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(data), data))
        time.sleep(1)
        with generating(single, ask()) as (first, _):
            assert first == b": ping\n"
    admitted(single, ask())


def test_usage_on_finish_is_only_for_those_who_did_not_ask(single):
    for body in (ask(n=2, max_tokens=3), complete(n=2, max_tokens=3)):
        chunks = streamed(single, body)
        assert ["usage" in chunk for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
        assert chunks[-1]["choices"][0]["finish_reason"] == "length"
        assert chunks[-1]["usage"]["completion_tokens"] == 6
    chunks = streamed(single, ask(**USAGE))
    assert [chunk["choices"] for chunk in chunks if chunk["usage"]] == [[]]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_streams_with_an_error_event(model_path, signal_number):
    with running("serve", STARTER, "--parallel", 1, "--drain", 0.1) as server, generating(server) as (first, rest):
        worker = server.worker
        server.process.send_signal(signal_number)
        chunks, done = events(first + b"".join(rest))
        assert (chunks[-1]["error"]["code"], done) == ("server_shutting_down", False)
        assert finish(chunks[:-1]) is None
        assert server.process.wait(30) == 0
        assert not worker.is_running()
        assert "Traceback" not in server.log


def test_the_worker_dies_with_the_server(model_path):
    with running("serve", STARTER, "--parallel", 1) as server:
        worker = server.worker
        server.process.kill()
        for _ in range(300):
            try:
                if worker.status() == psutil.STATUS_ZOMBIE:
                    return
            except psutil.NoSuchProcess:
                return
            time.sleep(0.1)
        pytest.fail("the worker outlived the server")
