"""A call's arguments, in each syntax, passed on as JSON text while they arrive."""

import re
from collections.abc import Callable

from tokenwire.core.request import Tool
from tokenwire.local.formats import values
from tokenwire.local.formats.cursor import Cursor, CutShort, Malformed, Parsing
from tokenwire.local.formats.families import Literal, Tags

Emit = Callable[[str], object]

_MAX_DEPTH = 100
_OUTSIDE_STRING = re.compile(r'["{}\[\]]')
_INSIDE_STRING = re.compile(r'["\\]')


def marker(written: str) -> str:
    """What to look for, of a text that the table gives with its line breaks."""
    return written.strip("\n¶")


def read_json(cursor: Cursor, emit: Emit) -> Parsing[None]:
    """One object, array or string, as it stands. A marker inside a string is data."""
    yield from cursor.spaces()
    if (yield from cursor.next_character()) not in '{["':
        raise Malformed
    depth, in_string, position = 0, False, 0
    while True:
        text = cursor.text
        while match := (_INSIDE_STRING if in_string else _OUTSIDE_STRING).search(text, position):
            position = match.end() + (match[0] == "\\")
            in_string ^= match[0] == '"'
            depth += (match[0] in "{[") - (match[0] in "}]")
            if depth == 0 and not in_string:
                emit(cursor.take(position))
                return
        position = max(0, position - len(text))  # An escape may reach into the next piece.
        emit(cursor.take(len(text)))
        yield from cursor.next_character()


def _in_string(emit: Emit) -> Emit:
    return lambda text: emit(values.quoted(text)[1:-1])


def read_tags(cursor: Cursor, emit: Emit, tags: Tags, tool: Tool, enforced: bool) -> Parsing[None]:
    key_open, close = marker(tags.key_open), marker(tags.close)
    opening = "{"
    while (yield from cursor.expect(key_open, close)) == key_open:
        head, _ = yield from cursor.until(tags.value_open)
        key = re.split('["<]', head)[0].strip()
        emit(f"{opening}{values.quoted(key)}: ")
        opening = ", "
        schema = values.properties(tool.parameters).get(key, {})
        allowed = values.types(schema, tool.parameters)
        if tags.text_attributes not in tags.json_attributes:
            allowed = {"string"} if tags.text_attributes in head else set()
        elif enforced and values.raw_choices(schema, tool.parameters) is None:
            allowed = set()  # The grammar has made it JSON, strings too.
        if tags.padded and (yield from cursor.next_character()) == "\n":
            cursor.take(1)
        if allowed == {"string"}:
            emit('"')
            yield from _read_tag_value(cursor, _in_string(emit), tags)
            emit('"')
        else:
            pieces: list[str] = []
            yield from _read_tag_value(cursor, pieces.append, tags)
            emit(values.coerced("".join(pieces), allowed))
    emit("{}" if opening == "{" else "}")


def _read_tag_value(cursor: Cursor, emit: Emit, tags: Tags) -> Parsing[None]:
    """A closing tag ends the value only where the next key or the end of the call follows it."""
    closers = (tags.value_close, "\n" * tags.padded + tags.value_close)
    while closer := (yield from cursor.scan(closers, emit)):
        gap = yield from cursor.spaces()
        if (yield from cursor.peek((marker(tags.key_open), marker(tags.close)))) or not cursor.text:
            return
        emit(closer)
        cursor.put_back(gap)
    raise CutShort


def read_literal(cursor: Cursor, emit: Emit, syntax: Literal) -> Parsing[None]:
    yield from _read_members(cursor, emit, syntax, syntax.assign, syntax.close, 0)


def _read_members(cursor: Cursor, emit: Emit, syntax: Literal, assign: str, close: str, depth: int) -> Parsing[None]:
    opening = "{"
    while not (yield from cursor.accept(close)):
        key: list[str] = []
        if (yield from _read_string(cursor, key.append, syntax)):
            yield from cursor.expect(assign)
        else:
            key = [values.quoted((yield from cursor.until(assign))[0].strip())]
        emit(f"{opening}{''.join(key)}: ")
        opening = ", "
        yield from _read_value(cursor, emit, syntax, depth + 1)
        if (yield from cursor.expect(",", close)) == close:
            break
    emit("{}" if opening == "{" else "}")


def _read_value(cursor: Cursor, emit: Emit, syntax: Literal, depth: int) -> Parsing[None]:
    if depth > _MAX_DEPTH:
        raise Malformed
    if (bracket := (yield from cursor.accept("{", "["))) == "{":
        yield from _read_members(cursor, emit, syntax, ":", "}", depth)
    elif bracket:
        opening = "["
        while not (yield from cursor.accept("]")):
            emit(opening)
            opening = ", "
            yield from _read_value(cursor, emit, syntax, depth + 1)
            if (yield from cursor.expect(",", "]")) == "]":
                break
        emit("[]" if opening == "[" else "]")
    elif not (yield from _read_string(cursor, emit, syntax)):
        word, end = yield from cursor.until(",", "}", "]", syntax.close)
        cursor.put_back(end)
        emit(values.coerced(word.strip(), set()))


def _read_string(cursor: Cursor, emit: Emit, syntax: Literal) -> Parsing[bool]:
    """False if no string comes next."""
    quote = yield from cursor.accept(syntax.quote or "'", '"')
    if quote is None:
        return False
    emit('"')
    if quote == syntax.quote:
        if not (yield from cursor.scan((quote,), _in_string(emit))):
            raise CutShort
    else:
        while (found := (yield from cursor.scan((quote, "\\"), _in_string(emit)))) != quote:
            if found is None:
                raise CutShort
            emit((yield from _read_escape(cursor)))
    emit('"')
    return True


def _read_escape(cursor: Cursor) -> Parsing[str]:
    """After a backslash in a Python or JSON string: the same character as JSON writes it."""
    yield from cursor.next_character()
    letter = cursor.take(1)
    if letter in '"\\/bfnrtu':
        return "\\" + letter
    if letter not in "xU":
        return values.quoted("'" if letter == "'" else "\\" + letter)[1:-1]
    digits = ""
    while len(digits) < (2 if letter == "x" else 8):
        yield from cursor.next_character()
        digits += cursor.take(1)
    try:
        return values.quoted(chr(int(digits, 16)))[1:-1]
    except (ValueError, OverflowError):
        raise Malformed from None
