"""Reading a stream, and starting up, beside the official Python SDK."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx2
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

import tokenwire
from bench.errors import BenchError
from bench.rounds import Comparison, Metric, compare
from bench.servers import OURS
from bench.source import OPENING, delta, ending

SDK = "openai"
_CHUNKS = 2000


def text_stream(pieces: list[str]) -> list[bytes]:
    return [OPENING, *(delta({"content": piece}) for piece in pieces), *ending(len(pieces))]


def _ours(events: list[bytes]) -> str | None:
    return tokenwire.accumulate(events)["choices"][0]["message"]["content"]


def _sdk_reader() -> Callable[[list[bytes]], str | None]:
    waiting: list[list[bytes]] = []
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter(waiting.pop())))
    client = openai.OpenAI(
        api_key="unused", base_url="http://127.0.0.1", http_client=httpx2.Client(transport=transport)
    )

    def read(events: list[bytes]) -> str | None:
        waiting.append(events)
        state = ChatCompletionStreamState()
        for chunk in client.chat.completions.create(model="bench", messages=[], stream=True):
            state.handle_chunk(chunk)
        return state.get_final_completion().choices[0].message.content

    return read


def _per_chunk(read: Callable[[list[bytes]], str | None], _: int) -> list[float]:
    words = [f" word{number}" for number in range(_CHUNKS)]
    events, start = text_stream(words), time.perf_counter()
    text = read(events)
    seconds = time.perf_counter() - start
    if text != "".join(words):
        raise BenchError("the accumulated text is wrong")
    return [seconds / len(events) * 1e6]


def accumulate(rounds: int) -> list[Comparison]:
    trials = {OURS: partial(_per_chunk, _ours), SDK: partial(_per_chunk, _sdk_reader())}
    return compare([Metric("`accumulate`, per chunk", "µs", {SDK: 15})], trials, range(1, rounds + 1))


def _milliseconds(*command: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - start) * 1000


def start_up(rounds: int) -> list[Comparison]:
    peer, program = "`import openai`", str(Path(sys.executable).with_name("tokenwire"))
    trials = {
        OURS: lambda _: [_milliseconds(program, "--help"), _milliseconds(sys.executable, "-c", "import tokenwire")],
        peer: lambda _: [_milliseconds(sys.executable, "-c", "import openai")] * 2,
    }
    metrics = [Metric(f"`{title}`", "ms", {peer: 5}) for title in ("tokenwire --help", "import tokenwire")]
    return compare(metrics, trials, range(1, rounds + 1))
