"""How the pieces of a field add up to its value in the whole answer.

Objects merge by key and lists grow. The tables name the exceptions, by field.
"""

import base64
import binascii
from typing import Any

from tokenwire.core.json import SURROGATE, Json
from tokenwire.wire.values import whole_characters

# Inside a delta, these strings come in pieces. Any other is a label if it never changes, and text if it does.
_JOINED = frozenset(
    {"content", "refusal", "reasoning", "reasoning_content", "reasoning_text", "thinking", "text", "transcript"}
    | {"summary", "input"}
)
_LAST_WINS = frozenset({"role", "id", "type", "format", "channel", "status", "signature", "thought_signature"})
# Lists whose entries are sent again whole, where others grow by pieces.
_RESENT_ENTRIES = frozenset({"executed_tools"})
# Beside a delta, these lists have one item per token. Any other is sent again whole.
_PER_TOKEN = frozenset({"token_ids", "tokens", "token_logprobs", "top_logprobs", "text_offset", "content", "refusal"})


class JoinedText:
    """A string's pieces, joined once, late."""

    __slots__ = ("always_join", "pieces")

    def __init__(self, always_join: bool = True) -> None:
        self.pieces: list[str] = []
        self.always_join = always_join

    def value(self) -> str:
        return "".join(self.pieces if self.always_join or len(set(self.pieces)) > 1 else self.pieces[:1])


class _Base64(JoinedText):
    def value(self) -> str:
        if not any(piece.endswith("=") for piece in self.pieces[:-1]):
            return super().value()
        try:
            return base64.b64encode(b"".join(map(base64.b64decode, self.pieces))).decode()
        except (binascii.Error, ValueError):
            return super().value()


class _Entries:
    """A list whose objects merge when they have the same type and index."""

    def __init__(self, field: str) -> None:
        self.items: list[Any] = []
        self._field = field
        self._by_key: dict[tuple[str, int], Json] = {}
        self._indexed: bool | None = None

    def add(self, entries: list[Any]) -> None:
        for entry in entries:
            index = entry.get("index") if isinstance(entry, dict) else None
            if self._indexed is None:
                self._indexed = type(index) is int
            if type(index) is not int:
                self.items.append(entry)
            elif not self._indexed:
                # Repair numbered it, for SDKs that merge by index.
                self.items.append({key: value for key, value in entry.items() if key != "index"})
            else:
                self._merge((str(entry.get("type")), index), entry)

    def _merge(self, key: tuple[str, int], entry: Json) -> None:
        known = self._by_key.get(key)
        if known is None or (known.get("id") and entry.get("id") and known["id"] != entry["id"]):
            known = self._by_key[key] = {}
            self.items.append(known)
        (merge_latest if self._field in _RESENT_ENTRIES else merge_delta)(known, entry)


def merge_delta(into: Json, delta: Json, parent: str = "") -> None:
    for key, value in delta.items():
        known = into.get(key)
        if isinstance(value, str) and key not in _LAST_WINS:
            if not isinstance(known, JoinedText):
                joined = key in _JOINED or parent in ("function", "function_call", "custom")
                known = into[key] = _Base64() if (parent, key) == ("audio", "data") else JoinedText(joined)
            known.pieces.append(value)
        elif isinstance(value, dict):
            if not isinstance(known, dict):
                known = into[key] = {}
            merge_delta(known, value, key)
        elif isinstance(value, list):
            if not isinstance(known, _Entries):
                known = into[key] = _Entries(key)
            known.add(value)
        elif known is None or value not in (None, ""):
            into[key] = value


def merge_latest(into: Json, fields: Json, *, per_token: bool = False) -> None:
    """Merge fields beside the delta, where the last value that says anything wins."""
    for key, value in fields.items():
        known = into.get(key)
        if isinstance(value, dict):
            if not isinstance(known, dict):
                known = into[key] = {}
            merge_latest(known, value, per_token=per_token)
        elif per_token and key in _PER_TOKEN and isinstance(value, list):
            if not isinstance(known, list):
                known = into[key] = []
            known += value
        elif known is None or value not in (None, "", []):
            # A content filter's verdict on one chunk holds for the answer.
            into[key] = value if not (known is True and key in ("filtered", "detected")) else True


def value_of(merged: Any) -> Any:
    """Plain JSON, sharing nothing with `merged`."""
    if isinstance(merged, JoinedText | str):
        text = merged if isinstance(merged, str) else merged.value()
        return whole_characters(text) if not text.isascii() and SURROGATE.search(text) else text
    if isinstance(merged, dict):
        return {key: value_of(value) for key, value in merged.items()}
    if isinstance(merged, _Entries | list):
        return [value_of(item) for item in (merged.items if isinstance(merged, _Entries) else merged)]
    return merged
