"""Weighing the widths that a step could have. This is arithmetic alone."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from tokenwire.local.engine.speculation.drafter import expected_tokens

# Tokens for each sequence. Every width has to be measured, so they thin out.
WIDTHS = (2, 3, 4, 5, 6, 8, 12, 16, 24, 32)


class Option(NamedTuple):
    width: int
    """Tokens for each sequence, or 0 for a step without drafts."""
    tokens: float
    """What a sequence can expect. It is the geometric mean, so that one's gain is not paid for by the others."""
    seconds: float

    @property
    def rate(self) -> float:
        return self.tokens / self.seconds

    def gain(self, rate: float) -> float:
        """The seconds that it saves against writing at `rate`."""
        return self.tokens / rate - self.seconds


class StepOptions:
    """The widths for one step. All its sequences get the same, because llama.cpp then makes one pass for them all."""

    def __init__(self, pending: list[int], widest: int, cost: Callable[[int], float], *, recurrent: bool) -> None:
        """Each sequence has `pending` tokens to feed anyway. `cost` gives the seconds for a batch of so many."""
        self._pending = pending
        self._cost = cost
        self._recurrent = recurrent
        self._plain = cost(len(pending))
        # Tokens that are already written, such as those that a grammar forces, cost the same with any draft.
        sunk = cost(sum(pending)) - self._plain
        widths = [width for width in WIDTHS if max(pending) <= width <= widest and width > min(pending)]
        self._seconds = {width: max(cost(width * len(pending)) - sunk, self._plain) for width in widths}

    def __bool__(self) -> bool:
        return bool(self._plain and self._seconds)

    def weigh(self, chances: Sequence[Sequence[float]], made: int = 0, guess_seconds: float = 0) -> list[Option]:
        """The options, given each draft's chances. Each guess beyond those that are `made` takes `guess_seconds`."""
        expected = [expected_tokens(each) for each in chances]
        options = [Option(0, 1, self._plain)]
        for width, seconds in self._seconds.items():
            counts = [min(width - pending, len(each)) for pending, each in zip(self._pending, chances, strict=True)]
            tokens = prod(each[count] for each, count in zip(expected, counts, strict=True)) ** (1 / len(counts))
            seconds += guess_seconds * max(max(counts) - made, 0)
            if self._recurrent:
                seconds += self._redo_seconds(chances[0][: counts[0]], padded=counts[0] < width - self._pending[0])
            if tokens > 1:
                options.append(Option(width, tokens, seconds))
        return options

    def _redo_seconds(self, chances: Sequence[float], *, padded: bool) -> float:
        """A recurrent state goes back to before the step at any rejection, and reads the accepted tokens again."""
        seconds, reached = 0.0, 1.0
        for accepted, chance in enumerate([*chances, 0] if padded else chances):
            seconds += reached * (1 - chance) * max(self._cost(self._pending[0] + accepted + 1) - self._plain, 0)
            reached *= chance
        return seconds
