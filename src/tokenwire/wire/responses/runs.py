"""Runs of exact deltas for one text. Most of a stream is one, and the rules need see only its start."""

import re
from collections.abc import Callable

import msgspec

from tokenwire.core.json import Json
from tokenwire.wire.blocks.sinks import TextConsumer
from tokenwire.wire.framing.framer import Follower
from tokenwire.wire.responses.outbox import NUMBER, Outbox

_EVENT = re.compile(rb"event: (.{1,200}+)\ndata: (\{.{1,4096}+)(?<=\})\n\n")
_CARRIAGE_RETURN = ord("\r")
_UNSET = msgspec.UNSET


class _Delta(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: str
    delta: str
    item_id: str
    output_index: int
    content_index: int | msgspec.UnsetType = _UNSET
    summary_index: int | msgspec.UnsetType = _UNSET
    sequence_number: int | msgspec.UnsetType = _UNSET
    logprobs: tuple[()] | None = None
    obfuscation: str = ""


_decode = msgspec.json.Decoder(_Delta).decode


def follower(event: Json, out: Outbox, keep: Callable[[str], int], take: TextConsumer) -> Follower:
    """Follows deltas that are `event` with other text, and with the next number if it has one.

    `keep` stores a text and returns its size, or refuses it with 0.
    """
    name, numbered, budget, match = event["type"].encode(), NUMBER in event, out.budget, _EVENT.match
    kind, item_id, output_index = event["type"], event["item_id"], event["output_index"]
    content_index, summary_index = event.get("content_index", _UNSET), event.get("summary_index", _UNSET)
    room = budget.room

    def follow(data: bytes, position: int) -> int:
        nonlocal room
        if not (whole := match(data, position)):
            return 0
        given_name, raw = whole.groups()
        try:
            delta = _decode(raw)
        except ValueError:
            return 0
        text = delta.delta
        room -= len(text)
        if (
            given_name != name
            or delta.type != kind
            or delta.item_id != item_id
            or delta.output_index != output_index
            or delta.content_index != content_index
            or delta.summary_index != summary_index
            or delta.sequence_number != (out.sent if numbered else _UNSET)
            or not text
            or room < 0
            or _CARRIAGE_RETURN in raw
            or not (size := keep(text))
        ):
            return 0
        budget.kept += size
        out.sent += 1
        out.received += 1
        take(text, raw)
        return whole.end()

    return follow
