"""One cached conversation, and how much of a new prompt it can stand for."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tokenwire.local.batch import State
from tokenwire.local.images.tokens import cut_point

Tokens = NDArray[np.int32]


def as_tokens(tokens: list[int]) -> Tokens:
    return np.array(tokens, np.int32)


def common_prefix(first: Tokens, second: Tokens) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length


@dataclass(eq=False)
class Entry:
    tokens: Tokens = field(default_factory=lambda: as_tokens([]))
    history_length: int = 0
    """How many tokens its next turn will repeat. The opening of the answer, and the answer, may come back changed."""
    checkpoints: dict[int, State] | None = None
    """The states that it can go back to, by their length. None means that it can be cut anywhere."""
    state: State = b""
    """The whole state, where the entry has left its slot."""
    offered: int = 0
    """Its length when it was last offered to the disk. Answers to one prompt replace each other there."""

    @property
    def size(self) -> int:
        return len(self.state) + sum(map(len, (self.checkpoints or {}).values())) + self.tokens.nbytes

    def reusable(self, prompt: Tokens) -> int:
        """How many of the prompt's tokens need not be computed again."""
        shared = cut_point(prompt, common_prefix(self.tokens, prompt))
        if self.checkpoints is None or shared == len(self.tokens):
            return shared
        return max((length for length in self.checkpoints if length <= shared), default=0)

    def is_continued_by(self, prompt: Tokens) -> bool:
        """Whether the prompt is this conversation's next turn, or a repeat, so that the entry has served its time."""
        return common_prefix(self.tokens, prompt) >= min(self.history_length, len(self.tokens))
