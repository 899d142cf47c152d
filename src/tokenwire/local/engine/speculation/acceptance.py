"""How often guesses turn out right."""

from typing import Literal, NamedTuple

# A rate that nothing was recorded for counts as much as this many guesses.
_PRIOR_WEIGHT = 6


class Evidence(NamedTuple):
    """What speaks for a guess. Guesses with the same evidence share a rate."""

    source: Literal["lookup", "prediction", "model", "model and lookup"]
    prior: float


class Acceptance:
    """Rates of acceptance over about the last `memory` guesses of each kind, starting from those of a `parent`."""

    def __init__(self, memory: int, parent: "Acceptance | None" = None) -> None:
        self._kept = 1 - 1 / memory
        self._parent = parent
        self._counts: dict[Evidence, tuple[float, float]] = {}

    def of(self, evidence: Evidence) -> float:
        hits, guesses = self._counts.get(evidence, (0, 0))
        prior = self._parent.of(evidence) if self._parent else evidence.prior
        return (hits + prior * _PRIOR_WEIGHT) / (guesses + _PRIOR_WEIGHT)

    def record(self, evidence: Evidence, accepted: bool) -> None:
        hits, guesses = self._counts.get(evidence, (0, 0))
        self._counts[evidence] = hits * self._kept + accepted, guesses * self._kept + 1
        if self._parent:
            self._parent.record(evidence, accepted)

    def fade(self) -> None:
        """Let the rates drift back to their priors."""
        for evidence, (hits, guesses) in self._counts.items():
            self._counts[evidence] = hits * self._kept, guesses * self._kept
