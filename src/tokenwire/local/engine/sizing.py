"""Choosing a context length and a number of slots that fit in memory."""

from dataclasses import dataclass

from tokenwire.core.errors import OutOfMemory, SetupError
from tokenwire.local.engine.messages import Neighbours

# From most to least wanted. Slots go before context does: a queue is slow, but a short context is an error.
_SHAPES = [
    (32768, 8),
    (32768, 4),
    (16384, 4),
    (16384, 2),
    (8192, 2),
    (8192, 1),
    (4096, 1),
    (2048, 1),
    (512, 1),
]
# A server's models share this much by default, and leave the rest to everything else on the machine.
_DEFAULT_SHARE = 0.5


@dataclass(frozen=True)
class CacheCost:
    per_token: int
    per_slot: int

    def of(self, context: int, slots: int) -> int:
        return slots * (self.per_slot + context * self.per_token)


def in_words(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


class Room:
    """The memory that a model may take: now, and at most, once its neighbours are unloaded."""

    def __init__(self, free: int, neighbours: Neighbours) -> None:
        self.most = free + neighbours.held
        self._limit = "is free"
        if neighbours.budget is not None and neighbours.budget < self.most:
            self.most, self._limit = neighbours.budget, "is the memory budget"
        self._now = self.most - neighbours.held

    def claim(self, name: str, size: int) -> None:
        message = f"Not enough memory: {name} needs {in_words(size)}, and {in_words(self.most)} {self._limit}."
        if size > self.most:
            raise SetupError(message)
        if size > self._now:
            raise OutOfMemory(message, size - self._now)


def shapes_to_try(
    cost: CacheCost, *, room: int, trained_context: int, context: int | None, slots: int | None, models: int = 1
) -> list[tuple[int, int]]:
    """Pairs of context and slots that keep what the user fixed and fit in `room` bytes, best first."""
    shapes = list(dict.fromkeys((context or min(c, trained_context), slots or s) for c, s in _SHAPES))
    if (least := cost.of(*shapes[-1])) > room:
        raise SetupError(
            f"Not enough memory: {shapes[-1][1]} x {shapes[-1][0]} tokens of context need {in_words(least)}, "
            f"and {in_words(max(room, 0))} is left beside the model. Lower --context or --parallel, "
            "or use a smaller model."
        )
    return [shape for shape in shapes if cost.of(*shape) <= room * _DEFAULT_SHARE / models] or shapes[-1:]
