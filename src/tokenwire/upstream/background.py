"""The stream of a background response. Its client resumes by the upstream's sequence numbers, so it is not repaired."""

from collections.abc import AsyncIterator, Callable
from functools import partial

from tokenwire.core.errors import ApiError
from tokenwire.core.events import Usage
from tokenwire.core.offload import offload
from tokenwire.core.record import current
from tokenwire.core.response import Piece, Stream
from tokenwire.sse import EventTooLarge, SSEDecoder
from tokenwire.upstream.client import Reply
from tokenwire.upstream.envelopes import json_or_none
from tokenwire.upstream.headers import without
from tokenwire.upstream.relayed_stream import cutting_on_failure, upstream_failed
from tokenwire.wire.responses.shapes import read_usage

_FAILURES = ("error", "response.failed")
_ENDINGS = ("response.completed", "response.incomplete", "response.cancelled", *_FAILURES)


class _Watcher:
    """Passes whole lines on, so that no read's end can hide a key, and notes how the response ends."""

    def __init__(self, redact: Callable[[bytes], bytes]) -> None:
        self.began = self.ended = self.failed = False
        self.usage: Usage | None = None
        self.backlog = 0
        """The bytes since the last whole event."""
        self._redact = redact
        self._decoder = SSEDecoder()
        self._line = bytearray()

    def feed(self, data: bytes) -> bytes:
        self.backlog += len(data)
        try:
            events = self._decoder.feed(data)
        except EventTooLarge as error:
            raise ApiError(str(error), status=502) from None
        for event in events:
            self.began, self.backlog = True, len(data)
            if not isinstance(value := json_or_none(event.data), dict):
                continue
            if (kind := value.get("type", event.event)) in _ENDINGS:
                self.ended, self.failed = True, self.failed or kind in _FAILURES
                self.usage = read_usage(response) if isinstance(response := value.get("response"), dict) else None
        whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if not whole:
            self._line += data
            return b""
        lines, self._line = bytes(self._line) + data[:whole], bytearray(data[whole:])
        return self._redact(lines)


def watched(reply: Reply, redact: Callable[[bytes], bytes], *, resumed: bool = False) -> Stream:
    """The stream as it comes. One that stops before its last event cuts the caller's connection."""

    async def pieces() -> AsyncIterator[Piece]:
        watcher, record = _Watcher(redact), current()
        while data := await reply.read():
            yield Piece(await offload(partial(watcher.feed, data), watcher.backlog + len(data)), True)
        # A client may resume after the last event, and then nothing is left to send.
        if not watcher.ended and (watcher.began or watcher.backlog or not resumed):
            # Some servers leave out the last event's blank line.
            rest = await offload(partial(watcher.feed, b"\n\n"), watcher.backlog)
            if not watcher.ended:
                raise ApiError("The upstream's stream ended before its response did.", status=502)
            yield Piece(rest, True)
        if watcher.failed:
            record.fail(upstream_failed())
        if not resumed:  # A response that is read again has cost nothing more.
            record.usage = watcher.usage

    headers = without(reply.headers, frozenset({b"content-length"}))
    return Stream(cutting_on_failure(pieces()), None, headers, relayed=True)
