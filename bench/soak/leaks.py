"""What each process holds when no request is open, and whether that has grown."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import psutil

from bench.soak.rig import Log
from bench.soak.trial import Trial

# Pools start their threads as work comes, and keep them: asyncio's, libuv's, those for large work and the store's.
_SERVER_POOLS = min(32, (os.cpu_count() or 1) + 4) + 4 + 4 + 3
# A server with a local model also has threads for prompts. The worker's are for grammars.
POOL_THREADS = {"serve": _SERVER_POOLS + 5, "proxy": _SERVER_POOLS, "worker": 2}
# A model has a quick and a slow grammar builder. Each starts when it is first needed, and is reached by two pipes.
MOST_BUILDERS, _PIPES_PER_BUILDER = 2, 2
GAUGES = ("open_requests", "running_requests", "queued_requests")

_LOGGED_OUTCOMES = {
    "exact": {"ok"},
    "error": {"error"},
    "cut": {"ok", "error"},
    "left": {"ok", "error", "disconnected"},
}
_ROUTINE = re.compile(r"\S+ INFO .*|\S+ ERROR (The process of .* ended|Cannot load .*): the process was killed.*")


@dataclass(frozen=True)
class Holdings:
    mebibytes: float
    descriptors: int
    """Without the pipes to its grammar builders."""
    sockets: int
    threads: int
    children: int
    """Without its grammar builders."""
    builders: int

    @classmethod
    def of(cls, process: psutil.Process) -> Self:
        children = process.children(recursive=True)
        builders = sum("tokenwire.local.grammar" in child.cmdline() for child in children)
        return cls(
            mebibytes=process.memory_info().rss / 2**20,
            descriptors=process.num_fds() - _PIPES_PER_BUILDER * builders,
            sockets=len(process.net_connections()),
            threads=process.num_threads(),
            children=len(children) - builders,
            builders=builders,
        )


def growth(name: str, cold: Holdings, warm: Holdings, end: Holdings, tolerance_mib: float) -> Iterator[str]:
    """`cold` is from before the first request."""
    limits = {
        "MiB of memory": (end.mebibytes, warm.mebibytes + tolerance_mib),
        "file descriptors": (end.descriptors, warm.descriptors),
        "sockets": (end.sockets, cold.sockets),
        "threads": (end.threads, cold.threads + POOL_THREADS[name]),
        "child processes": (end.children, cold.children),
        "grammar builders": (end.builders, MOST_BUILDERS if name == "serve" else 0),
    }
    for what, (held, limit) in limits.items():
        if held > limit:
            yield f"{name} holds {held:.4g} {what}, and should hold no more than {limit:.4g}"


def still_counted(name: str, metrics: Mapping[str, int]) -> Iterator[str]:
    return (f"{name} has {gauge} at {metrics[gauge]}" for gauge in GAUGES if metrics.get(gauge))


def log_faults(name: str, log: Log, trials: Sequence[Trial], counted: int) -> Iterator[str]:
    """`trials` are the requests that this server got, and `counted` is its own figure."""
    for trial in trials:
        lines = log.requests.get(trial.id, [])
        if len(lines) != trial.log_lines:
            yield f"{name} has {len(lines)} log lines for {trial.id} ({trial.scenario})"
        elif lines and trial.outcome and lines[0]["outcome"] not in _LOGGED_OUTCOMES[trial.outcome]:
            yield f"{name} logged {lines[0]} for an answer that was {trial.outcome} ({trial.scenario})"
    for stray in log.requests.keys() - {trial.id for trial in trials}:
        yield f"{name} logged a request that nobody sent: {log.requests[stray]}"
    if counted != (logged := sum(map(len, log.requests.values()))):
        yield f"{name} counted {counted} requests, and logged {logged}"
    if unexpected := [line for line in log.other if not _ROUTINE.fullmatch(line)]:
        yield "\n    ".join([f"{name} logged {len(unexpected)} unexpected lines:", *unexpected[:40]])


def unreached(trials: Sequence[Trial]) -> Iterator[str]:
    missed = {trial.scenario for trial in trials} - {trial.scenario for trial in trials if trial.reached}
    return (f"{scenario}: it never reached its stage" for scenario in sorted(missed))
