"""What the scheduler and the prompt cache ask of a context."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:  # The base install reads this module's limits, and has no numpy.
    from tokenwire.local.images.tokens import EncodedTile

MAX_BATCH_TOKENS = 512
MAX_SLOTS = 64
MAX_DRAFT_TOKENS = 31


def cache_cells(tokens: int) -> int:
    """The room that llama.cpp makes for so many tokens of one sequence."""
    return -(-tokens // 256) * 256


class Feed(NamedTuple):
    """Tokens to append to one slot. The last `outputs` of them produce logits."""

    slot: int
    position: int
    tokens: list[int]
    outputs: int
    drafted: int = 0
    """How many of the last tokens are guesses."""
    lag: int = 0
    """How far the model's own position is behind `position`, which counts cells. In a tile, that is its beginning."""
    embeddings: "EncodedTile | None" = None
    """What the tokens stand for, if they are cells of a tile."""

    @property
    def end(self) -> int:
        return self.position + len(self.tokens)

    @property
    def draft(self) -> list[int]:
        return self.tokens[len(self.tokens) - self.drafted :]

    def with_draft(self, draft: list[int]) -> "Feed":
        return self._replace(tokens=self.tokens + draft, outputs=self.outputs + len(draft), drafted=len(draft))


State = bytes | memoryview
"""A slot's state as llama.cpp saves it. It is never changed."""


class KVCache(Protocol):
    """The model's state behind the slots. Its partial state is the part that cannot be cut at any token."""

    def trim(self, slot: int, keep: int) -> int:
        """Forget all but the first `keep` positions. Returns how many are left: `keep`, or none."""
        ...

    def state_bytes(self, slot: int, *, partial: bool = False) -> int: ...

    def save(self, slot: int, *, partial: bool = False) -> State: ...

    def restore(self, slot: int, state: State, *, partial: bool = False) -> bool:
        """Put a saved state in a slot, and say whether that worked."""
        ...
