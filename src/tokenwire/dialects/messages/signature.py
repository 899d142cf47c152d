"""The signature of a thinking block. It proves nothing, and carries the thinking that a client asked not to see."""

from base64 import b64decode, b64encode
from contextlib import suppress

# Twelve bytes, so that the whole signature is one piece of base64, as Anthropic's are.
_VERSION = b64encode(b"tokenwire:1:").decode()


def sign(omitted: str) -> str:
    return _VERSION + b64encode(omitted.encode(errors="replace")).decode()


def omitted_thinking(signature: str) -> str:
    """Empty for another server's signature."""
    if signature.startswith(_VERSION):
        with suppress(ValueError):
            return b64decode(signature.removeprefix(_VERSION)).decode()
    return ""
