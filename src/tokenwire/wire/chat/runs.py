"""Runs of chunks that differ only in their text. Most of a stream is one, and the rules need see only its start.

Once two chunks in a row have one shape, and the second has left at once with nothing held back, every further chunk
of that shape would meet the same rules with the same result. Its text is then cut straight out of its bytes.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import msgspec

from tokenwire.core.json import Json
from tokenwire.wire.chat.chunks import ChunkRepairer
from tokenwire.wire.chat.delta import REASONING_FIELDS, TEXT_FIELDS
from tokenwire.wire.chat.outbox import Outbox
from tokenwire.wire.findings import Findings
from tokenwire.wire.values import dumps

_decode_text = msgspec.json.Decoder(str).decode
_VALUES = {
    field: re.compile(rb'"%b"\s*:\s*("(?:[^"\\]++|\\.)*+")' % field.encode())
    for field in (*TEXT_FIELDS, "text", "arguments")
}
# OpenAI ends each chunk with random padding, to hide the token's length.
_PADDING_KEY = b',"obfuscation":"'
_PADDING = re.compile(rb',"obfuscation":"[A-Za-z0-9]*"\}')


class Shape(NamedTuple):
    """A chunk's bytes around its text."""

    field: str
    before: bytes
    after: bytes
    padded: bool


class TextPosition(NamedTuple):
    """Where a run's text belongs in the answer."""

    choice: int
    field: str
    call: int | None


TextConsumer = Callable[[str, bytes], None]
"""Takes each text of a run, with the bytes of its exact chunk."""


class RunSink(Protocol):
    def run(self, place: TextPosition) -> TextConsumer: ...


def _flat(holder: Json, but: str) -> bool:
    """Whether no field but one is a list or an object, which may be counted or appended to chunk by chunk."""
    return not any(isinstance(value, list | dict) for key, value in holder.items() if key != but)


def _only_text(chunk: Json) -> tuple[str, str] | None:
    """The field and the text of a chunk that adds one text and nothing else."""
    choices = chunk.get("choices")
    if type(choices) is not list or len(choices) != 1 or chunk.get("usage") is not None:
        return None
    entry: Any = choices[0]
    if type(entry) is not dict or entry.get("finish_reason") or not _flat(entry, "delta"):
        return None
    holder = entry.get("delta", {"text": entry.get("text")})
    said = [item for item in holder.items() if item[1] and item[0] != "role"] if type(holder) is dict else []
    if len(said) != 1 or not _flat(holder, "tool_calls"):
        return None
    match said[0]:
        case ("tool_calls", [{"index": _, "function": {"arguments": str(text), **other}, **more}]):
            return None if other or more or not text else ("arguments", text)
        case (field, str(text)) if field in (TEXT_FIELDS if "delta" in entry else ("text",)):
            return field, text
    return None


def shape_of(chunk: Json, data: bytes) -> Shape | None:
    found = _only_text(chunk)
    if not found or data.count(b'"%b"' % found[0].encode()) != 1:
        return None
    value = _VALUES[found[0]].search(data)
    if not value or _decode_text(value[1]) != found[1]:
        return None
    cut = data.rfind(_PADDING_KEY, value.end())
    padded = cut > 0 and bool(_PADDING.fullmatch(data, cut))
    return Shape(found[0], data[: value.start(1)], data[value.end() : cut if padded else None], padded)


class Runs:
    """Finds where a run starts, and makes the framer's shortcut for the rest of it."""

    def __init__(self, sink: RunSink, repairer: ChunkRepairer, outbox: Outbox, findings: Findings) -> None:
        self._sink = sink
        self._repairer = repairer
        self._outbox = outbox
        self._findings = findings
        self._last: Shape | None = None

    def study(self, chunk: Any, raw: bytes | None, read: Callable[[], None]) -> Callable[[bytes], bool] | None:
        """Have `read` take a chunk through the rules. If a run starts with it, return the shortcut."""
        shape = shape_of(chunk, raw) if raw and type(chunk) is dict else None
        repeated = shape == self._last and self._repairer.settled
        self._last = shape
        if not (shape and repeated):
            read()
            return None
        sent, tally = self._outbox.sent, self._findings.tally()
        read()
        if self._outbox.sent != sent + 1 or not self._repairer.settled:
            return None
        repaired, untouched = self._outbox.last
        if (shape.field == "text") != (repaired["object"] == "text_completion"):
            return None  # Repair moves the text.
        exact = shape if untouched else shape_of(repaired, dumps(repaired))
        if not exact or exact.padded != shape.padded:
            return None
        if exact.field != shape.field and not {exact.field, shape.field} <= {*REASONING_FIELDS}:
            return None
        entry = repaired["choices"][0]
        call = entry["delta"]["tool_calls"][0]["index"] if shape.field == "arguments" else None
        place = TextPosition(entry["index"], exact.field, call)
        return self._follower(shape, None if untouched else exact, place, self._findings.since(tally))

    def _follower(
        self, shape: Shape, exact: Shape | None, place: TextPosition, note_again: Callable[[], None] | None
    ) -> Callable[[bytes], bool]:
        _, before, after, padded = shape
        take, keep = self._sink.run(place), self._repairer.choices[place.choice].keeper(place.field, place.call)

        def follow(data: bytes) -> bool:
            end = data.rfind(_PADDING_KEY) if padded else len(data)
            if not (data.startswith(before) and data.endswith(after, 0, end)):
                return False
            if padded and not _PADDING.fullmatch(data, end):
                return False
            try:
                text = _decode_text(data[len(before) : end - len(after)])
            except ValueError:
                return False
            if not text or (keep and not keep(text)):
                return False
            if note_again:
                note_again()
            take(text, exact.before + dumps(text) + exact.after + data[end:] if exact else data)
            return True

        return follow
