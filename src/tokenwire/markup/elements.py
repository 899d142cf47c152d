"""Arguments that are written as nested XML elements, passed on as JSON text while they arrive."""

from contextlib import suppress

from tokenwire.core.request import Tool
from tokenwire.markup import values
from tokenwire.markup.arguments import MAX_DEPTH, Emit, RawValue, read_json, whole_json
from tokenwire.markup.cursor import Cursor, CutShort, Malformed, Parsing
from tokenwire.markup.family import Elements


class ElementReader:
    """Reads one call's arguments. The format has no types, so they come from the tool's schema."""

    def __init__(self, cursor: Cursor, emit: Emit, syntax: Elements, tool: Tool, enforced: bool) -> None:
        self._cursor = cursor
        self._emit = emit
        self._syntax = syntax
        self._root = tool.parameters
        self._enforced = enforced

    def read(self) -> Parsing[None]:
        yield from self._children(self._root, 0)

    def _tag(self) -> Parsing[str | None]:
        """Take a tag, and return its name. None for one that closes."""
        opening = yield from self._cursor.expect(self._syntax.tag_open, self._syntax.end_tag_open)
        name, _ = yield from self._cursor.until(">")
        return name if opening == self._syntax.tag_open else None

    def _children(self, schema: values.Schema, depth: int) -> Parsing[None]:
        """Read elements up to the tag that closes their parent, as a list or an object."""
        name = yield from self._tag()
        is_list = depth > 0 and name == "item" and values.types(schema, self._root) != {"object"}
        self._emit("[" if is_list else "{")
        separator = ""
        while name is not None:
            self._emit(separator if is_list else f"{separator}{values.quoted(name)}: ")
            yield from self._value(values.child(schema, self._root, None if is_list else name), depth + 1)
            name, separator = (yield from self._tag()), ", "
        self._emit("]" if is_list else "}")

    def _value(self, schema: values.Schema, depth: int) -> Parsing[None]:
        """Read an element's content and its closing tag."""
        cursor, syntax = self._cursor, self._syntax
        if depth > MAX_DEPTH:
            raise Malformed
        allowed = values.types(schema, self._root)
        is_json = self._enforced and values.raw_choices(schema, self._root) is None
        first_tag = yield from cursor.peek((syntax.tag_open, syntax.end_tag_open))
        if first_tag == syntax.tag_open:
            yield from self._children(schema, depth)
            return
        if first_tag and "string" not in allowed and allowed & {"array", "object"}:
            self._emit("[]" if "array" in allowed else "{}")
        elif is_json and (yield from cursor.next_character()) in '{["':
            yield from read_json(cursor, self._emit)
        elif "string" in allowed or not (yield from self._json()):
            value = RawValue(self._emit, set() if is_json else allowed)
            if not (found := (yield from cursor.scan((syntax.end_tag_open,), value.add))):
                raise CutShort
            cursor.put_back(found)
            value.end()
        if (yield from self._tag()) is not None:
            raise Malformed

    def _json(self) -> Parsing[bool]:
        """Read a list or an object that is written as JSON, or take nothing and return False."""
        cursor = self._cursor
        cursor.mark()
        with suppress(Malformed, CutShort):
            if (yield from cursor.next_character()) in "{[":
                text = yield from whole_json(cursor)
                if (yield from cursor.peek((self._syntax.end_tag_open,))):
                    cursor.commit()
                    self._emit(text)
                    return True
        cursor.rewind()
        return False
