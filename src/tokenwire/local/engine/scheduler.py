"""Which tokens go into the next batch. It knows no model, only slots and their token lists."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from tokenwire.local.batch import MAX_BATCH_TOKENS, Feed, KVCache

# A request waits for another's prefill only when that spares it this many tokens.
_WORTH_WAITING = 32
# Copying a cached token is about this many times cheaper than computing it.
_COPY_ADVANTAGE = 100
# The end of a prompt often changes in the next turn, where the template opens the answer.
_PROMPT_TAIL = 8
_STEPS_BEFORE_PACKING = 4
# Each scored token returns a whole row of logits.
_SCORED_CHUNK = 64


@dataclass(eq=False)
class Sequence:
    id: int
    group: int
    """Sequences of one request share a group, and groups share the slots fairly."""
    tokens: list[int]
    """The prompt, then what was generated. A new list once it has a slot."""
    scores_prompt: bool = False
    reused: int = 0
    prompt_length: int = field(init=False)

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)


@dataclass(eq=False)
class _Slot:
    cached: list[int] = field(default_factory=list)
    prompt_length: int = 0
    sequence: Sequence | None = None
    last_used: int = 0

    @property
    def to_prefill(self) -> int:
        # The prompt's last token is decoded like a generated one. A repeated request then does the very
        # same arithmetic from the cache as the first did, and siblings can copy the slot as it stands.
        return max(0, self.prompt_length - 1 - len(self.cached)) if self.sequence else 0


def common_prefix(first: list[int], second: list[int]) -> int:
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])


class Scheduler:
    def __init__(self, cache: KVCache, slots: int, *, shared_chunk: int, solo_chunk: int) -> None:
        """A step prefills `shared_chunk` tokens beside running streams, and `solo_chunk` without any."""
        self._cache = cache
        self._slots = [_Slot() for _ in range(slots)]
        self._waiting: dict[int, list[Sequence]] = {}
        self._shared_chunk = shared_chunk
        self._solo_chunk = solo_chunk
        self._step = 0
        self._steps_with_gap = 0

    def add(self, sequence: Sequence) -> None:
        self._waiting.setdefault(sequence.group, []).append(sequence)

    def remove(self, sequence: Sequence) -> None:
        """Free the sequence's place. What it cached stays for later prompts."""
        self._stop_waiting(sequence)
        for slot in self._slots:
            if slot.sequence is sequence:
                slot.sequence, slot.last_used = None, self._step

    def reset(self) -> list[Sequence]:
        """Empty every slot, after a failure left their state unknown. Returns who was in them."""
        running = [slot.sequence for slot in self._slots if slot.sequence]
        self._slots = [_Slot() for _ in self._slots]
        for index in range(len(self._slots)):
            self._cache.trim(index, 0)
        return running

    def plan(self) -> list[tuple[Sequence, Feed]]:
        """The next batch, in slot order. The caller must decode it."""
        self._step += 1
        self._admit()
        self._pack()
        counts = self._token_counts()
        batch = []
        for index, slot in enumerate(self._slots):
            if slot.sequence and (count := counts.get(slot)):
                start = len(slot.cached)
                tokens = slot.sequence.tokens[start : start + count]
                slot.cached += tokens
                if len(slot.cached) < slot.prompt_length:
                    outputs = count if slot.sequence.scores_prompt else 0
                else:
                    outputs = int(len(slot.cached) == len(slot.sequence.tokens))
                batch.append((slot.sequence, Feed(index, start, tokens, outputs)))
        return batch

    def _token_counts(self) -> dict[_Slot, int]:
        counts, prefilling = {}, []
        for slot in self._slots:
            if slot.to_prefill:
                prefilling.append(slot)
            elif slot.sequence:
                pending = len(slot.sequence.tokens) - len(slot.cached)
                counts[slot] = min(pending, MAX_BATCH_TOKENS // len(self._slots))
        room = min(self._shared_chunk if counts else self._solo_chunk, MAX_BATCH_TOKENS - sum(counts.values()))
        # Taking turns between shortest and oldest lets a short prompt pass a long one, and starves neither.
        prefilling.sort(key=lambda slot: slot.to_prefill if self._step % 2 else slot.last_used)
        for slot in prefilling:
            scored = slot.sequence and slot.sequence.scores_prompt
            counts[slot] = min(slot.to_prefill, room, _SCORED_CHUNK if scored else room)
            room -= counts[slot]
        return counts

    def _admit(self) -> None:
        if not self._waiting:
            return
        # A sequence that waits for a shared prefix keeps its claim on a slot, so nothing overtakes it for ever.
        for sequence in self._next_in_line():
            wanted = [] if sequence.scores_prompt else sequence.tokens[:-1]
            ready = {slot: self._reusable(slot.cached, wanted) for slot in self._slots}
            if not self._worth_waiting(wanted, max(ready.values())):
                self._place(sequence, ready)
                self._stop_waiting(sequence)

    def _next_in_line(self) -> list[Sequence]:
        """One for each free slot: from the request that would hold the fewest, and then the oldest."""
        held = Counter(slot.sequence.group for slot in self._slots if slot.sequence)
        free = len(self._slots) - held.total()
        ranked = [
            (held[group] + place, sequence)
            for group, line in self._waiting.items()
            for place, sequence in enumerate(line[:free])
        ]
        return [sequence for _, sequence in sorted(ranked, key=lambda pair: pair[0])[:free]]

    def _stop_waiting(self, sequence: Sequence) -> None:
        if sequence in (line := self._waiting.get(sequence.group, [])):
            line.remove(sequence)
            if not line:
                del self._waiting[sequence.group]

    def _reusable(self, cached: list[int], wanted: list[int]) -> int:
        shared = common_prefix(cached, wanted)
        return shared if self._cache.can_trim or shared == len(cached) else 0

    def _worth_waiting(self, wanted: list[int], ready: int) -> bool:
        for slot in self._slots:
            if slot.sequence and slot.to_prefill:
                coming = self._reusable(slot.sequence.tokens[:-1], wanted)
                if coming >= ready + _WORTH_WAITING or ready < coming == len(wanted):
                    return True
        return False

    def _place(self, sequence: Sequence, ready: dict[_Slot, int]) -> None:
        source = max(self._slots, key=lambda slot: (ready[slot], not slot.sequence, -len(slot.cached)))
        shared = ready[source]
        continues = shared >= min(source.prompt_length - _PROMPT_TAIL, sequence.prompt_length - 1)
        if shared and continues and not source.sequence:
            target = source
        else:
            # The source belongs to another conversation, which will want it back.
            target = min((slot for slot in self._slots if not slot.sequence), key=lambda slot: slot.last_used)
        index, keep = self._slots.index(target), ready[target]
        if (shared - keep) * _COPY_ADVANTAGE > len(source.cached):
            self._cache.copy(self._slots.index(source), index)
            keep = shared
        sequence.reused = self._cache.trim(index, keep)
        sequence.tokens = list(sequence.tokens)
        target.cached = sequence.tokens[: sequence.reused]
        target.sequence, target.prompt_length, target.last_used = sequence, sequence.prompt_length, self._step

    def _pack(self) -> None:
        """Close a gap between busy slots: llama.cpp makes one pass over the weights per run of neighbours."""
        busy = [index for index, slot in enumerate(self._slots) if slot.sequence]
        has_gap = bool(busy) and busy[-1] - busy[0] >= len(busy)
        self._steps_with_gap = self._steps_with_gap + 1 if has_gap else 0
        if self._steps_with_gap > _STEPS_BEFORE_PACKING:
            gap = next(index for index in range(busy[0], busy[-1]) if index not in busy)
            self._cache.swap(gap, busy[-1])
            self._slots[gap], self._slots[busy[-1]] = self._slots[busy[-1]], self._slots[gap]
