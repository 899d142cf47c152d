"""The calls that follow an opening marker: their names, and their arguments while those arrive."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tokenwire.core.request import Tool
from tokenwire.markup import arguments, values
from tokenwire.markup.cursor import Cursor, CutShort, Malformed, Parsing, discard
from tokenwire.markup.elements import ElementReader
from tokenwire.markup.family import Elements, Family, Literal, Tags

_MAX_NAME_STRETCH = 300
_BARE_NAME = re.compile(r"\s*+[\w.\-]*+\s*")


class CallOpened(NamedTuple):
    name: str
    end: int


class Arguments(NamedTuple):
    text: str
    end: int


class CallClosed(NamedTuple):
    complete: bool
    """False if the output ended, or stopped making sense, before the arguments were whole."""


class CallReader:
    def __init__(
        self,
        cursor: Cursor,
        family: Family,
        tools: Mapping[str, Tool],
        enforced: frozenset[str],
        emit: Callable[[CallOpened | Arguments | CallClosed], object],
    ) -> None:
        self.openers = family.call_markers if tools else ()
        self._cursor = cursor
        self._family = family
        self._tools = tools
        self._enforced = enforced
        self._emit = emit
        self._may_be_prose = False
        self._offered = False
        self._arguments: list[str] | None = None
        """The arguments of the open call so far, or None between calls."""

    def read(self, opener: str) -> Parsing[None]:
        """Read the calls after `opener`. What proves to be no call is put back, as far as the cursor's mark."""
        cursor = self._cursor
        try:
            yield from self._calls(opener)
        except (Malformed, CutShort) as problem:
            if self._arguments is not None:
                self._close(whole=False)
                yield from self._skip_broken_arguments()
            elif isinstance(problem, CutShort) and not self._may_be_prose:
                yield from cursor.scan((), discard)
            else:
                cursor.rewind()
        cursor.commit()

    def _calls(self, opener: str) -> Parsing[None]:
        cursor, family = self._cursor, self._family
        self._may_be_prose = opener == family.bare and not family.header
        if opener == "{":
            cursor.put_back(opener)
        listed = opener.endswith("[") or bool((yield from cursor.accept("[")))
        # An empty list is a model's way to decline, unless it has no marker and may be the answer itself.
        another = not (listed and not self._may_be_prose and (yield from cursor.accept("]")))
        while another:
            yield from self._call(opener)
            another = yield from self._another_call(listed)

    def _skip_broken_arguments(self) -> Parsing[None]:
        syntax, resumes = self._family.arguments, self._family.noise + self.openers
        close = (arguments.marker(syntax.close),) if isinstance(syntax, Tags | Elements) else ()
        if (found := (yield from self._cursor.scan(resumes + close, discard))) and found in resumes:
            self._cursor.put_back(found)

    def _another_call(self, listed: bool) -> Parsing[bool]:
        """Take what joins this call to another, or ends their list."""
        cursor = self._cursor
        cursor.mark()
        separators: tuple[str, ...] = ()
        if listed:
            separators = (",", "]")
        elif self._family.bare == "{":
            separators = (";",)
        separator = yield from cursor.accept(*separators)
        if not separators and (self._family.again or "").lstrip().startswith("{") and (yield from cursor.peek(("{",))):
            return True
        if not separator and not (yield from cursor.peek(self._family.noise + self.openers)):
            cursor.rewind()
        cursor.mark()
        return separator in (",", ";")

    def _call(self, opener: str) -> Parsing[None]:
        cursor, family, emit = self._cursor, self._family, self._argument_text
        if (yield from cursor.accept("{")):
            yield from self._call_object()
            return
        stretch, found = yield from self._name_stretch(opener)
        name = re.search(family.name_pattern, stretch, re.DOTALL)
        tool = self._open(name and name[1])
        if isinstance(syntax := family.arguments, Literal):
            yield from arguments.read_literal(cursor, emit, syntax)
        elif isinstance(syntax, Elements):
            yield from ElementReader(cursor, emit, syntax, tool, tool.name in self._enforced).read()
        elif syntax is None:
            yield from arguments.read_json(cursor, emit)
        elif found == "/>":
            emit("{}")
        else:
            if found in (arguments.marker(syntax.key_open), arguments.marker(syntax.close)):
                cursor.put_back(found)
            yield from arguments.read_tags(cursor, emit, syntax, tool, tool.name in self._enforced)
        self._close()

    def _name_stretch(self, opener: str) -> Parsing[tuple[str, str]]:
        stretch = ""

        def keep(text: str) -> None:
            nonlocal stretch
            stretch += text
            if len(stretch) > _MAX_NAME_STRETCH or (self._may_be_prose and not _BARE_NAME.fullmatch(stretch)):
                raise Malformed

        if not self._family.name_ends:
            yield from self._cursor.next_character()
            raise Malformed
        if found := (yield from self._cursor.scan(self._family.name_ends, keep)):
            return stretch, found
        raise CutShort if self._family.header or self._begins_call(opener, stretch) else Malformed

    def _begins_call(self, opener: str, stretch: str) -> bool:
        """Whether the last words of the output are the start of a call, and not prose after a stray marker."""
        lead = self._family.leads[0].partition(opener)[2]
        heads = [lead + name for name in self._tools]
        return any(head.startswith(stretch) or re.match(rf"{re.escape(head)}(?! *\w)", stretch) for head in heads)

    def _call_object(self) -> Parsing[None]:
        """The rest of `{"name": ..., "arguments": ...}`, in any order."""
        cursor, name, early = self._cursor, None, None
        while True:
            key = yield from self._json_value()
            yield from cursor.expect(":")
            yield from cursor.spaces()
            if key in ("name", "tool_name"):
                name = yield from self._json_value()
            elif key not in ("arguments", "parameters") or self._arguments is not None:
                if self._may_be_prose and key != "type":
                    raise Malformed
                yield from arguments.whole_json(cursor)
            elif name is not None and (yield from cursor.next_character()) == "{":
                self._open(name)
                yield from arguments.read_json(cursor, self._argument_text)
            else:
                early = yield from arguments.whole_json(cursor)
            if (yield from cursor.expect(",", "}")) == "}":
                break
        if self._arguments is None:
            if self._may_be_prose and early is None:
                raise Malformed
            self._open(name)
            if early and early.startswith('"'):
                early = values.encodable(json.loads(early).strip())
            self._argument_text(early if early and early != "null" else "{}")
        self._close()

    def _json_value(self) -> Parsing[Any]:
        return json.loads((yield from arguments.whole_json(self._cursor)))

    def _open(self, name: object) -> Tool:
        """Begin a call. A marked one to a tool that was not offered is neither call nor prose, and is dropped."""
        if not isinstance(name, str) or (self._may_be_prose and name not in self._tools):
            raise Malformed
        self._cursor.commit()
        self._arguments, self._offered, self._may_be_prose = [], name in self._tools, False
        if self._offered:
            self._emit(CallOpened(name, self._cursor.offset))
        return self._tools.get(name) or Tool(name)

    def _argument_text(self, text: str) -> None:
        assert self._arguments is not None
        if text and self._offered:
            self._arguments.append(text)
            self._emit(Arguments(text, self._cursor.offset))

    def _close(self, whole: bool = True) -> None:
        text, self._arguments = "".join(self._arguments or ()), None
        if self._offered:
            self._emit(CallClosed(whole and text.startswith("{") and values.is_json(text)))
