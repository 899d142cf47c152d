"""Giving each prompt a slot that already holds as much of it as possible.

The longest usable prefix may be in a slot, in RAM or on disk. It is brought into a free slot, whose own conversation
is first saved if it may be wanted again. The scheduler then tells the cache of each token that has been decoded.
"""

from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from tokenwire.local.batch import KVCache, State
from tokenwire.local.engine.cache import checkpoints
from tokenwire.local.engine.cache.disk import DiskCache
from tokenwire.local.engine.cache.entry import Entry, Tokens, as_tokens, common_prefix
from tokenwire.local.engine.cache.ram import RamCache
from tokenwire.local.engine.messages import Boundaries
from tokenwire.local.images.tokens import cut_point, position_lag

# Copying a cached token is at least about this many times cheaper than computing it.
COPY_ADVANTAGE = 100
# Waiting for another's prefill or for the disk must spare this many tokens, and so must saving a conversation.
_WORTH_WAITING = 32
_WORTH_SAVING = 64
# While a server runs, a conversation is written again only once this share of it is new. That spares the disk.
_WORTH_REWRITING = 0.05


class SlotsLost(Exception):
    """The state of a running sequence is gone. The slots must be cleared."""


@dataclass(eq=False)
class _Slot:
    entry: Entry
    prompt: Tokens | None = None
    """What its sequence prefills. A free slot has none."""
    planned: set[int] = field(default_factory=set)
    """The lengths at which a checkpoint is still to be taken."""
    last_used: int = 0
    before_draft: State | None = None
    """A recurrent state from before the step that is being taken."""


