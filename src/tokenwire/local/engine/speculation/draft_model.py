"""A small model that guesses what the served one will write.

It reads only a sequence's first tokens and its latest. So it is quick to catch up with a long prompt, and its memory
does not grow with the context. Lookup covers what is copied from further back.
"""

from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from tokenwire.local.batch import MAX_DRAFT_TOKENS, Feed, State
from tokenwire.local.engine.cache.entry import as_tokens, common_prefix
from tokenwire.local.engine.sampler import Floats
from tokenwire.local.engine.speculation.costs import StepCosts
from tokenwire.local.llama import Context

DRAFT_CONTEXT = 1024
# Attention leans on a text's first tokens, whatever they are.
_FIRST_TOKENS = 4
_LATEST_TOKENS = 256
CHUNK = 64
_COSTS = "draft model"


@dataclass
class _Slot:
    start: int = _FIRST_TOKENS
    """Where in the sequence it goes on after the first tokens."""
    held: list[int] = field(default_factory=list)
    unread: list[int] = field(default_factory=list)
    checkpoint: tuple[int, State] = 0, b""
    """The length and the state before its last guesses, for a model whose state cannot be cut."""


class DraftModel:
    def __init__(
        self, context: Context, slots: int, shared_tokens: int, needs_checkpoints: bool, costs: StepCosts
    ) -> None:
        """Both models know the ids below `shared_tokens`."""
        self._context = context
        self._slots = [_Slot() for _ in range(slots)]
        self._shared_tokens = shared_tokens
        self._needs_checkpoints = needs_checkpoints
        self._costs = costs

    def seconds(self, tokens: int) -> float:
        """What it takes to read so many tokens at once."""
        return self._costs.of(_COSTS, tokens)

    def follow(self, index: int, tokens: list[int]) -> int:
        """Wind a slot back to where it agrees with a sequence, and return how many tokens it then has to read."""
        slot = self._slots[index]
        wanted = tokens[:_FIRST_TOKENS] + tokens[slot.start : slot.start + DRAFT_CONTEXT]
        keep = common_prefix(as_tokens(slot.held), as_tokens(wanted[:-1]))
        too_long = len(wanted) > min(DRAFT_CONTEXT - MAX_DRAFT_TOKENS, keep + 2 * _LATEST_TOKENS)
        if too_long or slot.start > max(len(tokens) - _LATEST_TOKENS, _FIRST_TOKENS):
            slot.start = max(len(tokens) - _LATEST_TOKENS, _FIRST_TOKENS)
            wanted, keep = tokens[:_FIRST_TOKENS] + tokens[slot.start :], 0
        if keep < len(slot.held):
            if self._needs_checkpoints:
                length, state = slot.checkpoint
                keep = length if 0 < length <= keep and self._context.restore(index, state, partial=True) else 0
            keep = self._context.trim(index, keep)
            slot.checkpoint = slot.checkpoint if keep else (0, b"")
        slot.held, slot.unread = wanted[:keep], wanted[keep:]
        return len(slot.unread)

    def read(self, index: int) -> int:
        """Read the next chunk of a slot that is far behind, and return its length."""
        count = min(CHUNK, len(self._slots[index].unread) - 1)
        self._decode({index: count}, outputs=0)
        return count

    def guess(self, indexes: list[int], *, first: bool) -> list[tuple[int, float]]:
        """Each slot's most likely next token, and its probability. The next call goes on from that token."""
        guesses = []
        decoded = self._decode({index: len(self._slots[index].unread) for index in indexes}, outputs=1)
        for index, rows in zip(indexes, decoded, strict=True):
            slot, logits = self._slots[index], rows[0, : self._shared_tokens]
            if first and self._needs_checkpoints:
                slot.checkpoint = len(slot.held), self._context.save(index, partial=True)
            token = int(logits.argmax())
            slot.unread = [token]
            total = float(np.exp(logits - logits[token]).sum())
            guesses.append((token, 1 / total if total >= 1 else 0.0))  # Broken logits give no number.
        return guesses

    def clear(self) -> None:
        """Empty every slot, after a failure left their state unknown."""
        for index in range(len(self._slots)):
            self._context.trim(index, 0)
            self._slots[index] = _Slot()

    def _decode(self, counts: dict[int, int], outputs: int) -> list[Floats]:
        feeds = []
        for index, count in counts.items():
            slot = self._slots[index]
            tokens, slot.unread = slot.unread[:count], slot.unread[count:]
            known = [token if 0 <= token < self._shared_tokens else 0 for token in tokens]
            feeds.append(Feed(index, len(slot.held), known, outputs))
            slot.held += tokens
        started = perf_counter()
        decoded = self._context.decode(feeds)
        self._costs.record(_COSTS, sum(counts.values()), perf_counter() - started)
        return decoded
