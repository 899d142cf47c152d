"""The engine beside llama-server, Ollama and a bare loop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

from bench import peers, workloads
from bench.bare import BARE, bare_loop
from bench.peers import OLLAMA
from bench.processes import Server
from bench.rounds import Comparison, Metric, Trial, compare
from bench.servers import OURS, PEER, Settings
from bench.sides import COMPILED, DRAFT, NGRAM, NO_SPECULATION, ONE_SLOT, SIDES, TUNED, WITH_DRAFT


class Row(NamedTuple):
    measure: Callable[[Server, int], Sequence[float]]
    metrics: Sequence[Metric]
    slots: int = 8
    cold: bool = False
    """It takes no round to warm up."""


def _streams(streams: int, temperature: float, tokens: int) -> Callable[[Server, int], Sequence[float]]:
    return partial(workloads.tokens_per_second, streams=streams, temperature=temperature, tokens=tokens)


_REWRITING, _WRITING = {PEER: 1.6, NGRAM: None}, {PEER: 0.97, NGRAM: None}
LARGE_MODEL_ROWS = {
    "writing": Row(
        workloads.writing,
        [
            Metric("Editing a file", "tok/s", _REWRITING),
            Metric("Proofreading a text", "tok/s", _REWRITING),
            Metric("Prose", "tok/s", _WRITING),
            Metric("New code", "tok/s", _WRITING),
            Metric("All four with `--draft`, geometric mean", "tok/s", {PEER: 1.4, DRAFT: 1}, WITH_DRAFT),
        ],
        slots=1,
        cold=True,
    ),
    "eight": Row(
        _streams(8, 0, 64), [Metric("Eight streams", "tok/s", {PEER: 1.05, TUNED: None, NO_SPECULATION: 1})], cold=True
    ),
    "json": Row(workloads.json_object, [Metric("An 8-key JSON object", "ms", {PEER: 2.5, DRAFT: None})], slots=1),
    "agents": Row(
        workloads.agents_in_turn,
        [Metric("Twelve agents in turn over four slots, first token", "ms", {PEER: 1, TUNED: None})],
        slots=4,
    ),
    "compiled": Row(
        workloads.cold_prompt,
        [Metric("First token, cold 500-token prompt, compiled engine", "s", {OURS: None, PEER: None}, COMPILED)],
        slots=1,
        cold=True,
    ),
}
# On a small model, a server's own overhead shows.
_SOLO = {PEER: 0.97, OLLAMA: None, BARE: 0.93}
SMALL_MODEL_ROWS = {
    "greedy": Row(_streams(1, 0, 128), [Metric("135M: one stream, no speculation", "tok/s", _SOLO, NO_SPECULATION)]),
    "sampled": Row(_streams(1, 1, 128), [Metric("135M: one stream, temperature 1", "tok/s", _SOLO)]),
    "shared": Row(
        workloads.shared_prompt,
        [Metric("135M: eight requests on one cold 1,600-token prompt", "s", {PEER: 4, ONE_SLOT: 1})],
        cold=True,
    ),
    "tools": Row(
        workloads.tool_conversation,
        [
            Metric("135M: tool conversation, first token", "ms", {PEER: None}),
            Metric("135M: tool conversation, others' p99 gap", "ms", {PEER: None}),
            Metric("135M: tool conversation, prefill per turn", "tokens", {PEER: None}),
        ],
        cold=True,
    ),
}


def run(row: Row, settings: Settings, numbers: range, ollama: str | None) -> Iterator[Comparison]:
    """Measure a row on servers of its own, so that no other row's prompts are in their caches."""
    names = list(dict.fromkeys(name for metric in row.metrics for name in (metric.ours, *metric.peers)))
    if COMPILED in names and not find_spec("llama_cpp"):
        return
    settings = replace(settings, slots=row.slots)
    starts = SIDES | ({OLLAMA: partial(peers.ollama, program=ollama)} if ollama else {})
    with ExitStack() as stack:
        trials: dict[str, Trial] = {BARE: stack.enter_context(bare_loop(settings))} if BARE in names else {}
        for name in filter(starts.__contains__, names):
            server = stack.enter_context(starts[name](settings))
            workloads.page_in(server)
            trials[name] = partial(row.measure, server)
        yield from compare(row.metrics, trials, numbers, warm_up=not row.cold)
