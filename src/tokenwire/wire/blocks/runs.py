"""Runs of deltas that differ only in their text. Most of a stream is one, and the rules need see only its start."""

import re
from collections.abc import Callable

import msgspec

from tokenwire.core.json import Json
from tokenwire.wire.blocks.sinks import TextConsumer
from tokenwire.wire.framing.framer import Follower

_decode = msgspec.json.Decoder(dict).decode
_decode_text = msgspec.json.Decoder(str).decode
_REST_OF_EVENT = re.compile(rb"[^\r\n]{1,4096}+(?<=\})\n\n")
# Anthropic pads each event with spaces, and OpenAI with a field, to hide the token's length.
_LAST_TEXT = re.compile(rb'("[^"\\]*+(?:\\.[^"\\]*+)*+") *+\} *+\}\n\n')
_PADDING = "obfuscation"
_NUMBER = "sequence_number"
_Keep = Callable[[str], object] | None


def follower(event: Json, raw: bytes, path: tuple[str, ...], keep: _Keep, take: TextConsumer) -> Follower:
    """Follows events that are `event` with other text at `path`, and with the next number if it has one."""
    head = b"event: %b\ndata: " % event["type"].encode()
    if len(path) == 2 and _NUMBER not in event and (before := _before_last_text(event, raw, *path)):
        return _by_bytes(head, before, keep, take)
    return _by_value(head, event, path, keep, take)


def _before_last_text(event: Json, raw: bytes, inner: str, field: str) -> bytes | None:
    """An event's JSON up to its text, if nothing but braces follows that."""
    start = re.search(rb'[{,] *"%b" *: *' % field.encode(), raw)
    if not (start and _LAST_TEXT.fullmatch(raw + b"\n\n", start.end())):
        return None
    before = raw[: start.end()]
    return before if _decode(before + b"0}}") == event | {inner: event[inner] | {field: 0}} else None


def _by_bytes(head: bytes, before: bytes, keep: _Keep, take: TextConsumer) -> Follower:
    start, match = head + before, _LAST_TEXT.match
    head_length, start_length = len(head), len(start)

    def follow(data: bytes, position: int) -> int:
        if not (data.startswith(start, position) and (rest := match(data, position + start_length))):
            return 0
        try:
            text = _decode_text(rest[1])
        except ValueError:
            return 0
        if not text:
            return 0
        if keep:
            keep(text)
        end = rest.end()
        take(text, data[position + head_length : end - 2])
        return end

    return follow


def _by_value(head: bytes, event: Json, path: tuple[str, ...], keep: _Keep, take: TextConsumer) -> Follower:
    inner, field = path if len(path) == 2 else (None, path[0])
    model = {key: value for key, value in event.items() if key not in (_PADDING, _NUMBER)}
    if inner:
        model[inner] = dict(model[inner])
    del (model[inner] if inner else model)[field]
    number, start = event.get(_NUMBER), head + b"{"
    if type(number) is not int:
        number = None

    def follow(data: bytes, position: int) -> int:
        nonlocal number
        if not (data.startswith(start, position) and (rest := _REST_OF_EVENT.match(data, position + len(head)))):
            return 0
        raw = rest[0][:-2]
        try:
            given = _decode(raw)
            text = (given[inner] if inner else given).pop(field)
        except (ValueError, RecursionError, LookupError, AttributeError, TypeError):
            return 0
        if type(given.pop(_PADDING, "")) is not str or (number is not None and given.pop(_NUMBER, None) != number + 1):
            return 0
        if type(text) is not str or not text or given != model:
            return 0
        if number is not None:
            number += 1
        if keep:
            keep(text)
        take(text, raw)
        return rest.end()

    return follow
