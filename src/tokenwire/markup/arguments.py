"""A call's arguments, in each syntax, passed on as JSON text while they arrive."""

import re
from collections.abc import Callable
from contextlib import suppress

from tokenwire.core.request import Tool
from tokenwire.markup import values
from tokenwire.markup.cursor import Cursor, CutShort, Malformed, Parsing
from tokenwire.markup.family import Literal, Tags

Emit = Callable[[str], object]

MAX_DEPTH = 100
_MAX_LOOKAHEAD = 100
# `<` and a backtick are never JSON: they begin the markup after arguments that lack a bracket.
_OUTSIDE_STRING = re.compile(r'["{}\[\]<`]')
_INSIDE_STRING = re.compile(r'["\\]')


def marker(written: str) -> str:
    """What to look for, of a text that the table gives with its line breaks."""
    return written.strip("\n¶")


def read_json(cursor: Cursor, emit: Emit) -> Parsing[None]:
    """Pass on one object, array or string as it stands. A marker inside a string is data."""
    yield from cursor.spaces()
    if (yield from cursor.next_character()) not in '{["':
        raise Malformed
    depth, in_string, position = 0, False, 0
    while True:
        text = cursor.text
        while match := (_INSIDE_STRING if in_string else _OUTSIDE_STRING).search(text, position):
            if match[0] in "<`" or depth > MAX_DEPTH:
                emit(cursor.take(match.start()))
                raise Malformed
            position = match.end()
            if match[0] == "\\":
                position += 1
            elif match[0] == '"':
                in_string = not in_string
            else:
                depth += 1 if match[0] in "{[" else -1
            if depth == 0 and not in_string:
                emit(cursor.take(position))
                return
        position = max(0, position - len(text))  # An escape may reach into the next piece.
        emit(cursor.take(len(text)))
        yield from cursor.next_character()


def whole_json(cursor: Cursor) -> Parsing[str]:
    """The text of one valid value, inside an object."""
    yield from cursor.spaces()
    pieces: list[str] = []
    if (yield from cursor.next_character()) in '{["':
        yield from read_json(cursor, pieces.append)
    else:
        while len(pieces) < _MAX_LOOKAHEAD and re.match(r"[\w.+-]", (yield from cursor.next_character())):
            pieces.append(cursor.take(1))
    if not values.is_json(text := "".join(pieces)):
        raise Malformed
    return text


def _in_string(emit: Emit) -> Emit:
    return lambda text: emit(values.quoted(text)[1:-1])


def read_tags(cursor: Cursor, emit: Emit, tags: Tags, tool: Tool, enforced: bool) -> Parsing[None]:
    """Read arguments written as tags, and pass them on as a JSON object."""
    key_open, close = marker(tags.key_open), marker(tags.close)
    declared = values.properties(tool.parameters)
    opening = "{"
    while (yield from cursor.expect(key_open, close)) == key_open:
        head, _ = yield from cursor.until(tags.value_open)
        key = _key(head, tags)
        emit(f"{opening}{values.quoted(key)}: ")
        opening = ", "
        schema = declared.get(key, {})
        allowed = values.types(schema, tool.parameters)
        surely_json = enforced and bool(allowed) and "string" not in allowed
        if tags.text_attributes not in tags.json_attributes:
            allowed = {"string"} if tags.text_attributes in head else set()
        elif enforced and values.raw_choices(schema, tool.parameters) is None:
            allowed = set()  # The grammar has made it JSON, strings too.
        if tags.padded and (yield from cursor.next_character()) == "\n":
            cursor.take(1)
        if "string" in allowed or not (yield from _read_tagged_json(cursor, emit, tags, surely_json)):
            value = RawValue(emit, allowed)
            yield from _read_raw(cursor, value.add, _closers(tags), (key_open, close))
            value.end()
    emit("{}" if opening == "{" else "}")


def _key(head: str, tags: Tags) -> str:
    after_key = marker(tags.text_attributes).partition(" ")[0]
    if tags.text_attributes.startswith('" '):
        after_key = '" '  # The quote that ends the key, and not one of an attribute's.
    key = (head.rsplit(after_key, 1)[0] if after_key else head).strip()
    return key.replace("&quot;", '"').replace("&amp;", "&") if tags.escaped_keys else key


def _closers(tags: Tags) -> tuple[str, ...]:
    return tags.value_close, tags.padding + tags.value_close


def _read_tagged_json(cursor: Cursor, emit: Emit, tags: Tags, sure: bool) -> Parsing[bool]:
    """Read a JSON object, array or string, or take nothing and return False. If not `sure`, it is sent whole."""
    cursor.mark()
    yield from cursor.spaces()
    if (yield from cursor.next_character()) in '{["':
        if sure:
            cursor.commit()
            yield from read_json(cursor, emit)
            yield from cursor.expect(tags.value_close)
            return True
        with suppress(Malformed, CutShort):
            text = yield from whole_json(cursor)
            yield from cursor.expect(tags.value_close)
            yield from cursor.spaces()
            if (yield from cursor.comes((marker(tags.key_open), marker(tags.close)))):
                cursor.commit()
                emit(text)
                return True
    cursor.rewind()
    return False


class RawValue:
    """Raw text as a JSON value. It flows from the moment that it can only be a string."""

    def __init__(self, emit: Emit, allowed: set[str]) -> None:
        self._emit = emit
        self._allowed = allowed
        self._start = ""
        self._held: list[str] | None = []
        if allowed == {"string"}:
            self._flow()

    def add(self, text: str) -> None:
        if self._held is None:
            _in_string(self._emit)(text)
            return
        self._held.append(text)
        self._start = (self._start + text).lstrip()[:_MAX_LOOKAHEAD]
        if not values.may_be_other(self._start, self._allowed):
            self._flow()

    def end(self) -> None:
        self._emit('"' if self._held is None else values.coerced("".join(self._held), self._allowed))

    def _flow(self) -> None:
        self._emit(values.quoted("".join(self._held or ()))[:-1])
        self._held = None


def _read_raw(cursor: Cursor, emit: Emit, closers: tuple[str, ...], followers: tuple[str, ...]) -> Parsing[None]:
    """Read text with no escapes. A closer ends it only before one of the `followers`, and is data elsewhere."""
    while closer := (yield from cursor.scan(closers, emit)):
        gap = yield from cursor.spaces()
        if (yield from cursor.comes(followers)):
            return
        cursor.put_back(gap)
        emit(closer)
    raise CutShort


def read_literal(cursor: Cursor, emit: Emit, syntax: Literal) -> Parsing[None]:
    """Read arguments written as a literal with bare keys, and pass them on as a JSON object."""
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
    if depth > MAX_DEPTH:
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
    """Read a quoted string as JSON. Returns False if none comes next."""
    quote = yield from cursor.accept(syntax.quote or "'", '"')
    if quote is None:
        return False
    emit('"')
    if quote == syntax.quote:
        yield from _read_raw(cursor, _in_string(emit), (quote,), (",", ":", "]", "}"))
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
