"""Server-sent events, from bytes and to bytes."""

import re
from codecs import BOM_UTF8
from typing import NamedTuple

MAX_EVENT_BYTES = 32 * 2**20

DONE = b"data: [DONE]\n\n"
# No blank line follows: some SDK releases take that for an empty event and crash.
KEEP_ALIVE = b": ping\n"

_DATA_LINE = re.compile(rb"^data(?::|$)", re.MULTILINE)


def encode_event(data: bytes) -> bytes:
    """One event. `data` is a single line."""
    return b"data: " + data + b"\n\n"


class LineSplitter:
    """Splits reads into lines, with their endings. It works on bytes, since text also splits at U+2028."""

    def __init__(self, limit: int) -> None:
        """A line that passes `limit` is handed over unfinished, for the caller to refuse."""
        self._limit = limit
        self._unfinished = bytearray()
        self._after_cr = False
        self._first = True

    def feed(self, data: bytes) -> list[bytes]:
        lines = data.splitlines(keepends=True)
        if not lines:
            return lines
        if self._after_cr and lines[0] == b"\n":
            del lines[0]
        last = data[-1]
        self._after_cr = last == 13
        rest = lines.pop() if last not in (10, 13) else b""
        if lines and (self._unfinished or self._first):
            self._unfinished += lines[0]
            lines[0] = self.flush()
        if rest:
            self._unfinished += rest
            if len(self._unfinished) > self._limit + len(BOM_UTF8):
                lines.append(self.flush())
        return lines

    @property
    def buffered(self) -> int:
        return len(self._unfinished)

    @property
    def between_lines(self) -> bool:
        return not (self._unfinished or self._after_cr)

    def flush(self) -> bytes:
        """Take the line so far."""
        line, self._unfinished = bytes(self._unfinished), bytearray()
        first, self._first = self._first, False
        return line.removeprefix(BOM_UTF8) if first else line


class EventSplitter:
    """Splits reads into the bytes of whole events, as both ends of a resumed stream count them.

    Every line then ends in a line feed. A block without data is no event, and is left out.
    """

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._after_cr = False

    @property
    def buffered(self) -> int:
        return len(self._unfinished)

    def feed(self, data: bytes) -> list[bytes]:
        if not data:
            return []
        ends_a_cr, self._after_cr = self._after_cr, data.endswith(b"\r")
        data = data.removeprefix(b"\n") if ends_a_cr else data
        searched = max(len(self._unfinished) - 1, 0)
        self._unfinished += data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
        if self._unfinished.find(b"\n\n", searched) < 0:
            return []
        *blocks, rest = bytes(self._unfinished).split(b"\n\n")
        self._unfinished = bytearray(rest)
        return [block + b"\n\n" for block in blocks if _DATA_LINE.search(block)]


class ServerSentEvent(NamedTuple):
    data: str
    event: str = "message"
    id: str = ""
    """The last event id that the stream has set."""
    retry: int | None = None
    """The last reconnection time that the stream has set, in milliseconds."""


class EventTooLarge(ValueError):
    """An event passed the decoder's limit. `events` holds those that the same read completed before it."""

    def __init__(self, limit: int, events: list[ServerSentEvent]) -> None:
        super().__init__(f"A server-sent event is larger than {limit} bytes.")
        self.events = events


class SSEDecoder:
    """An incremental decoder that follows the WHATWG event-stream rules."""

    def __init__(self, *, max_event_bytes: int = MAX_EVENT_BYTES) -> None:
        self._limit = max_event_bytes
        self._lines = LineSplitter(max_event_bytes)
        self._data = bytearray()
        self._event = b""
        self._id = ""
        self._retry: int | None = None
        self._overflowed = False

    def feed(self, data: bytes) -> list[ServerSentEvent]:
        """The events that these bytes complete. As the standard says, one with no blank line is never sent."""
        events: list[ServerSentEvent] = []
        for line in () if self._overflowed else self._lines.feed(bytes(data)):
            line = line.rstrip(b"\r\n")
            if len(line) > self._limit or len(self._data) > self._limit:
                self._overflowed = True
                break
            if line:
                name, _, value = line.partition(b":")
                self._set(name, value.removeprefix(b" "))
                continue
            if self._data:
                text, kind = self._data[:-1].decode(errors="replace"), self._event.decode(errors="replace")
                events.append(ServerSentEvent(text, kind or "message", self._id, self._retry))
            self._data, self._event = bytearray(), b""
        if self._overflowed or len(self._data) > self._limit:
            raise EventTooLarge(self._limit, events)
        return events

    def _set(self, name: bytes, value: bytes) -> None:
        if name == b"data":
            self._data += value + b"\n"
        elif name == b"event":
            self._event = value
        elif name == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif name == b"retry" and value.isdigit() and len(value) < 20:
            self._retry = int(value)
