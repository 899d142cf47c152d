"""What the scheduler asks of a context."""

from typing import NamedTuple, Protocol

MAX_BATCH_TOKENS = 512
MAX_SLOTS = 64


class Feed(NamedTuple):
    """Tokens to append to one slot. The last `outputs` of them produce logits."""

    slot: int
    position: int
    tokens: list[int]
    outputs: int


class KVCache(Protocol):
    """The attention state behind the slots."""

    can_trim: bool

    def trim(self, slot: int, keep: int) -> int: ...

    def copy(self, source: int, target: int) -> None: ...

    def swap(self, first: int, second: int) -> None: ...