class PromptCache:
    def __init__(
        self,
        kv: KVCache,
        slots: int,
        ram: RamCache,
        disk: DiskCache | None = None,
        checkpoints_each: int | None = None,
        *,
        recurrent: bool = False,
    ) -> None:
        """`checkpoints_each` is for a model whose state cannot be cut anywhere, as a `recurrent` one's."""
        self.ram = ram
        self.moved = 0
        """Tokens whose state was copied since the scheduler last reset this."""
        self._kv = kv
        self._disk = disk
        self._checkpoints_each = checkpoints_each
        self._recurrent = recurrent
        self._slots = [_Slot(self._empty()) for _ in range(slots)]
        self._clock = 0

    def __len__(self) -> int:
        return len(self._slots)

    def length(self, slot: int) -> int:
        return len(self._slots[slot].entry.tokens)

    def lag(self, slot: int, length: int | None = None) -> int:
        """How many fewer positions than cells a slot's tokens take, or its first `length`."""
        return position_lag(self._slots[slot].entry.tokens[:length])

    def until_checkpoint(self, slot: int) -> int | None:
        """How many tokens a slot may take before its state must be saved."""
        return min(planned) - self.length(slot) if (planned := self._slots[slot].planned) else None

    def acquire(self, tokens: list[int], boundaries: Boundaries, *, reuse: bool = True) -> int | None:
        """A free slot with a prefix of `tokens` in it, or None while a longer prefix is on its way."""
        prompt = as_tokens(tokens)
        wanted = prompt if reuse else prompt[:0]
        known = [slot.entry for slot in sorted(self._slots, key=lambda slot: slot.prompt is not None)]
        known += self.ram.entries
        # Of equals, the first wins: a free slot, then a busy one, then RAM.
        source = max(known, key=lambda entry: (entry.reusable(wanted), entry.is_continued_by(wanted)))
        ready = source.reusable(wanted)
        if self._is_being_computed(wanted, ready):
            return None
        stored = self._disk and self._disk.best(wanted)
        if self._disk and stored and _is_worth(stored.reusable(wanted) - ready, stored, _WORTH_WAITING):
            if not (loaded := self._disk.load(stored)):
                return None
            source = loaded
        # Where an earlier prompt parted from this one, a later one is likely to as well.
        parting = max(common_prefix(entry.tokens, wanted) for entry in known)
        index = self._free_slot(source, wanted)
        self._fill(index, source, wanted)
        slot = self._slots[index]
        slot.prompt, slot.entry.history_length = prompt, min(boundaries.history_end, len(prompt))
        self._plan_checkpoints(index, boundaries, parting)
        return index

    def extend(self, slot: int, tokens: list[int]) -> None:
        """These tokens have been decoded in the slot."""
        held = self._slots[slot]
        held.entry.tokens, held.before_draft = np.concatenate([held.entry.tokens, as_tokens(tokens)]), None
        if (length := len(held.entry.tokens)) in held.planned and held.entry.checkpoints is not None:
            held.planned.remove(length)
            held.entry.checkpoints[length] = state = self._kv.save(slot, partial=True)
            # A window's cells then lie as they will for a repeat of this prompt, so that the two round alike.
            if not (held.planned or self._kv.restore(slot, state, partial=True)):
                raise SlotsLost("restoring a checkpoint failed")

    def expect_draft(self, slot: int) -> None:
        """Get ready to `rewind` the next step. A sliding window needs nothing: it keeps all that its last batch saw."""
        if self._recurrent:
            self._slots[slot].before_draft = self._kv.save(slot, partial=True)

    def rewind(self, slot: int, tokens: list[int]) -> None:
        """Of the step that was decoded in the slot, keep only these first tokens. A recurrent state keeps none."""
        state = self._slots[slot].before_draft
        self.extend(slot, tokens if state is None else [])
        restored = state is None or self._kv.restore(slot, state, partial=True)
        if not (restored and self._trim(slot, self._slots[slot].entry.tokens)):
            raise SlotsLost("taking back a draft failed")

    def release(self, slot: int) -> None:
        """Free a slot. What it holds stays for later prompts."""
        self._clock += 1
        held = self._slots[slot]
        held.prompt, held.planned, held.last_used = None, set(), self._clock

    def swap(self, first: int, second: int) -> None:
        """Exchange what two slots hold."""
        states = [self._saved(index).state for index in (first, second)]
        self._slots[first], self._slots[second] = self._slots[second], self._slots[first]
        if not (self._kv.restore(first, states[1]) and self._kv.restore(second, states[0])):
            raise SlotsLost("moving a sequence to another slot failed")

    def clear(self) -> None:
        """Empty every slot, after a failure left their state unknown."""
        self._slots = [_Slot(self._empty()) for _ in self._slots]
        for index in range(len(self._slots)):
            self._kv.trim(index, 0)

    def persist(self, *, closing: bool) -> bool:
        """Write the conversations that the disk lacks, and say whether some are left. It blocks only when closing."""
        if not (disk := self._disk):
            return False
        disk.tidy()
        share = 0 if closing else _WORTH_REWRITING
        for index, entry in self._latest_that_fit(disk.limit):
            if (closing or entry.offered < len(entry.tokens)) and self._disk_lacks(entry, share):
                if not (disk.has_room_to_write or closing):
                    return True
                disk.store(entry if index is None else self._saved(index))
                if closing:
                    disk.wait()
                    disk.tidy()  # The write may have pushed out a later conversation.
            entry.offered = len(entry.tokens)
        if closing:
            disk.wait()
        return False

    def _latest_that_fit(self, limit: int) -> list[tuple[int | None, Entry]]:
        """The latest conversations that take `limit` bytes in all, oldest first. Each has its slot, if it is in one."""
        in_slots = sorted(enumerate(self._slots), key=lambda pair: pair[1].last_used)
        held = [*((None, each) for each in self.ram.entries), *((index, slot.entry) for index, slot in in_slots)]
        latest, room = [], limit
        for index, entry in reversed(held):
            size = entry.size + (0 if index is None else self._kv.state_bytes(index))
            # The disk itself turns down one that is larger than all of it, and says so.
            room -= size if size <= limit else 0
            if room < 0:
                break
            latest.append((index, entry))
        return latest[::-1]

    def _empty(self) -> Entry:
        return Entry(checkpoints=None if self._checkpoints_each is None else {})

    def _is_being_computed(self, wanted: Tokens, ready: int) -> bool:
        for slot in self._slots:
            if slot.prompt is not None and len(slot.entry.tokens) < len(slot.prompt):
                points = slot.entry.checkpoints
                future = Entry(slot.prompt, checkpoints=None if points is None else dict.fromkeys(slot.planned, b""))
                coming = future.reusable(wanted)
                if coming >= ready + _WORTH_WAITING or ready < coming == len(wanted):
                    return True
        return False

    def _free_slot(self, source: Entry, wanted: Tokens) -> int:
        """The slot of the conversation that the prompt continues, or else the one that was used longest ago."""

        def claim_to_stay(index: int) -> tuple[bool, bool, int]:
            slot = self._slots[index]
            spent = len(slot.entry.tokens) > 0 and slot.entry.is_continued_by(wanted)
            return not spent, not (spent and slot.entry is source), slot.last_used

        return min((index for index, slot in enumerate(self._slots) if slot.prompt is None), key=claim_to_stay)

    def _fill(self, index: int, source: Entry, wanted: Tokens) -> None:
        """Leave as much of the prompt in a free slot as is worth bringing there."""
        own = self._slots[index].entry
        if not _is_worth(source.reusable(wanted) - own.reusable(wanted), source):
            source = own
        keep, came_from_ram = source.reusable(wanted), source in self.ram.entries
        self.ram.remove(source)
        lost = len(own.tokens) - common_prefix(own.tokens, wanted)
        if not own.is_continued_by(wanted) and _is_worth(lost, own, _WORTH_SAVING):
            self._evict(index)
        if came_from_ram and not source.is_continued_by(wanted):
            self.ram.add(source)
        restored = source is own or self._restore(index, source)
        if restored and source.checkpoints is not None and 0 < keep < len(source.tokens):
            restored = self._kv.restore(index, source.checkpoints[keep], partial=True)
        keep = self._trim(index, wanted[: keep if restored else 0])
        self._slots[index].entry = entry = replace(self._empty(), tokens=wanted[:keep])
        if source.checkpoints is not None:
            entry.checkpoints = {length: state for length, state in source.checkpoints.items() if length <= keep}

    def _trim(self, index: int, kept: Tokens) -> int:
        """Cut a slot's state down to these first tokens. Returns how many are left: all of them, or none."""
        return len(kept) if self._kv.trim(index, len(kept) - position_lag(kept)) else 0

    def _restore(self, index: int, source: Entry) -> bool:
        holder = next((other for other, slot in enumerate(self._slots) if slot.entry is source), None)
        self.moved += len(source.tokens)
        return self._kv.restore(index, source.state if holder is None else self._saved(holder).state)

    def _evict(self, index: int) -> None:
        entry, size = self._slots[index].entry, self._kv.state_bytes(index) + self._slots[index].entry.size
        to_disk = False
        if self._disk and self._disk.has_room_to_write:
            to_disk, entry.offered = self._disk_lacks(entry, _WORTH_REWRITING), len(entry.tokens)
        if size <= self.ram.limit:
            self.ram.make_room(size)
        elif not to_disk:
            return
        self.ram.add(saved := self._saved(index))
        if self._disk and to_disk:
            self._disk.store(saved)

    def _saved(self, index: int) -> Entry:
        """A slot's entry, with a copy of its state."""
        entry = self._slots[index].entry
        self.moved += len(entry.tokens)
        return replace(entry, state=self._kv.save(index), checkpoints=copy(entry.checkpoints))

    def _disk_lacks(self, entry: Entry, share: float) -> bool:
        stored = self._disk and self._disk.best(entry.tokens)
        new = len(entry.tokens) - (stored.reusable(entry.tokens) if stored else 0)
        return len(entry.tokens) >= _WORTH_SAVING and new > share * len(entry.tokens)

    def _plan_checkpoints(self, index: int, boundaries: Boundaries, parting: int) -> None:
        slot = self._slots[index]
        if self._checkpoints_each is None or slot.prompt is None or (held := slot.entry.checkpoints) is None:
            return
        start, end = len(slot.entry.tokens), len(slot.prompt)
        needed = [end, boundaries.history_end, boundaries.system_end, boundaries.question_end]
        if parting >= start + _WORTH_WAITING:
            needed.append(parting)
        chosen = checkpoints.choose(held, start, end, needed, boundaries.turn_ends, self._checkpoints_each)
        chosen = {cut_point(slot.prompt, length) for length in chosen} - {0}
        slot.entry.checkpoints = {length: state for length, state in held.items() if length in chosen}
        slot.planned = chosen - held.keys()
        self.extend(index, [])


def _is_worth(spared: int, copied: Entry, least: int = 1) -> bool:
    """Whether sparing so many tokens pays for copying an entry."""
    return spared >= least and spared * COPY_ADVANTAGE > len(copied.tokens)
