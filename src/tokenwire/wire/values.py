"""JSON as other servers write it."""

import json
import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from tokenwire.core.json import MAX_NESTING, Json, count_values
from tokenwire.core.offload import between_objects

MAX_VALUES = 2_000_000
"""The most JSON values in one event or answer. A token with 20 logprobs has about 200."""
MAX_ITEMS = 1024
"""The most choices in a stream, or calls in a choice."""
UNLIKELY = -9999.0
"""OpenAI's logprob for a token that is impossible or unknown."""


class TooLarge(Exception):
    """Input past one of the reader's limits. The message says which."""


def _finite(number: str | float) -> float | None:
    """A number that JSON can write, or None. Minus infinity is a logprob."""
    if math.isfinite(value := float(number)):
        return value
    return UNLIKELY if value < 0 else None


LENIENT_JSON = json.JSONDecoder(strict=False, parse_float=_finite, parse_constant=_finite, object_hook=between_objects)
"""Takes what msgspec refuses and servers send: NaN, Infinity, control characters and half surrogate pairs."""


def check_values(data: bytes, limit: int = MAX_VALUES) -> None:
    """Raise `TooLarge` if JSON has too many values to parse."""
    if len(data) <= limit:
        return
    # Strings with no comma between them are not JSON, and so escape the count, but the framer splits them apart.
    strings = (data.count(b'"') - data.count(b'\\"')) // 2
    if strings > 2 * limit or count_values(data.decode("latin-1"), limit) > limit:
        raise TooLarge(f"more than {limit:,} JSON values")


def check_nesting(value: Any) -> None:
    """Raise `TooLarge` if parsed JSON is too deep to walk by recursion."""
    level: list[Any] = [[value]]
    for _ in range(MAX_NESTING + 1):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if type(inner) in (dict, list)
        ]
        if not level:
            return
    raise TooLarge(f"JSON nested more than {MAX_NESTING} levels deep")


def copied(value: Any, room: int = MAX_NESTING) -> Any:
    """A deep copy that holds only what JSON can."""
    if isinstance(value, str | int) or value is None:
        return value
    if isinstance(value, float):
        return _finite(value)
    if not room:
        raise TooLarge(f"JSON nested more than {MAX_NESTING} levels deep")
    if isinstance(value, Mapping):
        return {str(key): copied(item, room - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [copied(item, room - 1) for item in value]
    return value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else str(value)


def whole_characters(text: str) -> str:
    """Join surrogate pairs, and replace lone halves."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def dumps(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return whole_characters(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def integer(value: Any) -> int | None:
    """An integer, also from `7.0` or `"7"`."""
    if isinstance(value, str):
        return int(value) if value.isdecimal() and len(value) < 19 else None
    return int(value) if type(value) in (int, float) and abs(value) < 2**63 else None


def excerpt(value: object, length: int = 120) -> str:
    """The start of whatever a server sent, made safe to print."""
    if isinstance(value, bytes):
        value = value[: 4 * length].decode(errors="replace")
    text = value if isinstance(value, str) else dumps(value).decode()
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text[:length])
    return f"{shown}…" if len(text) > length else shown


def set_aside(holder: Json, key: str) -> None:
    """Take a value out of a field whose type it breaks, without losing it."""
    if (value := holder.pop(key, None)) not in (None, ""):
        holder[f"native_{key}"] = value
