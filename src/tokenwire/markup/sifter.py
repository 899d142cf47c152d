"""The thoughts and calls in a text of unknown family, taken out while it arrives.

`parser` reads a model whose family is known, and may drop what is neither call nor prose. Here the markers name
the family, and whatever is not surely markup comes out as the text that it was.
"""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tokenwire.core.request import Tool
from tokenwire.markup.block import BlockReader, Call
from tokenwire.markup.cursor import Cursor, CutShort, Malformed, Parsing
from tokenwire.markup.families import FAMILIES
from tokenwire.markup.family import Family
from tokenwire.markup.prose import Place, Prose

# Two rows read `<function=`, and with no section before it the commoner one is meant.
_ROWS = sorted(FAMILIES.values(), key=lambda row: row.name != "qwen-xml")
_BY_MARKER = {
    marker: [row for row in _ROWS if marker in row.call_markers] for each in _ROWS for marker in each.call_markers
}
_BARE = {row.bare.strip(): [row] for row in _ROWS if row.bare}
_CALL_MARKERS = tuple(_BY_MARKER)
_SECTIONS = re.compile("|".join(re.escape(row.section) for row in _ROWS if row.section))
_THOUGHT_ENDS = dict(pair for row in _ROWS for pair in row.thinking)
_STRAY_ENDS = tuple(end for end in _THOUGHT_ENDS.values() if "think" in end.lower())
_PART_ENDS = (*_STRAY_ENDS, *(row.answer[1] for row in _ROWS if row.answer[1]))


def _wrappers(row: Family) -> tuple[str, ...]:
    """What may stand before the text of an answer."""
    preamble = (f"{row.header[0]}commentary{row.header[1]}",) if row.header else ()
    return tuple(filter(None, (row.answer[0], *preamble, row.answer[1] if row.answer_before_calls else "")))


def _noise(opening: str) -> tuple[str, ...]:
    """The markers that are no part of an answer which begins with `opening`."""
    rows = [row for row in _ROWS if any(row.answer) and opening in (*_wrappers(row), *dict(row.thinking))]
    return tuple(marker for row in rows for marker in (*row.noise, *row.turn_ends, *_wrappers(row)))


_NOISE = {opening: _noise(opening) for opening in (*_THOUGHT_ENDS, *(w for row in _ROWS for w in _wrappers(row)))}
_MAY_BEGIN_MARKER = re.compile(f"[{re.escape(''.join({marker[0] for marker in (*_CALL_MARKERS, *_NOISE)}))}]")
_LONGEST = max(map(len, _CALL_MARKERS))


Source = TypeVar("Source")


@dataclass
class Found(Generic[Source]):
    """Markup that was taken out: its first marker, the source of the text where that began, and its calls."""

    marker: str
    source: Source
    calls: Sequence[Call]


@dataclass
class Sifted(Generic[Source]):
    """What a text has proved to be, since this was last taken."""

    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    found: list[Found[Source]] = field(default_factory=list)


