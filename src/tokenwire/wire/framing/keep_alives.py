"""Keep-alives, in the guises that servers and relays give them."""

import re
from typing import Any

from tokenwire.wire.failures import is_sign_of_life

NAMES = ("ping", "pong", "keepalive", "keep-alive", "keep_alive", "heartbeat")
_NAME = "|".join(NAMES)
# A relay that puts `data: ` before every line wraps comments and `event:` lines too, and two relays do it twice.
_TEXT = re.compile(
    rf"""(?:data:\s*)*+(?: :(?!\s*[\[{{"]).* | (?:id|retry):\s*[\w-]*
    | (?:event:)?[\[\]:\s]*+(?:null|\{{\s*\}}|\{{\s*"type":\s*"(?:{_NAME})"\s*\}}|{_NAME}|keep\ alive)?[\[\]:\s]*+
    | (?:{_NAME})[-+:.,TZ\d\s]*+ )""",
    re.IGNORECASE | re.VERBOSE,
)


def is_keep_alive_text(text: str) -> bool:
    """Whether an event's data, which is not JSON, holds nothing of an answer."""
    return bool(_TEXT.fullmatch(text))


def is_keep_alive(value: Any) -> bool:
    """Whether an event's JSON value says only that the server is still there."""
    if isinstance(value, dict):
        kind = value.get("type")
        if kind is None:
            return not value or is_sign_of_life(value)
        return kind in NAMES and not value.get("error")
    return is_keep_alive_text(value) if isinstance(value, str) else value is None or value == []
