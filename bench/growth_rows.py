"""How time and memory grow with ten times the input, and over many requests."""

import asyncio
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import tokenwire
from bench.client import Client, drive
from bench.errors import BenchError
from bench.processes import Server
from bench.prompts import cold_text
from bench.proxy_rows import paced, source
from bench.rounds import Fact
from bench.servers import OURS, Settings, proxied, running
from bench.streams import OPENING, chat, delta, ending
from bench.workloads import asking
from tokenwire.core.request import Conversation, Message, Tool
from tokenwire.local.chat_format import ChatSettings
from tokenwire.local.llama import Vocabulary
from tokenwire.local.prompt import Prompter
from tokenwire.markup.families import BUILT_IN
from tokenwire.markup.parser import OutputParser

Job = Callable[[], object]


def _read(events: list[bytes]) -> object:
    return tokenwire.accumulate(tokenwire.repair(events))


def _long_stream(size: int) -> Job:
    return partial(_read, chat([" word"] * 5000 * size).events)


def _long_arguments(size: int) -> Job:
    opening = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "f", "arguments": ""}}
    pieces = ['{"text": "', *[" word"] * 5000 * size, '"}']
    entries = [opening, *({"index": 0, "function": {"arguments": piece}} for piece in pieces)]
    return partial(_read, [OPENING, *(delta({"tool_calls": [entry]}) for entry in entries), *ending(1, "tool_calls")])


def _large_event(size: int) -> Job:
    data = b"".join(chat([" word" * 200_000 * size]).events)
    return partial(_read, [data[start : start + 4096] for start in range(0, len(data), 4096)])


def _generated_arguments(size: int) -> Job:
    def parse() -> None:
        parser = OutputParser(BUILT_IN, {"f": Tool("f")})
        for piece in ['<tool_call>{"name": "f", "arguments": {"text": "', *[" word"] * 2000 * size, '"}}']:
            parser.feed(piece)

    return parse


def _long_prompt(prompter: Prompter, size: int) -> Job:
    return partial(prompter.count, Conversation([Message("user", cold_text(1500 * size, "long"))]))


def _seconds(job: Job) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def _peak_bytes(job: Job) -> int:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def tenfold(settings: Settings, rounds: int) -> Iterator[Fact]:
    with Vocabulary(settings.model_file) as vocabulary:
        jobs = {
            "stream length (5,000 chunks), repaired and accumulated": _long_stream,
            "argument length (5,000 chunks), repaired and accumulated": _long_arguments,
            "event size (1 MB), repaired and accumulated": _large_event,
            "argument length (2,000 tokens), parsed from a model's output": _generated_arguments,
            "prompt length (1,500 tokens), rendered and tokenized": partial(
                _long_prompt, Prompter(vocabulary, ChatSettings(), settings.context)
            ),
        }
        for title, make in jobs.items():
            usual, large = make(1), make(10)
            usual()
            slower = median(_seconds(large) / _seconds(usual) for _ in range(rounds))
            larger = _peak_bytes(large) / _peak_bytes(usual)
            yield Fact(f"Ten times the {title}", f"{slower:.1f}x the time, {larger:.1f}x the memory")


def _memory_over(server: Server, request: dict[str, Any], title: str) -> Fact:
    async def ask(client: Client, times: int) -> None:
        for _ in range(times):
            if not (await client.stream(request)).answer.finish_reason:
                raise BenchError("an answer did not finish")

    readings = []
    for total in (1000, 9000):
        drive(server, lambda client, each=total // 8: asyncio.gather(*(ask(client, each) for _ in range(8))))
        readings.append(server.megabytes())
    return Fact(f"{title} memory after 1,000 and 10,000 requests", "{:.0f} MB, {:.0f} MB".format(*readings))


def many_requests(settings: Settings) -> Iterator[Fact]:
    with source() as upstream, proxied(upstream) as proxy:
        yield _memory_over(proxy, paced(3, 100_000), "Proxy")
    with running(OURS, settings) as server:
        yield _memory_over(server, asking("Hello!", 1), "Server and engine")
