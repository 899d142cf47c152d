"""JSON as other servers write it."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from tokenwire.core.json import Json

MAX_NESTING = 128
MAX_ITEMS = 1024
"""The most choices in a stream, or calls in a choice."""
UNLIKELY = -9999.0
"""OpenAI's logprob for a token that is impossible or unknown."""

SURROGATE = re.compile("[\ud800-\udfff]")


class TooLarge(Exception):
    """Input past one of the reader's limits. The message says which."""


def copied(value: Any, room: int = MAX_NESTING) -> Any:
    """A deep copy that holds only what JSON can."""
    if isinstance(value, str | int) or value is None:
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else UNLIKELY if value < 0 else None
    if not room:
        raise TooLarge(f"JSON nested more than {MAX_NESTING} levels deep")
    if isinstance(value, Mapping):
        return {str(key): copied(item, room - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [copied(item, room - 1) for item in value]
    return str(value)


def whole_characters(text: str) -> str:
    """Surrogate pairs joined, and lone halves replaced."""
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
    """Short and printable, whatever a server sent."""
    if isinstance(value, bytes):
        value = value[: 4 * length].decode(errors="replace")
    text = value if isinstance(value, str) else dumps(value).decode()
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text[:length])
    return shown + "…" * (len(text) > length)


def set_aside(holder: Json, key: str) -> None:
    """Take a value out of a field whose type it breaks, without losing it."""
    if (value := holder.pop(key, None)) not in (None, ""):
        holder[f"native_{key}"] = value
