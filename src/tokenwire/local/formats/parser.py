"""A model's raw output, split into reasoning, text and calls while it arrives. One parser serves every family."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from tokenwire.core.request import Tool
from tokenwire.local.formats import arguments, families, values
from tokenwire.local.formats.cursor import Cursor, CutShort, Malformed, Parsing
from tokenwire.local.formats.families import Family

_LONGEST_NAME_STRETCH = 300


class Span(NamedTuple):
    """Text or reasoning, as it stands in the output up to the offset `end`."""

    kind: Literal["text", "reasoning"]
    text: str
    end: int


class CallOpened(NamedTuple):
    name: str
    end: int


class Arguments(NamedTuple):
    text: str
    end: int


class CallClosed(NamedTuple):
    complete: bool
    """False if the output ended, or stopped making sense, before the arguments were whole."""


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
    ) -> None:
        """With no `tools`, nothing is a call. A grammar holds the `enforced` ones to their schemas."""
        self.thought_until = 0
        """The offset at which the last thinking ended. It follows the output while the thinking lasts."""
        self._family = family
        self._tools = tools
        self._enforced = enforced
        self._cursor = Cursor()
        self._out: list[Parsed] = []
        self._space = ""
        self._fresh = not continued
        self._arguments: list[str] | None = None
        self._thinking = False
        self._opens = family.opens + ((family.section,) if family.section else ()) if tools else ()
        self._parsing = self._turn(thinking_until, continued)

    def feed(self, text: str) -> list[Parsed]:
        self._cursor.text += text
        next(self._parsing, None)
        if self._thinking:
            self.thought_until = self._cursor.offset + len(self._cursor.text)
        out, self._out = self._out, []
        return out

    def end(self) -> list[Parsed]:
        self._cursor.ended = True
        return self.feed("")

    def _turn(self, thinking_until: str | None, continued: bool) -> Parsing[None]:
        cursor, family = self._cursor, self._family
        closes = dict(family.thinking)
        if not continued:
            space = yield from cursor.spaces()
            if opening := (yield from cursor.peek(tuple(closes))):
                cursor.take(len(opening))
                thinking_until = closes[opening]
            elif not thinking_until:
                cursor.put_back(space)
            if thinking_until:
                yield from self._think(thinking_until)
            yield from self._bare_calls()

        # Headers and wrappers are there in every answer. Other markers mean nothing unless tools were offered.
        markers = self._opens + (family.noise if self._tools or any(family.answer) else ())
        markers += (family.header[0], *closes) if family.header else ()
        while found := (yield from cursor.scan(markers, self._text if markers else self._plain_text)):
            if "\n" not in self._space and not self._fresh:
                self._release_space("text", cursor.offset - len(found))
            self._space = ""
            if found in family.opens:
                yield from self._calls(found)
            elif found in closes:
                yield from self._think(closes[found])
            elif family.header and found == family.header[0]:
                yield from cursor.scan((family.header[1], *family.noise), lambda _: None)
            if found in family.opens or found in family.noise:
                yield from self._skip_line_breaks()
        self._release_space("text", cursor.offset)

    def _think(self, close: str) -> Parsing[None]:
        cursor = self._cursor
        self._thinking = True
        yield from cursor.spaces()
        enders = (close, *(self._opens if self._family.calls_end_thinking else ()), *self._family.answer[:1])
        found = yield from cursor.scan(tuple(filter(None, enders)), lambda text: self._spaced("reasoning", text))
        if found and found != close:
            cursor.put_back(found)
        self._thinking, self._space, self.thought_until = False, "", cursor.offset
        space = yield from cursor.spaces()
        if "\n" in space:
            cursor.put_back(space.rpartition("\n")[2])  # The first line's indentation.

    def _skip_line_breaks(self) -> Parsing[None]:
        """Line breaks beside markup belong to the markup. Other spaces belong to the text."""
        if "\n" not in (space := (yield from self._cursor.spaces())):
            self._cursor.put_back(space)

    def _plain_text(self, text: str) -> None:
        self._out.append(Span("text", text, self._cursor.offset))

    def _text(self, text: str) -> None:
        self._spaced("text", text)

    def _spaced(self, kind: Literal["text", "reasoning"], text: str) -> None:
        """Trailing space waits, since a marker may follow it."""
        if body := text.rstrip():
            self._fresh &= kind != "text"
            self._out.append(Span(kind, self._space + body, self._cursor.offset - len(text) + len(body)))
            self._space = ""
        self._space += text[len(body) :]

    def _release_space(self, kind: Literal["text"], end: int) -> None:
        if self._space and not (self._fresh and self._had_markup):
            self._out.append(Span(kind, self._space, end))
        self._space = ""

    @property
    def _had_markup(self) -> bool:
        return self._cursor.offset > len(self._space)

    def _bare_calls(self) -> Parsing[None]:
        """Calls with no marker before them. If they turn out to be something else, all of it is text."""
        cursor, bare = self._cursor, self._family.bare
        if bare and self._tools:
            cursor.mark()
            if (yield from cursor.accept(bare.strip())):
                yield from self._calls(bare, bare=True)
            cursor.rewind()

    def _calls(self, opener: str, bare: bool = False) -> Parsing[None]:
        cursor = self._cursor
        if opener == "{":
            cursor.put_back(opener)
        if not bare:
            cursor.mark()
        try:
            listed = opener.endswith("[") or bool((yield from cursor.accept("[")))
            yield from self._call(bare)
            while (joint := (yield from self._joint(listed))) and joint != "]":
                yield from self._call(bare)
        except (Malformed, CutShort) as problem:
            if self._arguments is not None:
                self._close_call(whole=False)
                # What follows broken arguments is more of them.
                yield from cursor.scan(self._family.noise + self._opens, lambda _: None)
            elif isinstance(problem, CutShort) and not bare:
                cursor.take(len(cursor.text))
            else:
                cursor.rewind()
        cursor.commit()

    def _joint(self, listed: bool) -> Parsing[str | None]:
        """What joins this call to another, or ends their list."""
        joints = (",", "]") if listed else (";",) if self._family.bare == "{" else ()
        space = yield from self._cursor.spaces()
        if joint := (yield from self._cursor.peek(joints)):
            return self._cursor.take(len(joint))
        if "\n" not in space and not (yield from self._cursor.peek(self._family.noise + self._opens)):
            self._cursor.put_back(space)
        return None

    def _call(self, bare: bool) -> Parsing[None]:
        cursor, family = self._cursor, self._family
        if (yield from cursor.accept("{")):
            yield from self._call_object(bare)
            return
        stretch, found = yield from self._name_stretch()
        name = re.search(family.name_pattern, stretch, re.DOTALL)
        tool = self._open_call(name and name[1])
        if isinstance(syntax := family.arguments, families.Literal):
            yield from arguments.read_literal(cursor, self._argument_text, syntax)
        elif syntax is None:
            yield from arguments.read_json(cursor, self._argument_text)
        elif found == "/>":
            self._argument_text("{}")
        else:
            if found in (arguments.marker(syntax.key_open), arguments.marker(syntax.close)):
                cursor.put_back(found)
            yield from arguments.read_tags(cursor, self._argument_text, syntax, tool, tool.name in self._enforced)
        self._close_call()

    def _name_stretch(self) -> Parsing[tuple[str, str]]:
        pieces: list[str] = []

        def keep(text: str) -> None:
            pieces.append(text)
            if sum(map(len, pieces)) > _LONGEST_NAME_STRETCH:
                raise Malformed

        if not self._family.name_ends:
            yield from self._cursor.next_character()
            raise Malformed
        found = yield from self._cursor.scan(self._family.name_ends, keep)
        if found is None:
            raise Malformed if " " in "".join(pieces).strip() and not self._family.header else CutShort
        return "".join(pieces), found

    def _call_object(self, bare: bool) -> Parsing[None]:
        """The rest of `{"name": ..., "arguments": ...}`, in any order."""
        cursor, name, early = self._cursor, None, None
        while True:
            key = yield from self._json_value()
            yield from cursor.expect(":")
            yield from cursor.spaces()
            if key == "name":
                name = yield from self._json_value()
            elif key not in ("arguments", "parameters") or self._arguments is not None:
                if bare and key != "type":
                    raise Malformed
                yield from self._json_value()
            elif name is not None and (yield from cursor.next_character()) == "{":
                self._open_call(name)
                yield from arguments.read_json(cursor, self._argument_text)
            else:
                early = yield from self._json_value()
            if (yield from cursor.expect(",", "}")) == "}":
                break
        if self._arguments is None:
            if bare and early is None:
                raise Malformed
            self._open_call(name)
            self._argument_text(early if isinstance(early, str) else json.dumps(early or {}, ensure_ascii=False))
        self._close_call()

    def _json_value(self) -> Parsing[Any]:
        pieces: list[str] = []
        yield from arguments.read_json(self._cursor, pieces.append)
        with suppress(ValueError, RecursionError):
            return json.loads("".join(pieces))
        raise Malformed

    def _open_call(self, name: object) -> Tool:
        if not isinstance(name, str) or name not in self._tools:
            raise Malformed
        self._cursor.commit()
        self._arguments = []
        self._out.append(CallOpened(name, self._cursor.offset))
        return self._tools[name]

    def _argument_text(self, text: str) -> None:
        assert self._arguments is not None
        self._arguments.append(text)
        if self._out and isinstance(self._out[-1], Arguments):
            text = self._out.pop().text + text  # type: ignore[union-attr]
        if text:
            self._out.append(Arguments(text, self._cursor.offset))

    def _close_call(self, whole: bool = True) -> None:
        text, self._arguments = "".join(self._arguments or ()), None
        self._out.append(CallClosed(whole and text.startswith("{") and values.is_json(text)))
