"""Choosing a token from logits. Nothing here sorts the vocabulary."""

import math

import numpy as np
from numpy.typing import NDArray

from tokenwire.core.request import Sampling
from tokenwire.local.engine.messages import CallGate, Score

Floats = NDArray[np.float32]

_LOWEST_LOGPROB = -9999.0  # What OpenAI sends for an impossible token. JSON has no infinity.
_GREEDY_BELOW = 1e-5
_BLOCK = 256
# The most that all unlikely tokens weigh together, where the best weighs 1. More trades weighing for retries.
_TAIL_BOUND = 2.0


def is_greedy(sampling: Sampling) -> bool:
    return sampling.temperature < _GREEDY_BELOW or sampling.top_k == 1


def _largest(values: Floats, count: int) -> NDArray[np.intp]:
    """Indexes of the `count` largest values, largest first."""
    # The count-th largest of the blocks' maxima is a floor that leaves few values to order.
    maxima = np.maximum.reduceat(values, np.arange(0, len(values), _BLOCK))
    floor_from = maxima if count <= len(maxima) else values
    candidates = np.flatnonzero(values >= np.partition(floor_from, -count)[-count])
    return candidates[np.argsort(-values[candidates], kind="stable")[:count]]


def score(logits: Floats, token: int, alternatives: int) -> Score:
    """Logprobs under the model's own distribution, before any sampling parameter."""
    peak = logits.max()
    normalizer = float(peak + np.log(np.exp(logits - peak).sum()))

    def logprob(candidate: int) -> float:
        return max(_LOWEST_LOGPROB, float(logits[candidate]) - normalizer)

    best = _largest(logits, alternatives).tolist() if alternatives else []
    return Score(logprob(token), [(candidate, logprob(candidate)) for candidate in best])


def _nucleus(weights: Floats, top_p: float) -> NDArray[np.intp]:
    """The fewest tokens whose share of the weight reaches `top_p`. The heaviest weight is 1."""
    wanted = top_p * float(weights.sum())
    for floor in (1e-2, 1e-3, 1e-4, 1e-5, 1e-7, 0.0):
        candidates = np.flatnonzero(weights > floor)
        if weights[candidates].sum() >= wanted:
            break
    candidates = candidates[np.argsort(-weights[candidates])]
    return candidates[: np.searchsorted(np.cumsum(weights[candidates], dtype=np.float64), wanted) + 1]


def _gated(logits: Floats, gate: CallGate) -> Floats:
    """The logits of a first token, with only the call left, or only the starts of a text."""
    kept = logits.copy()
    kept[[gate.call, *gate.unmarked]] = -np.inf
    if logits[gate.call] >= max(kept.max() + gate.margin, kept[gate.refusal] + gate.refusal_margin):
        kept[:] = -np.inf
        kept[gate.call] = 0
    return kept


class Sampler:
    def __init__(
        self,
        sampling: Sampling,
        choice: int,
        prompt: list[int],
        banned: list[int],
        size: int,
        gate: CallGate | None = None,
        draws: int = 0,
    ) -> None:
        """With the `draws` of an earlier sampler, a seeded one goes on where that stopped."""
        self.draws = draws
        self._gate = gate
        self._sampling = sampling
        bits = np.random.PCG64(None if sampling.seed is None else [sampling.seed, choice]).advance(draws)
        self._random = np.random.Generator(bits)
        self._generated: set[int] = set()
        # Bias, bans and the additive penalties all live in one vector.
        self._offsets: Floats | None = None
        if banned or sampling.logit_bias or sampling.presence_penalty or sampling.frequency_penalty:
            self._offsets = np.zeros(size, np.float32)
            self._offsets[list(sampling.logit_bias)] = list(sampling.logit_bias.values())
            self._offsets[banned] = -np.inf
        self._seen: NDArray[np.bool_] | None = None
        if sampling.repetition_penalty != 1:
            self._seen = np.zeros(size, np.bool_)
            self._seen[[token for token in prompt if token >= 0]] = True  # The others are an image's cells.

    def accept(self, token: int) -> None:
        self._gate = None
        if self._seen is not None:
            self._seen[token] = True
        if self._offsets is not None:
            presence = 0.0 if token in self._generated else self._sampling.presence_penalty
            self._offsets[token] -= self._sampling.frequency_penalty + presence
            self._generated.add(token)

    def sample(self, logits: Floats) -> int:
        """Leaves `logits` as they are."""
        sampling = self._sampling
        logits = self._penalized(logits)
        if self._gate:
            logits = _gated(logits, self._gate)
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise ArithmeticError("the model produced no usable logits")
        if is_greedy(sampling):
            return best
        tokens = _largest(logits, sampling.top_k) if 0 < sampling.top_k < len(logits) else None
        if tokens is None and sampling.top_p >= 1 and not sampling.min_p:
            return self._draw_from_all(logits, float(logits[best]))
        weights = (logits if tokens is None else logits[tokens]) - logits[best]
        if sampling.temperature != 1:
            weights /= sampling.temperature
        # Weights too small to matter would be denormal numbers, which are very slow.
        np.putmask(weights, weights < -60, -np.inf)
        np.exp(weights, out=weights)
        if sampling.top_p < 1:
            kept = _nucleus(weights, sampling.top_p)
            tokens, weights = kept if tokens is None else tokens[kept], weights[kept]
        if sampling.min_p:
            weights *= weights >= sampling.min_p
        drawn = self._draw(weights)
        return drawn if tokens is None else int(tokens[drawn])

    def _penalized(self, logits: Floats) -> Floats:
        if self._seen is not None:
            logits, seen, penalty = (
                logits.copy(),
                np.flatnonzero(self._seen),
                self._sampling.repetition_penalty,
            )
            logits[seen] *= np.where(logits[seen] > 0, 1 / penalty, penalty)
        return logits if self._offsets is None else logits + self._offsets

    def _draw_from_all(self, logits: Floats, peak: float) -> int:
        """An exact draw that weighs only the likely tokens. The rest share one bound, and are drawn by rejection."""
        temperature, size = self._sampling.temperature, len(logits)
        floor = peak + temperature * math.log(_TAIL_BOUND / size)
        likely = logits >= floor
        head = likely.nonzero()[0]
        totals = np.exp((logits[head] - peak) / temperature).cumsum(dtype=np.float64)
        while (point := (1 - self._uniform()) * (totals[-1] + _TAIL_BOUND)) > totals[-1]:
            token = int(self._uniform() * size)
            if not likely[token] and self._uniform() < math.exp((float(logits[token]) - floor) / temperature):
                return token
        return int(head[totals.searchsorted(point)])

    def _draw(self, weights: Floats) -> int:
        # A block, then a token in it: two short running sums in place of one over the vocabulary.
        start = self._pick(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))) * _BLOCK
        return start + self._pick(weights[start : start + _BLOCK])

    def _pick(self, weights: Floats) -> int:
        totals = weights.cumsum(dtype=np.float64)
        return int(totals.searchsorted((1 - self._uniform()) * totals[-1]))

    def _uniform(self) -> float:
        self.draws += 1
        return self._random.random()
