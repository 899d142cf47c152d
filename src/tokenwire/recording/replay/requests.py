"""When two requests are the same, and how they differ when they are not."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from tokenwire.core.json import count_values
from tokenwire.core.offload import between_objects, checkpoint
from tokenwire.core.text import common_length
from tokenwire.recording.redaction import safe_query

_MAX_VALUES = 1_000_000
_VERSIONS = re.compile(r"\A(/v1)+(?=/|\Z)")
_NAME = re.compile(r"[A-Za-z_]\w{0,39}", re.ASCII)
_REDACTED = re.compile(r"\*{4,}")
_SHOWN_CHARACTERS = 60
_SHOWN_BEFORE = 20
_SHOWN_STEPS = 12
_ABSENT = object()


def route_name(method: str, path: str) -> str:
    """A route as replay names it. Anthropic's SDK adds a /v1 of its own to a base URL, and others add none."""
    return f"{method} /v1{_VERSIONS.sub('', path).removesuffix('/')}"


def parse(body: bytes, query: str) -> Any:
    """What tells a request from others on its route: its JSON, or its bytes, or without a body its query."""
    if not body:
        # What a recording withholds of a query may be a key.
        return {name: value for name, value in parse_qsl(safe_query(query)) if value != "redacted"}
    with suppress(ValueError, RecursionError):
        text = body.decode(json.detect_encoding(body), "surrogatepass")
        if count_values(text, _MAX_VALUES) <= _MAX_VALUES:
            return json.loads(text, parse_float=_number, object_hook=between_objects)
    # A form has a new boundary each time that it is sent.
    return body.replace(body.partition(b"\r\n")[0], b"--") if body.startswith(b"--") else body


def _number(text: str) -> int | float:
    """JavaScript writes 1 where Python writes 1.0."""
    return int(number) if (number := float(text)).is_integer() else number


def digest(request: Any) -> bytes:
    """Equal for parsed bodies that differ only in the order of their keys."""
    canonical = request if isinstance(request, bytes) else json.dumps(request, sort_keys=True).encode()
    return hashlib.sha256(canonical).digest()


class Difference(NamedTuple):
    """A place where two requests part."""

    steps: tuple[str | int, ...]
    given: Any
    recorded: Any

    @property
    def path(self) -> str:
        text = "".join(map(_step, self.steps[:_SHOWN_STEPS])) + "..." * (len(self.steps) > _SHOWN_STEPS)
        return text.removeprefix(".") or "the body"

    @property
    def weight(self) -> float:
        """1, or less for texts that begin and end alike, as a prompt does that holds the time."""
        given, recorded = self.given, self.recorded
        if not (isinstance(given, str) and isinstance(recorded, str)):
            return 1
        start = common_length(given, recorded)
        shared = start + common_length(given[start:][::-1], recorded[start:][::-1])
        return 1 - shared / max(len(given), len(recorded))

    @property
    def is_redaction(self) -> bool:
        """Whether the texts are the same, if each run of asterisks in the recorded one stands for any text."""
        if not (isinstance(self.given, str) and isinstance(self.recorded, str) and _REDACTED.search(self.recorded)):
            return False
        first, *middle, last = _REDACTED.split(self.recorded)
        position = len(first)
        for part in middle:
            if (position := self.given.find(part, position)) < 0:
                return False
            position += len(part)
        return self.given.startswith(first) and self.given.endswith(last, position)

    def __str__(self) -> str:
        given, recorded, start = self.given, self.recorded, 0
        if isinstance(given, str) and isinstance(recorded, str) and max(len(given), len(recorded)) > _SHOWN_CHARACTERS:
            start = max(common_length(given, recorded) - _SHOWN_BEFORE, 0)
        return f"{self.path} is {_shown(given, start)}, and was {_shown(recorded, start)}"


def differences(given: Any, recorded: Any) -> Iterator[Difference]:
    """Where two parsed bodies differ, in the order of the given one."""
    # A stack, because a body may be nested deeper than Python recurses.
    stack = [Difference((), given, recorded)]
    while stack:
        steps, ours, theirs = place = stack.pop()
        if isinstance(ours, dict) and isinstance(theirs, dict):
            inner = [(key, ours.get(key, _ABSENT), theirs.get(key, _ABSENT)) for key in ours | theirs]
        elif isinstance(ours, list) and isinstance(theirs, list):
            inner = _aligned(ours, theirs)
        else:
            # To Python, True is 1.
            if ours != theirs or type(ours) is not type(theirs):
                yield place
            continue
        checkpoint()
        stack += (Difference((*steps, step)[: _SHOWN_STEPS + 1], *pair) for step, *pair in reversed(inner))


def _aligned(given: list[Any], recorded: list[Any]) -> list[tuple[Any, Any, Any]]:
    """Pair two lists' items. Equal tails are paired with each other, so one inserted message is one difference."""
    shorter, longer = sorted((len(given), len(recorded)))
    tail = 0
    while tail < shorter < longer and given[-1 - tail] == recorded[-1 - tail]:
        tail += 1

    def padded(items: list[Any]) -> list[Any]:
        gap = len(items) - tail
        return [*items[:gap], *[_ABSENT] * (longer - len(items)), *items[gap:]]

    return list(zip(range(longer), padded(given), padded(recorded), strict=True))


def _step(step: str | int) -> str:
    return f".{step}" if isinstance(step, str) and _NAME.fullmatch(step) else f"[{_shown(step)}]"


def _shown(value: Any, start: int = 0) -> str:
    """A value as short, printable JSON. A text is shown from `start`."""
    if value is _ABSENT:
        return "absent"
    if isinstance(value, bytes):
        return f"{len(value):,} bytes that are no JSON"
    if isinstance(value, str):
        end = start + _SHOWN_CHARACTERS
        text = json.dumps("..." * bool(start) + value[start:end] + "..." * (end < len(value)), ensure_ascii=False)
    elif len(text := json.dumps(value, ensure_ascii=False)) > _SHOWN_CHARACTERS:
        text = text[:_SHOWN_CHARACTERS] + "..."
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
