"""Which tokens go into the next batch. It knows no model, and asks the prompt cache what is known already."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from tokenwire.local.batch import MAX_BATCH_TOKENS, Feed
from tokenwire.local.engine.cache.entry import as_tokens, common_prefix
from tokenwire.local.engine.cache.prompt_cache import COPY_ADVANTAGE, PromptCache
from tokenwire.local.engine.messages import Announce, Boundaries
from tokenwire.local.images.tokens import EncodedTile, PlacedTile

_STEPS_BEFORE_PACKING = 4
# Each scored token returns a whole row of logits.
_SCORED_CHUNK = 64
# Stands for all the requests that are not on probation. No group is negative.
_THE_REST = -1


@dataclass(eq=False)
class Sequence:
    id: int
    group: int
    """Sequences of one request share a group, and groups share the slots fairly."""
    tokens: list[int]
    """The prompt, then what was generated. A new list once it has a slot."""
    boundaries: Boundaries
    scores_prompt: bool = False
    tiles: list[PlacedTile] = field(default_factory=list)
    embeddings: EncodedTile | None = None
    """Of the tile that its prefill has reached. It waits there until it is given them."""
    reused: int = 0
    admitted: int = 0
    """The step in which it got its slot."""
    alone_until: int = 0
    """While it has fewer tokens, its request is on probation after a crash, and takes its steps alone."""
    ready: bool = True
    """If not, it keeps its place in the line, and is given no slot yet."""
    prefill_length: int = field(init=False)
    """The tokens that it came with: the prompt, and what an earlier worker generated."""

    def __post_init__(self) -> None:
        self.prefill_length = len(self.tokens)

    def next_tile(self, length: int) -> PlacedTile | None:
        """The first tile that is not complete in so many tokens."""
        index = bisect_right(self.tiles, length, key=attrgetter("end"))
        return self.tiles[index] if index < len(self.tiles) else None


Batch = list[tuple[Sequence, Feed]]


class NextTile(NamedTuple):
    sequence: Sequence
    tile: PlacedTile
    is_waiting: bool
    """The sequence has reached the tile, and lacks its embeddings."""


class Scheduler:
    def __init__(self, cache: PromptCache, *, shared_chunk: int, solo_chunk: int) -> None:
        """A step prefills `shared_chunk` tokens beside running streams, and `solo_chunk` without any."""
        self._cache = cache
        self._running: dict[int, Sequence] = {}
        """By their slot."""
        self._waiting: dict[int, list[Sequence]] = {}
        self._shared_chunk = shared_chunk
        self._solo_chunk = solo_chunk
        self._step = 0
        self._steps_with_gap = 0
        self._last_turn = _THE_REST
        self._rounds = 0
        """How often every request has had its turn. With nobody on probation, that is each step."""

    def add(self, sequence: Sequence) -> None:
        self._waiting.setdefault(sequence.group, []).append(sequence)

    def remove(self, sequence: Sequence) -> None:
        self._stop_waiting(sequence)
        for slot in [slot for slot, running in self._running.items() if running is sequence]:
            del self._running[slot]
            self._cache.release(slot)

    def reset(self) -> list[Sequence]:
        """Empty every slot, after a failure left their state unknown. Returns who was in them."""
        lost, self._running = list(self._running.values()), {}
        self._cache.clear()
        return lost

    def plan(self, announce: Announce = lambda _: None) -> Batch:
        """The next batch, in slot order. The caller must decode it, and then `commit` it.

        `announce` hears whose step it is before any state is touched.
        """
        self._step += 1
        self._cache.moved = 0
        entering = [sequence for sequence in self._next_in_line() if sequence.ready] if self._waiting else []
        announce(turn := self._next_turn([*self._running.values(), *entering]))
        self._admit([sequence for sequence in entering if sequence.group in turn])
        self._pack()
        batch = []
        for slot, count in sorted(self._token_counts(turn).items()):
            sequence, start = self._running[slot], self._cache.length(slot)
            if start + count < sequence.prefill_length:
                outputs = count if sequence.scores_prompt else 0
            else:
                outputs = int(start + count == len(sequence.tokens))
            if count:
                batch.append((sequence, self._feed(slot, count, outputs)))
        return batch

    def _next_turn(self, sequences: list[Sequence]) -> set[int]:
        """The requests of this step. Each one on probation has a turn to itself, and the rest share one.

        So if one of them crashes the worker again, no other is blamed, and none waits for another to finish.
        """
        suspects = {sequence.group for sequence in sequences if len(sequence.tokens) < sequence.alone_until}
        rest = {sequence.group for sequence in sequences} - suspects
        turns = sorted(suspects | {_THE_REST} if rest or not suspects else suspects)
        self._last_turn = next((turn for turn in turns if turn > self._last_turn), turns[0])
        self._rounds += self._last_turn == turns[0]
        return rest if self._last_turn == _THE_REST else {self._last_turn}

    def _feed(self, slot: int, count: int, outputs: int) -> Feed:
        sequence, start = self._running[slot], self._cache.length(slot)
        feed = Feed(slot, start, sequence.tokens[start : start + count], outputs)
        if sequence.embeddings and (tile := sequence.next_tile(start)):
            lag = self._cache.lag(slot, tile.start) + start - tile.start
            return feed._replace(lag=lag, embeddings=sequence.embeddings.part(start - tile.start, count))
        return feed._replace(lag=self._cache.lag(slot)) if sequence.tiles else feed

    def next_tiles(self) -> list[NextTile]:
        """One for each running sequence that has a tile to come."""
        return [
            NextTile(sequence, tile, tile.start <= self._cache.length(slot) and not sequence.embeddings)
            for slot, sequence in self._running.items()
            if (tile := sequence.next_tile(self._cache.length(slot)))
        ]

    def commit(self, batch: Batch) -> None:
        """Keep what was decoded. Of a draft, that is the part which its sequence has taken over meanwhile."""
        for sequence, feed in batch:
            # A sequence's last token is left for the next step, which needs its logits.
            taken = sequence.tokens[feed.position : -1] if feed.drafted else feed.tokens
            if taken[: len(feed.tokens)] == feed.tokens:
                self._cache.extend(feed.slot, feed.tokens)
            else:
                self._cache.rewind(feed.slot, feed.tokens[: common_prefix(as_tokens(taken), as_tokens(feed.tokens))])
            if feed.embeddings and sequence.next_tile(feed.position) is not sequence.next_tile(feed.end):
                sequence.embeddings = None

    def _to_prefill(self, slot: int) -> int:
        # The prompt's last token is decoded like a generated one. A repeated request then does the very
        # same arithmetic from the cache as the first did, and siblings can copy the slot as it stands.
        return max(0, self._running[slot].prefill_length - 1 - self._cache.length(slot))

    @property
    def _copying(self) -> int:
        """What this step's copies of state cost, in prompt tokens. Streams wait for both, so they share a chunk."""
        return self._cache.moved // COPY_ADVANTAGE

    def _token_counts(self, turn: set[int]) -> dict[int, int]:
        counts, prefilling, streaming = {}, [], False
        for slot, sequence in self._running.items():
            streaming |= (writes := not self._to_prefill(slot))
            if sequence.group not in turn:
                continue
            if not writes:
                prefilling.append(slot)
            else:
                pending = len(sequence.tokens) - self._cache.length(slot)
                counts[slot] = min(pending, MAX_BATCH_TOKENS // len(self._cache))
        chunk = max(self._shared_chunk - self._copying, 0) if streaming else self._solo_chunk
        room = min(chunk, MAX_BATCH_TOKENS - sum(counts.values()))
        # Taking turns between shortest and oldest lets a short prompt pass a long one, and starves neither.
        prefilling.sort(key=lambda slot: self._to_prefill(slot) if self._rounds % 2 else self._running[slot].admitted)
        for slot in prefilling:
            most = _SCORED_CHUNK if self._running[slot].scores_prompt else room
            count = min(self._to_prefill(slot), room, most, self._cache.until_checkpoint(slot) or room)
            counts[slot] = self._fitted_to_tiles(slot, count)
            room = max(room - counts[slot], 0)
        return counts

    def _fitted_to_tiles(self, slot: int, count: int) -> int:
        """A feed holds text, or the cells of one tile."""
        sequence, start = self._running[slot], self._cache.length(slot)
        if not (tile := sequence.next_tile(start)):
            return count
        if start < tile.start:
            return min(count, tile.start - start)
        if not (count and sequence.embeddings):
            return 0
        return min(count, tile.end - start) if sequence.embeddings.causal else tile.end - start

    def _admit(self, entering: list[Sequence]) -> None:
        # A sequence that waits for a prefix keeps its claim on a slot, so nothing overtakes it for ever.
        for sequence in entering:
            if self._copying >= self._shared_chunk // 2:
                return
            slot = self._cache.acquire(sequence.tokens[:-1], sequence.boundaries, reuse=not sequence.scores_prompt)
            if slot is not None:
                self._stop_waiting(sequence)
                self._running[slot] = sequence
                sequence.tokens = list(sequence.tokens)
                sequence.reused, sequence.admitted = self._cache.length(slot), self._step

    def _next_in_line(self) -> list[Sequence]:
        """One for each free slot: from the request that would hold the fewest, and then the oldest."""
        held = Counter(sequence.group for sequence in self._running.values())
        free = len(self._cache) - held.total()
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

    def _pack(self) -> None:
        """Close a gap between busy slots: llama.cpp makes one pass over the weights per run of neighbours."""
        busy = sorted(self._running)
        has_gap = bool(busy) and busy[-1] - busy[0] >= len(busy)
        self._steps_with_gap = self._steps_with_gap + 1 if has_gap else 0
        if self._steps_with_gap > _STEPS_BEFORE_PACKING and not self._copying:
            gap = next(slot for slot in range(busy[0], busy[-1]) if slot not in self._running)
            self._cache.swap(gap, busy[-1])
            self._running[gap] = self._running.pop(busy[-1])
