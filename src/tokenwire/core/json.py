"""JSON objects, and what it costs to parse them."""

import re
from typing import Any

Json = dict[str, Any]

MAX_NESTING = 128
SURROGATE = re.compile("[\ud800-\udfff]")


def count_values(text: str, limit: int) -> int:
    """An upper bound on the values in a JSON text, without parsing it. It passes `limit` only if the values do.

    Parsing costs time and memory by the value and not by the byte: `[[],[],…]` takes 25 times its size.
    """
    if (count := _separators(text)) <= limit:
        return count
    text = text.replace("\\\\", "").replace('\\"', "")
    # A value has at most a key and a string, and the split below would be as costly as the parse.
    if (strings := text.count('"') // 2) > 2 * limit:
        return strings
    return _separators("".join(text.split('"')[::2]))


def _separators(text: str) -> int:
    return text.count(",") + text.count("[") + text.count("{")
