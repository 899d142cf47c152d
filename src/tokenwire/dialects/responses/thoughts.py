"""Reasoning on its way through a client and back."""

import base64
from contextlib import suppress

from tokenwire.core.json import Json
from tokenwire.core.request import TextPart
from tokenwire.dialects.content import Location, read_parts, report_dropped, string

_VERSION = "tokenwire1."


def packed(text: str) -> str:
    """Encode reasoning for `encrypted_content`, the only field that some clients send back. It hides nothing."""
    return _VERSION + base64.b64encode(text.encode()).decode()


def reasoning_of(item: Json) -> str:
    """The text of a reasoning item, from whichever field holds it."""
    opaque = string(item, "encrypted_content") or ""
    if opaque.startswith(_VERSION):
        with suppress(ValueError):
            return base64.b64decode(opaque.removeprefix(_VERSION), validate=True).decode()
    if opaque:
        report_dropped("foreign", "encrypted_content")
    parts = read_parts(item.get("content") or item["summary"], Location("input"))
    return "\n\n".join(part.text for part in parts if isinstance(part, TextPart))
