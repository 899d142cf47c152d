"""Choosing a context length and a number of slots that fit in memory."""

from dataclasses import dataclass

from tokenwire.core.errors import SetupError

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
# Defaults leave the rest of the free memory to everything else on the machine.
_DEFAULT_SHARE = 0.5


@dataclass(frozen=True)
class CacheCost:
    per_token: int
    per_slot: int

    def of(self, context: int, slots: int) -> int:
        return slots * (self.per_slot + context * self.per_token)


def gibibytes(size: int) -> str:
    return f"{size / 2**30:.1f} GiB"


def shapes_to_try(
    cost: CacheCost, *, room: int, trained_context: int, context: int | None, slots: int | None
) -> list[tuple[int, int]]:
    """Pairs of context and slots that keep what the user fixed and fit in `room` bytes, best first."""
    shapes = list(dict.fromkeys((context or min(c, trained_context), slots or s) for c, s in _SHAPES))
    if (least := cost.of(*shapes[-1])) > room:
        raise SetupError(
            f"Not enough memory: {shapes[-1][1]} x {shapes[-1][0]} tokens of context need {gibibytes(least)}, "
            f"and {gibibytes(max(room, 0))} is free beside the model. Lower --context or --parallel, "
            "or use a smaller model."
        )
    return [shape for shape in shapes if cost.of(*shape) <= room * _DEFAULT_SHARE] or shapes[-1:]
