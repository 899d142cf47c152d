"""A model's raw output, split into reasoning, text and calls while it arrives. One parser serves every family."""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import Literal, NamedTuple

from tokenwire.core.request import Tool
from tokenwire.markup.calls import Arguments, CallClosed, CallOpened, CallReader
from tokenwire.markup.cursor import Cursor, Parsing, discard
from tokenwire.markup.family import Family

_RECIPIENT = " to="


class Span(NamedTuple):
    """Text or reasoning, as it stands in the output up to the offset `end`."""

    kind: Literal["text", "reasoning"]
    text: str
    end: int


Parsed = Span | CallOpened | Arguments | CallClosed


def open_thinking(family: Family, prompt: str) -> str | None:
    """The marker that will close the thinking, if the prompt has opened it."""
    return next((close for opening, close in family.thinking if prompt.rstrip().endswith(opening)), None)


class OutputParser:
    def __init__(
        self,
        family: Family,
        tools: Mapping[str, Tool],
        *,
        enforced: frozenset[str] = frozenset(),
        thinking_until: str | None = None,
        continued: bool = False,
        json_answer: bool = False,
    ) -> None:
        """Parse one turn. With no `tools`, nothing is a call. A grammar holds the `enforced` ones to their schemas."""
        self.thought_until = 0
        """The offset at which the last thinking ended. It follows the output while the thinking lasts."""
        self._family = family
        self._json_answer = json_answer
        self._cursor = Cursor()
        self._out: list[Parsed] = []
        self._calls = CallReader(self._cursor, family, tools, enforced, self._out.append)
        self._space: list[str] = []
        self._has_text = continued and not thinking_until
        self._after_markup = False
        self._thinking = False
        self._parsing = self._turn(thinking_until, continued)

    def feed(self, text: str) -> list[Parsed]:
        cursor = self._cursor
        cursor.add(text)
        next(self._parsing, None)
        while cursor.refill():
            next(self._parsing, None)
        if self._thinking:
            self.thought_until = cursor.offset + len(cursor.text)
        parsed: list[Parsed] = []
        for _, run in groupby(self._out, type):
            items = list(run)
            pieces = [item for item in items if isinstance(item, Arguments)]
            parsed += [Arguments("".join(piece.text for piece in pieces), pieces[-1].end)] if pieces else items
        self._out.clear()
        return parsed

    def end(self) -> list[Parsed]:
        self._cursor.close()
        return self.feed("")

    def _turn(self, thinking_until: str | None, continued: bool) -> Parsing[None]:
        cursor, family, openers = self._cursor, self._family, self._calls.openers
        closes = dict(family.thinking)
        if not continued:
            cursor.mark()
            if opening := (yield from cursor.accept(*closes)):
                cursor.commit()
                thinking_until = closes[opening]
            cursor.rewind()
        if thinking_until:
            yield from self._think(thinking_until, continued)
        if family.bare and openers and not self._has_text:
            yield from self._bare_calls(family.bare)

        # Headers and wrappers are there in every answer. Other markers mean nothing unless tools were offered.
        headers = (family.header[0], family.next_message + _RECIPIENT) if family.header else ()
        markers = openers + (family.noise if openers or any(family.answer) else ())
        markers += (*headers, *closes) if headers else ()
        called = False
        while found := (yield from self._text_until(markers)):
            self._release_space(cursor.offset - len(found), beside_markup=True)
            if found in openers and found in family.opens:
                cursor.mark()
                yield from self._calls.read(found)
                called = True
            elif found in closes:
                yield from self._think(closes[found])
            elif found in headers:
                yield from self._message(found)
            if found not in headers:
                yield from self._skip_line_breaks()
            if called:
                yield from cursor.drop_cut(markers)
            self._after_markup = True
        self._release_space(cursor.offset, beside_markup=self._after_markup)

    def _text_until(self, markers: tuple[str, ...]) -> Parsing[str | None]:
        cursor = self._cursor
        if self._json_answer:
            # Once the JSON has begun, a marker can only be inside one of its strings.
            yield from cursor.spaces()
            markers = markers if markers and (yield from cursor.comes(markers)) else ()
        return (yield from cursor.scan(markers, self._text if markers else self._plain_text))

    def _bare_calls(self, opener: str) -> Parsing[None]:
        """Calls with no marker before them. If they turn out to be something else, all of it is text."""
        cursor, start = self._cursor, self._cursor.offset
        cursor.mark()
        if (yield from cursor.accept(opener.strip())):
            yield from self._calls.read(opener)
        cursor.rewind()
        if cursor.offset > start:
            self._after_markup = True
            yield from self._skip_line_breaks()

    def _message(self, opening: str) -> Parsing[None]:
        """The rest of a header that opens neither a call nor plain thinking."""
        cursor, family = self._cursor, self._family
        assert family.header
        pieces = [opening]
        found = yield from cursor.scan((family.header[1], *family.noise), pieces.append)
        header = "".join(pieces)
        thinking, close = family.thinking[0]
        if found != family.header[1]:
            # An answer that follows its channel's name directly is still an answer.
            channel = re.escape(family.answer[0].removesuffix(family.header[1]))
            answer = re.match(rf"{channel}\s+([^\s<].*)", header, re.DOTALL)
            cursor.put_back((answer[1] if answer else "") + (found or ""))
        elif _RECIPIENT in header and self._calls.openers:
            # For a tool that was not offered.
            cursor.put_back((yield from cursor.scan(family.noise, discard)) or "")
        elif thinking.removesuffix(found) in header:
            yield from self._think(close)

    def _think(self, close: str, continued: bool = False) -> Parsing[None]:
        cursor, family = self._cursor, self._family
        self._thinking = True
        if not continued:
            yield from cursor.spaces()
        calls = self._calls.openers if family.calls_end_thinking else ()
        enders = tuple(filter(None, (close, *calls, family.answer[0], family.next_message)))
        while (found := (yield from cursor.scan(enders, self._reasoning))) and found == family.section:
            gap = yield from cursor.spaces()
            opens_call = yield from cursor.comes(family.opens)
            cursor.put_back(gap)
            if opens_call:
                break
            self._reasoning(found)  # The model only speaks of the marker.
        if not found and self._space:
            self._out.append(Span("reasoning", "".join(self._space), cursor.offset))
        if found and found != close:
            cursor.put_back(found)
        self._thinking, self._space, self.thought_until, self._after_markup = False, [], cursor.offset, True
        space = yield from cursor.spaces()
        if "\n" in space:
            cursor.put_back(space.rpartition("\n")[2])  # The first line's indentation.

    def _skip_line_breaks(self) -> Parsing[None]:
        """Drop the line breaks after markup, unless they part two texts."""
        if not self._has_text and "\n" not in (space := (yield from self._cursor.spaces())):
            self._cursor.put_back(space)

    def _plain_text(self, text: str) -> None:
        self._out.append(Span("text", text, self._cursor.offset))

    def _text(self, text: str) -> None:
        if not text.isspace():
            self._has_text, self._after_markup = True, False
        self._spaced("text", text)

    def _reasoning(self, text: str) -> None:
        self._spaced("reasoning", text)

    def _spaced(self, kind: Literal["text", "reasoning"], text: str) -> None:
        """Send text, but hold back its trailing space, since a marker may follow it."""
        if body := text.rstrip():
            self._out.append(Span(kind, "".join(self._space) + body, self._cursor.offset - len(text) + len(body)))
            self._space = []
        if space := text[len(body) :]:
            self._space.append(space)

    def _release_space(self, end: int, beside_markup: bool) -> None:
        """Send the space that was held back. Beside markup, it is text only if it continues a line of text."""
        space, self._space = "".join(self._space), []
        if space and not (beside_markup and ("\n" in space or not self._has_text)):
            self._out.append(Span("text", space, end))
