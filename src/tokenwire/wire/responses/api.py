"""Responses in the table of APIs."""

from tokenwire.core.json import Json
from tokenwire.wire.blocks.api import block_api
from tokenwire.wire.responses.fold import ResponsesFold
from tokenwire.wire.responses.grammar import PART_LISTS
from tokenwire.wire.responses.reader import ResponsesReader
from tokenwire.wire.responses.rules import RESPONSES_RULES


def _recognises(value: Json) -> bool:
    kind = value.get("type")
    if isinstance(kind, str):
        return kind.startswith("response.") or (kind in ("error", "keepalive") and "sequence_number" in value)
    return value.get("object") == "response"


def _adds_tokens(event: Json) -> bool:
    """A delta does, and so does an item that is no mere frame for text: a call, or encrypted reasoning."""
    if event["type"] == "response.output_item.added":
        return event["item"]["type"] not in PART_LISTS
    if event["type"] == "response.output_item.done":
        return bool(event["item"].get("encrypted_content"))
    return bool(event.get("delta"))


RESPONSES = block_api(
    "responses",
    "Responses",
    RESPONSES_RULES,
    ResponsesReader,
    ResponsesFold,
    recognises=_recognises,
    adds_tokens=_adds_tokens,
)
