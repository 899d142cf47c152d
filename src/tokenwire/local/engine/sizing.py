"""Choosing a context length and a number of slots that fit in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenwire.core.errors import SetupError
from tokenwire.local.batch import MAX_BATCH_TOKENS, cache_cells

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


@dataclass(frozen=True)
class CacheCost:
    """The bytes that a slot takes."""

    per_token: int
    """In the layers that see the whole context."""
    per_slot: int = 0
    """A recurrent state."""
    per_window_token: int = 0
    """In the layers that see a sliding window."""
    window: int = 0
    checkpoints: int = 0
    """How many a slot keeps. They are in RAM, wherever the layers are."""
    draft_model: int = 0
    """A slot of the draft model, which is the same at any context."""

    def state(self, context: int) -> int:
        # llama.cpp keeps a window and one batch.
        in_window = cache_cells(min(context, self.window + MAX_BATCH_TOKENS))
        by_token = cache_cells(context) * self.per_token + in_window * self.per_window_token
        return self.per_slot + by_token + self.draft_model

    def checkpoint(self, context: int) -> int:
        return self.per_slot + min(context, self.window) * self.per_window_token

    def of(self, context: int, slots: int) -> int:
        return slots * (self.state(context) + self.checkpoints * self.checkpoint(context))


@dataclass(frozen=True)
class Space:
    """What a model's weights leave of one kind of memory, and which parts of its cache go there."""

    left: int
    default_share: float
    """What a server's models take of it together, unless the user asks for more."""
    state_share: float = 1
    on_gpu: bool = False

    def taken(self, cost: CacheCost, context: int, slots: int) -> int:
        checkpoints = 0 if self.on_gpu else cost.checkpoints * cost.checkpoint(context)
        return slots * (int(cost.state(context) * self.state_share) + checkpoints)


def in_words(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def shapes_to_try(
    cost: CacheCost,
    spaces: Sequence[Space],
    *,
    trained_context: int,
    context: int | None,
    slots: int | None,
    models: int = 1,
) -> list[tuple[int, int]]:
    """Pairs of context and slots that keep what the user fixed and fit in every space, best first."""
    shapes = list(dict.fromkeys((context or min(c, trained_context), slots or s) for c, s in _SHAPES))
    for space in spaces:
        if (least := space.taken(cost, *shapes[-1])) > space.left:
            raise SetupError(
                f"Not enough memory: {shapes[-1][1]} x {shapes[-1][0]} tokens of context need {in_words(least)}, "
                f"and {in_words(max(space.left, 0))} is left beside the model{' on the GPU' if space.on_gpu else ''}. "
                f"Lower --context{', --gpu-layers' if space.on_gpu else ''} or --parallel, or use a smaller model."
            )
    return [
        shape
        for shape in shapes
        if all(space.taken(cost, *shape) <= space.left * space.default_share / models for space in spaces)
    ] or shapes[-1:]
