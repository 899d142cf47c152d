"""Custom tools take free text. A model calls one as a function whose only argument is that text."""

import json
import re
from contextlib import suppress

from tokenwire.core.json import Json

PARAMETERS: Json = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as plain text."}},
    "required": ["input"],
    "additionalProperties": False,
}

_OPENING = re.compile(r'\s*\{\s*"input"\s*:\s*"')
_LONGEST_OPENING = 256
_BODY = re.compile(r'(?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u]|\\u(?=[0-9a-fA-F]{0,3}[^0-9a-fA-F]))*+')
_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])')


def as_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


def _whole_characters(text: str) -> str:
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


class InputReader:
    """The text inside a call's arguments, as they arrive."""

    def __init__(self) -> None:
        self._before: list[str] | None = []
        """The arguments so far, until the string opens."""
        self._length = 0
        self._cut_escape = ""
        self._half_pair = ""
        self._closed = False
        self._after = ""
        """The first character after the string, white space apart."""

    @property
    def broken(self) -> bool:
        """The string never ended, or ended at a quote that should have been escaped. Only part of it was read."""
        return self._before is None and not (self._closed and self._after in ("", ",", "}"))

    def feed(self, arguments: str) -> str:
        if self._before is not None:
            self._before.append(arguments)
            if self._length > _LONGEST_OPENING:
                return ""
            self._length += len(arguments)
            opening = _OPENING.match(arguments := "".join(self._before), 0, _LONGEST_OPENING)
            if not opening:
                return ""
            self._before, arguments = None, arguments[opening.end() :]
        if self._closed:
            self._after = self._after or arguments.lstrip()[:1]
            return ""
        return self._unescaped(self._cut_escape + arguments)

    def _unescaped(self, source: str) -> str:
        body = _BODY.match(source)
        assert body
        self._cut_escape = source[body.end() :]
        self._closed = self._cut_escape.startswith('"')
        self._after = self._cut_escape[1:].lstrip()[:1] if self._closed else ""
        # An escape that JSON lacks, such as a pattern's `\d`, stays as written.
        text = self._half_pair + _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), body[0])
        self._half_pair = text[-1] if "\ud800" <= text[-1:] <= "\udbff" and not self._closed else ""
        return _whole_characters(text.removesuffix(self._half_pair))

    def rest(self) -> str:
        """The input of a model that wrote it another way: under another name, after other keys, or bare."""
        arguments = "".join(self._before or ())
        with suppress(ValueError, RecursionError):
            value = json.loads(arguments, strict=False)
            if isinstance(value, dict):
                value = next(iter(value.values())) if len(value) == 1 else value.get("input")
            if isinstance(value, str):
                return _whole_characters(value)
        return arguments
