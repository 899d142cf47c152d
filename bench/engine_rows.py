"""The engine beside llama-server, Ollama and a bare loop."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from bench import peers, workloads
from bench.bare import BARE, bare_loop
from bench.processes import Server
from bench.rounds import Comparison, Metric, Trial, compare
from bench.servers import OURS, PEER, Settings, running

ONE_SLOT = f"{PEER}, 1 slot"


class Row(NamedTuple):
    measure: Callable[[Server, int], Sequence[float]]
    metrics: Sequence[Metric]
    others: Sequence[str] = (peers.OLLAMA,)
    cold: bool = False


def _streams(streams: int, temperature: float) -> Callable[[Server, int], Sequence[float]]:
    return partial(workloads.tokens_per_second, streams=streams, temperature=temperature)


_SOLO = {PEER: 0.97, BARE: 0.93}
ROWS = {
    "greedy": Row(_streams(1, 0), [Metric("One stream, greedy", "tok/s", _SOLO)], (peers.OLLAMA, BARE)),
    "sampled": Row(_streams(1, 1), [Metric("One stream, temperature 1", "tok/s", _SOLO)], (peers.OLLAMA, BARE)),
    "eight": Row(_streams(8, 0), [Metric("Eight streams", "tok/s", {PEER: 1.1})]),
    "json": Row(workloads.json_object, [Metric("An 8-key JSON object", "ms", {PEER: 3})]),
    "cold": Row(workloads.cold_prompt, [Metric("First token, cold 1,500-token prompt", "s", {PEER: 1})], cold=True),
    "shared": Row(
        workloads.shared_prompt,
        [Metric("Eight requests on one cold 1,600-token prompt", "s", {PEER: 4, ONE_SLOT: 1})],
        (ONE_SLOT,),
        cold=True,
    ),
    "tools": Row(
        workloads.tool_conversation,
        [
            Metric("Tool conversation: first token", "ms"),
            Metric("Tool conversation: others' p99 gap", "ms"),
            Metric("Tool conversation: prefill per turn", "tokens"),
        ],
        others=(),  # Ollama refuses tools on the starter model.
        cold=True,
    ),
}


def run(keys: Collection[str], settings: Settings, rounds: int, ollama: str | None) -> Iterator[Comparison]:
    rows = [row for key, row in ROWS.items() if key in keys]
    wanted = {name for row in rows for name in (OURS, PEER, *row.others)}
    starters = {
        OURS: partial(running, OURS, settings),
        PEER: partial(running, PEER, settings),
        ONE_SLOT: partial(running, PEER, replace(settings, slots=1)),
    } | ({peers.OLLAMA: partial(peers.ollama, settings, ollama)} if ollama else {})
    with ExitStack() as stack:
        servers = {name: stack.enter_context(start()) for name, start in starters.items() if name in wanted}
        for server in servers.values():
            workloads.json_object(server, 0)  # Loads the weights, for the rows that have no warm-up.
        for row in rows:
            names = (OURS, PEER, *row.others)
            trials: dict[str, Trial] = {name: partial(row.measure, servers[name]) for name in names if name in servers}
            if BARE in names:
                trials[BARE] = stack.enter_context(bare_loop(settings))
            yield from compare(row.metrics, trials, rounds, warm_up=not row.cold)
