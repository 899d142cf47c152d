"""Reading a stream, and starting up, beside the official Python SDKs."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import anthropic
import httpx2
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

import tokenwire
from bench.errors import BenchError
from bench.rounds import Comparison, Metric, compare
from bench.servers import OURS
from bench.streams import BY_ROUTE, CHAT, MESSAGES, RESPONSES

_CHUNKS = 2000
_UNUSED: dict[str, Any] = {"api_key": "unused", "base_url": "http://127.0.0.1"}

Read = Callable[[list[bytes]], str | None]


class _Sdks:
    """The official SDKs' stream helpers, reading from memory."""

    def __init__(self) -> None:
        self._events: list[bytes] = []
        http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter(self._events))))
        self._openai = openai.OpenAI(**_UNUSED, http_client=http)
        self._anthropic = anthropic.Anthropic(**_UNUSED, http_client=http)

    def chat(self, events: list[bytes]) -> str | None:
        self._events, state = events, ChatCompletionStreamState()
        for chunk in self._openai.chat.completions.create(model="bench", messages=[], stream=True):
            state.handle_chunk(chunk)
        return state.get_final_completion().choices[0].message.content

    def responses(self, events: list[bytes]) -> str:
        self._events = events
        with self._openai.responses.stream(model="bench", input="") as stream:
            return stream.get_final_response().output_text

    def messages(self, events: list[bytes]) -> str:
        self._events = events
        with self._anthropic.messages.stream(model="bench", messages=[], max_tokens=_CHUNKS) as stream:
            return stream.get_final_text()


def _ours(path: tuple[str | int, ...], events: list[bytes]) -> str:
    """The text at `path` in the accumulated answer."""
    return str(reduce(getitem, path, tokenwire.accumulate(events)))


def _per_event(route: str, read: Read, _: int) -> list[float]:
    words = [f" word{number}" for number in range(_CHUNKS)]
    events, start = BY_ROUTE[route](words).events, time.perf_counter()
    text = read(events)
    seconds = time.perf_counter() - start
    if text != "".join(words):
        raise BenchError("the accumulated text is wrong")
    return [seconds / len(events) * 1e6]


def accumulate(rounds: int) -> list[Comparison]:
    sdks, results = _Sdks(), []
    for unit, route, path, sdk, helper, target in (
        ("chunk", CHAT, ("choices", 0, "message", "content"), "openai", sdks.chat, 15),
        ("Responses event", RESPONSES, ("output", 0, "content", 0, "text"), "openai", sdks.responses, 10),
        ("Messages event", MESSAGES, ("content", 0, "text"), "anthropic", sdks.messages, 10),
    ):
        trials = {OURS: partial(_per_event, route, partial(_ours, path)), sdk: partial(_per_event, route, helper)}
        results += compare([Metric(f"`accumulate`, per {unit}", "µs", {sdk: target})], trials, range(1, rounds + 1))
    return results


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
