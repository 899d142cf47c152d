"""Interleaved rounds. A machine's speed drifts, so only figures taken back to back are compared."""

import sys
import time
from dataclasses import dataclass

from bench.errors import BenchError
from bench.servers import Server
from bench.workloads import Workload

# Lets the previous server's compute threads stop spinning.
SETTLE_S = 0.3


@dataclass(frozen=True)
class Comparison:
    """One figure per round for each server."""

    workload: Workload
    ours: list[float]
    peer: list[float]

    @property
    def ratios(self) -> list[float]:
        return [ours / peer for ours, peer in zip(self.ours, self.peer, strict=True)]


def compare(workload: Workload, ours: Server, peer: Server, rounds: int) -> Comparison:
    order = [ours, peer]
    figures: dict[Server, list[float]] = {server: [] for server in order}
    for server in order:
        _measure(workload, server, "warm-up")
    for number in range(1, rounds + 1):
        for server in order:
            figures[server].append(_measure(workload, server, f"round {number}"))
        order.reverse()
    return Comparison(workload, figures[ours], figures[peer])


def _measure(workload: Workload, server: Server, stage: str) -> float:
    label = f"{workload.key}, {stage}, {server.name}"
    time.sleep(SETTLE_S)
    try:
        figure = workload.measure(server)
    except BenchError as error:
        raise BenchError(f"{label}: {error}") from error
    print(f"{label}: {figure:.1f} {workload.unit}", file=sys.stderr)
    return figure
