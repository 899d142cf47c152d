"""How a replay sends its answers, and how it starts and stops inside a test and as a command."""

import asyncio
import gc
import logging
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from urllib.parse import urlsplit

import httpx2
import openai
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenwire
from tests.support.process import running
from tests.support.process import tokenwire as command
from tests.support.strategies import cut_up
from tests.support.upstream import exact_stream
from tokenwire.recording.replay.answer import Answer
from tokenwire.recording.replay.captures import EVENT_SECONDS

ASK = {"model": "m", "messages": [], "stream": True}
STREAM = b"".join(exact_stream(*"@" * 5)).replace(b"@", "語🐢".encode())


@pytest.fixture
def capture(tmp_path):
    (path := tmp_path / "answer.sse").write_bytes(STREAM)
    return path


def pieces(url):
    with httpx2.stream("POST", f"{url}/chat/completions", json=ASK) as response:
        return list(response.iter_raw())


def asked(url):
    """A socket that has sent a request."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port))
    head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: 15\r\n\r\n"
    connection.sendall(head + b'{"stream":true}')
    return connection


@given(st.data(), st.text("a語\r\n").map(str.encode), st.integers(), st.booleans())
def test_split_writes_add_up_and_keep_their_reads_times(data, body, seed, paced):
    reads = list(enumerate(filter(None, data.draw(cut_up(body)))))
    writes = Answer(200, (), reads).writes(seed, paced=paced)
    assert b"".join(write.data for write in writes) == body
    assert all(write.data for write in writes)
    if paced:
        assert [each.seconds for each in writes for _ in each.data] == [at for at, read in reads for _ in read]
    starts = [body[start] for start in accumulate(len(write.data) for write in writes[:-1])]
    assert any(0x80 <= byte < 0xC0 for byte in starts) == (not body.isascii())


def test_a_seed_always_gives_the_same_pieces_in_python_and_from_the_command(capture):
    with tokenwire.replay(capture, split=True) as default, tokenwire.replay(capture, split=True, seed=7) as url:
        first, other = pieces(url), pieces(default)
        assert first == pieces(url) != other
    with running("replay", capture, "--seed", 7) as replay:
        assert pieces(replay.url) == first
    assert b"".join(first) == b"".join(other) == STREAM
    assert any("\ufffd" in piece.decode(errors="replace") for piece in first)


def test_cuts_reach_a_plain_socket_as_separate_reads(capture):
    def one_read_has_only_half_a_character():
        with asked(url) as connection:
            reads = iter(lambda: connection.recv(2**16), b"")
            return any(read.count(b"\r\n") == 2 and "\ufffd" in read.decode(errors="replace") for read in reads)

    with tokenwire.replay(capture, split=True) as url:
        # A reader that the machine holds up finds several pieces waiting.
        assert any(one_read_has_only_half_a_character() for _ in range(20))


def test_a_paced_capture_takes_its_time(capture):
    with tokenwire.replay(capture, paced=True) as url, httpx2.Client(base_url=url) as http:
        started = time.monotonic()
        assert http.post("/chat/completions", json=ASK).content == STREAM
        assert time.monotonic() - started > 6 * EVENT_SECONDS


def test_it_works_inside_event_loops_on_several_threads_at_once(capture):
    everyone = threading.Barrier(3, timeout=60)

    async def ask():
        with tokenwire.replay([str(capture)]) as url:
            everyone.wait()
            async with openai.AsyncOpenAI(base_url=url, api_key="any") as client:
                chunks = await client.chat.completions.create(**ASK)
                return url, "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])

    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(asyncio.run, ask()) for _ in range(2)]
        answers = dict([asyncio.run(ask()), *(each.result() for each in others)])
    assert list(answers.values()) == ["語🐢" * 5] * 3


def test_it_leaves_nothing_behind_even_with_answers_under_way(tmp_path, caplog, monkeypatch):
    def state():
        gc.collect()
        loggers = map(logging.getLogger, ("", "tokenwire", "uvicorn", "uvicorn.error", "uvicorn.access"))
        return (
            set(threading.enumerate()),
            psutil.Process().num_fds(),
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
            [(list(each.handlers), list(each.filters), each.level, each.propagate) for each in loggers],
        )

    monkeypatch.setattr(logging.getLogger("uvicorn.access"), "handlers", [logging.NullHandler()])
    (path := tmp_path / "long.sse").write_bytes(b"".join(exact_stream(*["x" * 2**20] * 16)))
    before = state()
    with pytest.raises(KeyError), tokenwire.replay(path) as url:
        assert httpx2.post(f"{url}/embeddings", json={"input": "x" * 2**20}).status_code == 404
        stalled, idle = asked(url), socket.create_connection(("127.0.0.1", urlsplit(url).port))
        assert stalled.recv(12) == b"HTTP/1.1 200"
        raise KeyError
    with stalled, idle:
        assert idle.recv(1) == b""
    assert (state(), caplog.text) == (before, "")


def test_bad_arguments_are_named(tmp_path, capture):
    def enter(*arguments, **options):
        with tokenwire.replay(*arguments, **options):
            pass

    (empty := tmp_path / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match=r"gone\.sse"):
        enter([capture, tmp_path / "gone.sse"])
    with pytest.raises(ValueError, match="empty holds no recording and no capture"):
        enter([capture, empty])
    with pytest.raises(ValueError, match="no answer to replay"):
        enter([])
    with pytest.raises(TypeError, match="pass seed=7"):
        enter(capture, split=7)
    failed = command("replay", tmp_path / "gone.sse")
    assert (failed.returncode, failed.stderr) == (
        1,
        f"Error: Cannot read {tmp_path}/gone.sse: No such file or directory.\n",
    )


def test_the_command_has_the_guard_of_every_server(capture):
    assert "--no-auth" in command("replay", capture, "--host", "0.0.0.0").stderr
    with running("replay", capture, "--api-key", "right", "--cors", "http://localhost:3000") as replay:
        assert replay.http.get("/models").status_code == 401
        assert replay.http.get(replay.root + "/health").status_code == 200
        listed = replay.http.get("/models", headers={"x-api-key": "right", "origin": "http://localhost:3000"})
        assert listed.headers["access-control-allow-origin"] == "http://localhost:3000"
    assert replay.process.returncode == 0


def test_replay_loads_on_first_use_and_needs_no_extra():
    program = """
import sys, tokenwire, tokenwire.cli.main
assert not {"uvicorn", "starlette", "tokenwire.recording"} & set(sys.modules)
tokenwire.replay
assert not {"numpy", "jinja2", "httpx2", "ray", "psutil"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
