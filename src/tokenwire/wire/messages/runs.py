"""Runs of deltas that differ only in their text. Most of a stream is one, and the rules need see only its start."""

import re
from collections.abc import Callable

import msgspec

from tokenwire.core.json import Json
from tokenwire.wire.blocks.sinks import TextConsumer
from tokenwire.wire.framing.framer import Follower

_decode = msgspec.json.Decoder(dict).decode
_decode_text = msgspec.json.Decoder(str).decode
# Anthropic pads each event with spaces, to hide the token's length.
_LAST_TEXT = re.compile(rb'("[^"\\]*+(?:\\.[^"\\]*+)*+") *+\} *+\}\n\n')


def _before_last_text(event: Json, raw: bytes, field: str) -> bytes | None:
    """An event's JSON up to its text, if nothing but braces follows that."""
    start = re.search(rb'[{,] *"%b" *: *' % field.encode(), raw)
    if not (start and _LAST_TEXT.fullmatch(raw + b"\n\n", start.end())):
        return None
    before = raw[: start.end()]
    return before if _decode(before + b"0}}") == event | {"delta": event["delta"] | {field: 0}} else None


def follower(
    event: Json, raw: bytes, field: str, keep: Callable[[str], bool] | None, take: TextConsumer
) -> Follower | None:
    """Follows events that are `raw` with other text in the delta's `field`. `keep` may refuse a text."""
    if not (before := _before_last_text(event, raw, field)):
        return None
    head = b"event: content_block_delta\ndata: "
    start, match = head + before, _LAST_TEXT.match
    head_length, start_length = len(head), len(start)

    def follow(data: bytes, position: int) -> int:
        if not (data.startswith(start, position) and (rest := match(data, position + start_length))):
            return 0
        try:
            text = _decode_text(rest[1])
        except ValueError:
            return 0
        if not text or (keep and not keep(text)):
            return 0
        end = rest.end()
        take(text, data[position + head_length : end - 2])
        return end

    return follow
