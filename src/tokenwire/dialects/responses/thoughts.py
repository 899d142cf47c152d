"""Reasoning on its way through a client and back."""

import base64
from contextlib import suppress

from tokenwire.core.json import Json
from tokenwire.dialects.responses.dropped import report_dropped

_VERSION = "tokenwire1."


def packed(text: str) -> str:
    """For `encrypted_content`, the only field that some clients send back. It hides nothing."""
    return _VERSION + base64.b64encode(text.encode()).decode()


def reasoning_of(item: Json) -> str:
    opaque = item.get("encrypted_content") or ""
    if opaque.startswith(_VERSION):
        with suppress(ValueError):
            return base64.b64decode(opaque.removeprefix(_VERSION), validate=True).decode()
    if opaque:
        report_dropped("another server's", "encrypted_content")
    return "\n\n".join(part["text"] for part in item.get("content") or item["summary"])
