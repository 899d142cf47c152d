"""What this server puts in a thinking block's signature and in `encrypted_content`, for a client to send back.

A mark proves nothing and hides nothing. Version 1 carries reasoning as text, and version 2 carries an upstream's
signed reasoning beside it. Clients keep marks in their histories, so every release must read the earlier versions.

    version   encrypted_content          signature                          payload
    1         "tokenwire1." and base64   base64 of "tokenwire:1:" and on    the reasoning's text
    2         "tokenwire2." and base64   base64 of "tokenwire:2:" and on    `Carried` as JSON

Version 2 is written only when there is signed reasoning. A damaged mark, or one of an unknown version, counts as
another server's.
"""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import NamedTuple

import msgspec

from tokenwire.core.json import count_values
from tokenwire.core.request import SignedReasoning

_MOST_VALUES = 10_000


class Carried(msgspec.Struct, frozen=True):
    text: str
    signed: SignedReasoning | None = None


class Mark(NamedTuple):
    """The prefix of each version in one field."""

    first: str
    second: str

    def pack(self, text: str, signed: SignedReasoning | None) -> str:
        if signed:
            return self.second + b64encode(msgspec.json.encode(Carried(text, signed))).decode()
        return self.first + b64encode(text.encode(errors="replace")).decode()

    def unpack(self, value: str) -> Carried | None:
        """None for another server's value, or a damaged one."""
        with suppress(ValueError, RecursionError):
            if value.startswith(self.first):
                return Carried(b64decode(value.removeprefix(self.first), validate=True).decode())
            if value.startswith(self.second):
                text = b64decode(value.removeprefix(self.second), validate=True).decode()
                # The request's own budget of values could not see these.
                if count_values(text, most := min(_MOST_VALUES, len(text) // 8)) <= most:
                    return msgspec.json.decode(text, type=Carried)
        return None


# Twelve bytes each, so that a whole signature is one piece of base64, as Anthropic's are.
SIGNATURE = Mark(b64encode(b"tokenwire:1:").decode(), b64encode(b"tokenwire:2:").decode())
ENCRYPTED_CONTENT = Mark("tokenwire1.", "tokenwire2.")
