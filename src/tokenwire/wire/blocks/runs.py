"""Runs of deltas that differ only in their text. Most of a stream is one, and the rules need see only its start."""

from collections.abc import Callable

import msgspec

from tokenwire.core.json import Json
from tokenwire.wire.blocks.sinks import TextConsumer

_decode = msgspec.json.Decoder(dict).decode
# OpenAI pads each delta at random, to hide the token's length.
_PADDING = "obfuscation"
_NUMBER = "sequence_number"


def follower(
    event: Json, path: tuple[str, ...], keep: Callable[[str], object] | None, take: TextConsumer
) -> Callable[[bytes], bool]:
    """A function that takes an event's JSON if it is `event` with the next number, and other text at `path`."""
    inner, field = path if len(path) == 2 else (None, path[0])
    model = {key: value for key, value in event.items() if key not in (_PADDING, _NUMBER)}
    if inner:
        model[inner] = dict(model[inner])
    del (model[inner] if inner else model)[field]
    number = event.get(_NUMBER)

    def follow(data: bytes) -> bool:
        nonlocal number
        try:
            given = _decode(data)
            text = (given[inner] if inner else given).pop(field)
        except (ValueError, RecursionError, LookupError, AttributeError, TypeError):
            return False
        if type(given.pop(_PADDING, "")) is not str or (number is not None and given.pop(_NUMBER, None) != number + 1):
            return False
        if type(text) is not str or not text or given != model:
            return False
        if number is not None:
            number += 1
        if keep:
            keep(text)
        take(text, data)
        return True

    return follow
