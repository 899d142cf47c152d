"""JSON that is still arriving: whether it can become valid, and its value so far."""

import json
import re
from enum import Enum, auto
from typing import Any

from tokenwire.core.json import MAX_NESTING, SURROGATE
from tokenwire.core.offload import checkpoint
from tokenwire.wire.values import whole_characters

_SPACE = re.compile(r"[ \t\r\n]*")
_STRING_BODY = re.compile(r'(?:[^"\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_ESCAPE_START = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?)?")
_WORD = re.compile(r"[-+.\w]{1,4000}", re.ASCII)
_NUMBER_START = re.compile(r"-?(?:(?:0|[1-9]\d*)(?:\.\d*)?(?:[eE][-+]?\d*)?)?")
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?")
_LITERALS = {"true": True, "false": False, "null": None}
_NOTHING: Any = object()


class _Next(Enum):
    VALUE = auto()
    FIRST_VALUE = auto()
    KEY = auto()
    FIRST_KEY = auto()
    COLON = auto()
    COMMA = auto()
    END = auto()


class PartialJson:
    """An incremental JSON parser. It reads each character once, however the text is cut."""

    def __init__(self) -> None:
        self.broken = False
        """No continuation can make this JSON."""
        self._next = _Next.VALUE
        self._open: list[Any] = []
        self._keys: list[str] = []
        self._root: Any = None
        self._string: list[str] | None = None
        self._rest = ""

    @property
    def complete(self) -> bool:
        return self._next is _Next.END and not self.broken

    def feed(self, text: str) -> None:
        text, position, self._rest = self._rest + text, 0, ""
        while position < len(text) and not self.broken:
            if self._string is not None:
                position = self._in_string(self._string, text, position)
            elif (position := _end(_SPACE, text, position)) < len(text):
                position = self._token(text, position)

    def value(self) -> Any:
        """What has come, with open strings and containers closed. A key waits for its value. None if nothing has."""
        value = _NOTHING
        if self._next in (_Next.VALUE, _Next.FIRST_VALUE):
            if self._string is not None:
                self._string[:] = ["".join(self._string)]
                value = _finished(self._string[0].rstrip(_HIGH_SURROGATES))
            elif _NUMBER.fullmatch(self._rest):
                value = json.loads(self._rest)
        for container, key in zip(reversed(self._open), reversed(self._keys), strict=True):
            inner, value = value, container.copy()
            if inner is not _NOTHING:
                _put(value, key, inner)
        return self._root if value is _NOTHING else value

    def _in_string(self, pieces: list[str], text: str, position: int) -> int:
        end = _end(_STRING_BODY, text, position)
        body = text[position:end]
        pieces.append(json.loads(f'"{body}"', strict=False) if "\\" in body else body)
        if text.startswith('"', end):
            string, self._string = _finished("".join(pieces)), None
            if self._next in (_Next.KEY, _Next.FIRST_KEY):
                self._keys[-1], self._next = string, _Next.COLON
            else:
                self._place(string)
            return end + 1
        self._rest = text[end:]
        self.broken = not _ESCAPE_START.fullmatch(self._rest)
        return len(text)

    def _token(self, text: str, position: int) -> int:
        character, expected = text[position], self._next
        wants_value = expected in (_Next.VALUE, _Next.FIRST_VALUE)
        in_object = bool(self._open) and isinstance(self._open[-1], dict)
        closing = "}" if in_object else "]"
        if character == '"' and (wants_value or expected in (_Next.KEY, _Next.FIRST_KEY)):
            self._string = []
        elif character in "{[" and wants_value and len(self._open) < MAX_NESTING:
            self._open.append({} if character == "{" else [])
            self._keys.append("")
            self._next = _Next.FIRST_KEY if character == "{" else _Next.FIRST_VALUE
        elif character == closing and expected in (_Next.COMMA, _Next.FIRST_KEY, _Next.FIRST_VALUE):
            self._keys.pop()
            self._place(self._open.pop())
        elif character == ":" and expected is _Next.COLON:
            self._next = _Next.VALUE
        elif character == "," and expected is _Next.COMMA:
            self._next = _Next.KEY if in_object else _Next.VALUE
        elif wants_value and (word := _WORD.match(text, position)):
            self._word(word[0], may_grow=word.end() == len(text))
            return word.end()
        else:
            self.broken = True
        return position + 1

    def _word(self, word: str, may_grow: bool) -> None:
        if word in _LITERALS:
            self._place(_LITERALS[word])
        elif may_grow and (_NUMBER_START.fullmatch(word) or any(name.startswith(word) for name in _LITERALS)):
            self._rest = word
        elif _NUMBER.fullmatch(word):
            self._place(json.loads(word))
        else:
            self.broken = True

    def _place(self, value: Any) -> None:
        checkpoint()
        if self._open:
            _put(self._open[-1], self._keys[-1], value)
            self._next = _Next.COMMA
        else:
            self._root, self._next = value, _Next.END


class ArgumentsSoFar:
    """Parses on demand, and goes on from where it was when deltas are asked in order."""

    def __init__(self) -> None:
        self.fragments: list[str] = []
        self._parser = PartialJson()
        self._fed = 0

    def parse(self, count: int) -> Any:
        if count < self._fed:
            self._parser, self._fed = PartialJson(), 0
        self._parser.feed("".join(self.fragments[self._fed : count]))
        self._fed = count
        return self._parser.value()


_HIGH_SURROGATES = "".join(map(chr, range(0xD800, 0xDC00)))


def _end(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _finished(string: str) -> str:
    return whole_characters(string) if not string.isascii() and SURROGATE.search(string) else string


def _put(container: Any, key: str, value: Any) -> None:
    if isinstance(container, dict):
        container[key] = value
    else:
        container.append(value)