class Sifter(Generic[Source]):
    def __init__(self, tools: Mapping[str, Tool] | None, *, json_answer: bool = False) -> None:
        """Only a call to one of `tools` is taken. With None they are unknown, and any call with a marker is."""
        self.sifted: Sifted[Source] = Sifted()
        self.in_markup = False
        """Whether what is held follows a whole marker, and so may be long in coming."""
        self._sources: deque[tuple[int, Source]] = deque()
        """Where each piece that is not decided yet ends, and its source."""
        self._decided = 0
        """How many characters have been given out or dropped."""
        self._tools = tools
        self._markers = _CALL_MARKERS if tools is None or tools else ()
        self._json_answer = json_answer
        self._noise: tuple[str, ...] = ()
        self._cursor = Cursor()
        self._prose = Prose()
        self._length = 0
        self._cut_short = False
        self._space = ""
        """What followed the last call. It is text only if more text comes."""
        self._tail = ""
        self._section_quoted = False
        self._in_text = False
        self._parsing = self._answer()

    @property
    def held(self) -> int:
        return self._length - self._decided

    @property
    def plain(self) -> bool:
        """Whether the answer's text has begun, and nothing is held."""
        return self._in_text and not (self.held or self._space)

    def feed(self, text: str, source: Source) -> None:
        self._length += len(text)
        self._sources.append((self._length, source))
        self._cursor.add(text)
        self._parse()
        self._forget_sources(self._decided)

    def _forget_sources(self, offset: int) -> None:
        while self._sources and self._sources[0][0] <= offset:
            self._sources.popleft()

    def _parse(self) -> None:
        next(self._parsing, None)
        while self._cursor.refill():
            next(self._parsing, None)

    def pass_if_plain(self, text: str) -> bool:
        """Take note of a text that surely holds no markup, without giving it out."""
        if (self._markers or self._noise) and _MAY_BEGIN_MARKER.search(text):
            return False
        self._note(text)
        return True

    def end(self, *, cut_short: bool) -> None:
        """Say that no more will come. A call without its closing marker is whole, unless the text was `cut_short`."""
        self._cut_short = cut_short
        self._cursor.close()
        self._parse()

    def take(self) -> Sifted[Source]:
        taken, self.sifted = self.sifted, Sifted()
        return taken

    def _answer(self) -> Parsing[None]:
        cursor = self._cursor
        yield from self._opening()
        if self._json_answer:
            self._markers = ()  # Once the JSON has begun, a marker can only be inside one of its strings.
        self._in_text = True
        while cursor.text or not cursor.ended:
            if not cursor.text:
                yield
                continue
            start = _MAY_BEGIN_MARKER.search(cursor.text) if self._markers or self._noise else None
            self._text(cursor.take(start.start() if start else len(cursor.text)))
            if start and not (yield from self._markup()):
                self._text(cursor.take(1))

    def _opening(self) -> Parsing[None]:
        """Read up to the first text. Only here can thinking begin, or a call that has no marker."""
        cursor, after_markup = self._cursor, False
        while True:
            space = yield from cursor.spaces()
            if after_markup and ("\n" in space or len(space) == 1 or not cursor.text):
                space = space.rpartition("\n")[2] if "\n" in space else ""  # The first line's indentation stays.
            bare = tuple(_BARE) if self._tools and not (self._json_answer or self._noise) else ()
            marker = yield from cursor.peek((*_NOISE, *_STRAY_ENDS, *self._markers, *self._noise, *bare))
            if marker in _BY_MARKER or marker in bare:
                assert marker
                calls, length = yield from self._block(marker, ends_answer=marker in bare)
                if not calls:
                    self._text(space + self._take(length))
                    return
                self._drop(marker, length, calls)
            elif marker and not (yield from self._is_spoken_of(marker)):
                self._drop(marker)
                self._noise = self._noise or _NOISE.get(marker, ())
                if marker in _THOUGHT_ENDS:
                    yield from self._think((_THOUGHT_ENDS[marker], *(each for each in self._noise if each in _NOISE)))
            else:
                self._text(space)
                return
            after_markup = True

    def _is_spoken_of(self, marker: str) -> Parsing[bool]:
        """Whether a first marker begins a sentence, as in "<think> is a tag", which only a closing one disproves."""
        cursor = self._cursor
        while len(cursor.text) < len(marker) + 2 and not cursor.ended:
            yield
        after = cursor.text[len(marker) : len(marker) + 2]
        if not (after[:1] == " " and after[1:].islower()) or marker not in (*_THOUGHT_ENDS, *_STRAY_ENDS):
            return False
        if marker in _STRAY_ENDS:
            return True
        self.in_markup = True
        cursor.mark()
        before: list[str] = []
        closed = yield from cursor.scan((_THOUGHT_ENDS[marker],), before.append)
        cursor.rewind()
        self.in_markup = False
        return not closed or "".join(before).endswith((" and ", " or "))

    def _think(self, ends: tuple[str, ...]) -> Parsing[None]:
        """Read a thought, up to its own closing marker or to a later one of `ends`, which begins the answer."""
        cursor, space = self._cursor, list[str]()

        def reasoning(text: str) -> None:
            if body := text.rstrip():
                self.sifted.reasoning.append("".join(space) + body)
                space.clear()
            space.append(text[len(body) :])
            self._decided = cursor.offset

        self.in_markup = True
        yield from cursor.spaces()
        while (found := (yield from cursor.scan((*ends, *self._markers), reasoning))) and found not in ends:
            # Some models call without closing their thought. Calls that more thought follows were only a draft.
            cursor.put_back(found)
            first, start, made, draft = found, cursor.offset, list[Call](), list[str]()
            while found:
                calls, length = yield from self._block(found, ends_answer=True)
                self.in_markup = True
                made += calls
                draft += [self._take(length), (yield from cursor.spaces()) if calls else ""]
                found = (yield from cursor.peek(self._markers)) if calls else None
            if calls and not (cursor.text or self._cut_short):
                self._report(first, start, made)
                break
            # A draft that breaks off must not take the thought's end with it.
            thought, *rest = "".join(draft).partition(ends[0])
            cursor.put_back("".join(rest))
            reasoning(thought)
        if found and found != ends[0]:
            cursor.put_back(found)
        self.in_markup, self._decided = False, cursor.offset

    def _markup(self) -> Parsing[bool]:
        """Read the markup that begins here, if any does."""
        cursor, place = self._cursor, self._prose.place
        if self._tail.endswith(_PART_ENDS) and not self._prose.in_code:
            place = Place.OWN  # The prompt opened what has just closed.
        markers = (() if place is Place.QUOTED else self._markers) + (() if self._prose.in_code else self._noise)
        if not (markers and (marker := (yield from cursor.peek(markers)))):
            return False
        if marker not in _BY_MARKER:
            self._drop(marker)
            return True
        calls, length = yield from self._block(marker, ends_answer=place is Place.AFTER_SENTENCE)
        if calls:
            self._drop(marker, length, calls)
            self._space = yield from cursor.spaces()
            self._decided = cursor.offset
        else:
            self._text(self._take(length))
        return True

    def _block(self, marker: str, *, ends_answer: bool) -> Parsing[tuple[list[Call], int]]:
        """The calls that come next and their length, or none and the length of what only looked like them.

        Nothing is taken. Since the caller takes all that was read here, no text is tried twice.
        """
        cursor, furthest = self._cursor, 0
        self.in_markup = marker not in _BARE
        for family in _BY_MARKER.get(marker) or _BARE[marker]:
            if self._section_quoted and family.section not in (None, marker):
                continue
            reader = BlockReader(family, self._tools or {})
            attempt = self._attempt(reader, marker, ends_answer)
            cursor.mark()
            cursor.take(len(marker))
            whole = yield from self._run(attempt, reader.cursor)
            cursor.rewind()
            furthest = max(furthest, reader.reached)
            if whole:
                self.in_markup = False
                offered = self._tools is None or all(call.name in self._tools for call in reader.calls)
                return reader.calls if offered else [], len(marker) + reader.reached
        self.in_markup = False
        return [], len(marker) + furthest

    def _attempt(self, reader: BlockReader, marker: str, ends_answer: bool) -> Parsing[bool]:
        """Whether a block is whole, and stands apart from the text after it."""
        cursor = reader.cursor
        with suppress(Malformed, CutShort):
            yield from reader.read_block(marker)
            gap = yield from cursor.spaces()
            next_character, more_markup = cursor.text[:1], (yield from cursor.peek(self._markers + self._noise))
            cursor.put_back(gap)
            if not next_character:
                return reader.closed or not self._cut_short
            if more_markup:
                return True
            apart = "\n" in gap or (not gap and next_character.isupper())
            return reader.closed and apart and not ends_answer
        return False

    def _run(self, attempt: Parsing[bool], inner: Cursor) -> Parsing[bool]:
        """Feed a parser that has its own cursor, until it has decided."""
        cursor = self._cursor
        while True:
            if not inner.refill():
                while not (cursor.text or cursor.ended):
                    yield
                inner.add(cursor.take(len(cursor.text)))
                if cursor.ended:
                    inner.close()
            try:
                next(attempt)
            except StopIteration as result:
                return bool(result.value)

    def _take(self, length: int) -> str:
        """Take text that has come already, though it may lie beyond the cursor's window."""
        cursor = self._cursor
        pieces = [cursor.take(length)]
        while (length := length - len(pieces[-1])) and cursor.refill():
            pieces.append(cursor.take(length))
        return "".join(pieces)

    def _drop(self, marker: str, length: int = 0, calls: Sequence[Call] = ()) -> None:
        self._report(marker, self._cursor.offset, calls)
        self._take(length or len(marker))
        self._decided = self._cursor.offset

    def _report(self, marker: str, offset: int, calls: Sequence[Call]) -> None:
        self._forget_sources(offset)
        self.sifted.found.append(Found(marker, self._sources[0][1], calls))

    def _text(self, text: str) -> None:
        self._decided = self._cursor.offset
        if text:
            text, self._space = self._space + text, ""
            self.sifted.text.append(text)
            self._note(text)

    def _note(self, text: str) -> None:
        if self._markers or self._noise:
            self._prose.add(text)
            # What follows a section's marker in the text is part of the same quotation.
            recent = self._tail + text
            self._section_quoted |= "<" in recent and bool(_SECTIONS.search(recent))
            self._tail = recent[-_LONGEST:]
