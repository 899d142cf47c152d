"""What a step costs on this machine, measured on the steps that are taken anyway."""

from collections import defaultdict, deque
from collections.abc import Hashable
from math import sqrt
from statistics import median_low

_SAMPLES = 15
_ENOUGH_SAMPLES = 3
# After so many steps the older half of all samples goes, so that a width which was unlucky is tried again.
_STEPS_TO_FORGET = 256
# How quickly a change in every width's time is put down to the machine.
_PACE_GAIN = 0.3


class StepCosts:
    """Seconds by the step's width in tokens. Steps that are not comparable go into different tables."""

    def __init__(self) -> None:
        self._samples: dict[Hashable, dict[int, deque[float]]] = defaultdict(dict)
        self._medians: dict[Hashable, dict[int, float]] = defaultdict(dict)
        self._pace = 1.0
        """Samples are kept relative to this, so that a machine which gets busy does not favour unused widths."""
        self._steps = 0

    def of(self, table: Hashable, width: int) -> float:
        """The expected seconds. A width that was seldom tried is underrated, and an empty table gives 0."""
        medians = self._medians[table]
        if len(self._samples[table].get(width, ())) > 1:
            return self._pace * medians[width]
        return self._pace * min((cost * sqrt(width / other) for other, cost in medians.items()), default=0)

    def record(self, table: Hashable, width: int, seconds: float) -> None:
        samples = self._samples[table].setdefault(width, deque(maxlen=_SAMPLES))
        if len(samples) >= _ENOUGH_SAMPLES:
            self._pace *= min(max(seconds / self.of(table, width), 0.5), 2) ** _PACE_GAIN
        samples.append(seconds / self._pace)
        self._medians[table][width] = median_low(samples)
        self._steps += 1
        if self._steps % _STEPS_TO_FORGET == 0:
            self._forget()

    def _forget(self) -> None:
        for table, widths in self._samples.items():
            for width, samples in widths.items():
                widths[width] = kept = deque(list(samples)[len(samples) // 2 :], _SAMPLES)
                self._medians[table][width] = median_low(kept)
