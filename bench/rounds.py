"""Interleaved rounds. A machine's speed drifts, so only figures taken back to back are compared."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bench.errors import BenchError
from bench.servers import OURS

# Lets the previous server's compute threads stop spinning.
SETTLE_S = 0.3

Trial = Callable[[int], Sequence[float]]
"""Given the round's number, one figure for each metric."""


@dataclass(frozen=True)
class Metric:
    title: str
    unit: str
    peers: Mapping[str, float | None]
    """Each with the ratio to reach, if there is one."""
    ours: str = OURS


@dataclass(frozen=True)
class Comparison:
    """One figure per round for each side."""

    metric: Metric
    peer: str
    ours: list[float]
    theirs: list[float]

    @property
    def ratios(self) -> list[float]:
        """Above 1, tokenwire is ahead."""
        is_rate = self.metric.unit.endswith("/s")
        return [a / b if is_rate else b / a for a, b in zip(self.ours, self.theirs, strict=True)]


class Fact(NamedTuple):
    """A figure that has no peer."""

    title: str
    result: str


def compare(
    metrics: Sequence[Metric], trials: Mapping[str, Trial], numbers: range, *, warm_up: bool = True
) -> list[Comparison]:
    """Take a round for each of `numbers`, which choose the prompts. The round that warms up has the one before."""
    order = list(trials)
    figures: dict[str, list[Sequence[float]]] = {name: [] for name in order}
    for number in range(numbers.start - warm_up, numbers.stop):
        for name in order:
            label = f"{metrics[0].title}, round {number}, {name}"
            time.sleep(SETTLE_S)
            try:
                taken = trials[name](number)
            except BenchError as error:
                raise BenchError(f"{label}: {error}") from error
            print(f"{label}: {', '.join(f'{figure:.4g}' for figure in taken)}", file=sys.stderr)
            figures[name] += [taken] * (number in numbers)
        order.reverse()
    return [
        Comparison(metric, peer, *([taken[column] for taken in figures[name]] for name in (metric.ours, peer)))
        for column, metric in enumerate(metrics)
        for peer in metric.peers
        if peer in trials
    ]
