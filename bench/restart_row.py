"""The first token after a restart, on a long prompt that the server had read before."""

import json
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from time import perf_counter

from bench import prompts
from bench.client import Client, drive, stream_together
from bench.errors import BenchError
from bench.processes import Server
from bench.rounds import Comparison, Metric, compare
from bench.servers import OURS, PEER, Settings, running
from bench.sides import tuned
from bench.workloads import asking

BY_HAND = f"{PEER}, slot saved and restored by the client"


def _first_token(server: Server, number: int) -> float:
    question = f"{prompts.cold_text(1960, 'restart')}\n{prompts.prose(number)}"
    _, (stream,) = stream_together(server, [asking(question, 2)])
    if stream.answer.prompt_tokens < 1990:
        raise BenchError(f"the prompt was cut: {stream.answer}")
    return stream.first_token_seconds


def _slot_action(server: Server, action: str) -> float:
    async def post(client: Client) -> float:
        url, started = f"{server.url.removesuffix('/v1')}/slots/0?action={action}", perf_counter()
        async with client.session.post(url, json={"filename": "slot"}) as response:
            if response.status != 200:
                raise BenchError(f"HTTP {response.status}: {await response.text()}")
        return perf_counter() - started

    return drive(server, post)


def _after_start(start: Callable[[], AbstractContextManager[Server]], number: int, *, restore: bool) -> list[float]:
    with start() as server:
        return [(_slot_action(server, "restore") if restore else 0) + _first_token(server, number)]


def run(settings: Settings, numbers: range) -> list[Comparison]:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as slots:
        starts = {
            OURS: partial(running, OURS, settings, "--cache-disk=4GiB", TOKENWIRE_HOME=home),
            PEER: partial(running, PEER, settings),
            BY_HAND: partial(tuned, settings, f"--set=slot_save_path={json.dumps(f'{slots}/')}"),
        }
        for name in (OURS, BY_HAND):
            with starts[name]() as server:
                _first_token(server, numbers.start - 1)
                if name == BY_HAND:
                    _slot_action(server, "save")
        trials = {name: partial(_after_start, start, restore=name == BY_HAND) for name, start in starts.items()}
        metric = Metric(
            "First token after a restart, 2,000-token prompt, `--cache-disk`", "s", {PEER: 10, BY_HAND: None}
        )
        return compare([metric], trials, numbers, warm_up=False)
