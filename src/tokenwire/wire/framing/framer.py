"""From bytes to JSON values: server-sent events as servers really send them, and captures as people save them."""

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, Protocol

import msgspec

from tokenwire.core.json import MAX_NESTING
from tokenwire.core.offload import checkpoint
from tokenwire.sse import MAX_EVENT_BYTES, LineSplitter
from tokenwire.wire import rules
from tokenwire.wire.findings import Findings
from tokenwire.wire.framing.keep_alives import NAMES, is_keep_alive_text
from tokenwire.wire.framing.tail import Tail
from tokenwire.wire.rules import Rule
from tokenwire.wire.values import LENIENT_JSON, MAX_VALUES, TooLarge, check_nesting, check_values, dumps, excerpt

_decode = msgspec.json.Decoder().decode
_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?')
_BETWEEN_VALUES = re.compile(r"\s*(?:data:\s*)?")
_NONSTANDARD = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|NaN|Infinity")
# Behind a second BOM, a progress meter or a logger's prefix. Dropping the line would leave a hole in the answer.
_DISPLACED_DATA = re.compile(rb'(?<![a-z_-])data ?: ?(?=\{\s*"|\[DONE\])', re.IGNORECASE)
_CURL_TRACE = re.compile(rb"[{}] \[\d+ bytes data\]")
_ERROR_STATUS = re.compile(rb"HTTP/\S+ [45]")
_ONE_EVENT = re.compile(rb"data: ([^\r\n]{1,4096}+)\n\n")
_MAX_RUN_TOGETHER = 250_000
_SLICE_BYTES = 64 * 1024
_KEEP_ALIVE_NAMES = tuple(name.encode() for name in NAMES)


Follower = Callable[[bytes, int], int]
"""Takes the whole event at a position in some bytes and returns its end, or leaves it and returns 0."""


class Ending(Enum):
    DONE = auto()
    CLOSED = auto()
    """The bytes ran out between events."""
    CUT = auto()
    """The bytes ran out inside an event."""
    UNMARKED = auto()
    """A list of chunks ran out, and such a list has no [DONE] to miss."""


class Receiver(Protocol):
    """The reader of one API, which says what the framed values mean."""

    ended: bool
    holding: bool
    """The last event has come, and waits only for the body to end without an error."""

    def event(self, value: Any, raw: bytes | None) -> None:
        """Take an event's value. `raw` is its own bytes, where they are fit to send on."""

    def event_line(self, line: bytes) -> None:
        """Take the `event:` line that names an event."""

    def keep_alive(self, value: Any, raw: bytes | None) -> None:
        """Take the value of an event that is named as a keep-alive."""

    def document(self, value: Any, first: bool) -> None:
        """Take a value that came with no event around it, as a JSON line or as the whole body."""

    def comment(self, line: bytes) -> None: ...

    def reported_error(self, value: Any) -> None: ...

    def give_up(self, rule: Rule, message: str, code: str | None = None) -> None: ...

    def end(self, ending: Ending, cause: str | None = None) -> None: ...


class _Last(Enum):
    """What the last line was."""

    BLANK = auto()
    DATA = auto()
    COMMENT = auto()


def _depth_change(line: bytes) -> int:
    bare = _STRING.sub(b"", line)
    return bare.count(b"{") + bare.count(b"[") - bare.count(b"}") - bare.count(b"]")


class Framer:
    """Splits bytes into JSON values for a receiver.

    A value goes on as soon as it is whole, without waiting for the blank line that some servers never send.
    """

    receiver: Receiver
    """A reader puts itself here."""

    def __init__(self, *, live: bool) -> None:
        self.findings = Findings()
        self.shortcut: Callable[[bytes], bool] | None = None
        """The receiver may set this to take an event's data unparsed. It returns whether it did."""
        self.watch_tail = False
        """Read on after the stream's end, to report what follows it. Only a checker may take the time."""
        self.named_events = False
        """The API names its events."""
        self.run: Follower | None = None
        """The shortcut of such an API."""
        self.named = False
        """The event being delivered has an `event:` line of its own."""
        self.raw: bytes | None = None
        """The bytes of the value being delivered, where they are fit to send on."""
        self._after_run = False
        """The last read ended with an event of the run."""
        self._live = live
        self._lines = LineSplitter(MAX_EVENT_BYTES)
        self._events = 0
        self._last = _Last.BLANK
        self._event_name = b""
        self._reported = False
        """The open event is an error, and the receiver has had it."""
        self._in_headers = False
        self.stray: bytes | None = None
        """The start of the first line that was no part of an event."""
        self._tail = Tail(self.findings, live=live)
        self._done = False
        self._status_line = b""
        self._latest: Any = None
        """The value of the event that is still open."""
        self._bare = False
        """Values come as JSON lines, or as one document."""
        self._pending = bytearray()
        self._depth = 0

    @property
    def ended(self) -> bool:
        """Whether no more bytes are wanted."""
        return self.receiver.ended and not self._watching

    @property
    def holding(self) -> bool:
        return self.receiver.holding

    @property
    def _watching(self) -> bool:
        # Where the reader gave up, the stream itself has not ended.
        findings = self.findings
        has_ended = self._done or findings.has(rules.STREAM_FAILED) or (self._bare and not findings.has_failure)
        return self.watch_tail and has_ended and not self._tail.seen_enough

    @property
    def unfinished(self) -> bytes:
        """The data of an event that the stream was cut in."""
        return bytes(self._pending)

    @property
    def buffered(self) -> int:
        """The bytes of the event that is not whole yet."""
        return self._lines.buffered + len(self._pending)

    def feed(self, data: bytes) -> None:
        # A live stream's usual read is one whole event, and mostly one for the shortcut.
        if self.shortcut and self._between_events() and (whole := _ONE_EVENT.fullmatch(data)):
            self.findings.position = self._events + 1
            if self.shortcut(whole[1]):
                self._events += 1
                return
        if len(data) <= _SLICE_BYTES:
            # A read that ended with an event of a run left the framer between events.
            position = self.run(data, 0) if self.run and self._after_run else 0
            if position:
                self.findings.position = self._events = self._events + 1
            if position < len(data):
                self._read(data, position)
            return
        for start in range(0, len(data), _SLICE_BYTES):
            checkpoint()
            if not self.ended:
                self._read(data[start : start + _SLICE_BYTES])

    def _read(self, data: bytes, position: int = 0) -> None:
        """Read named events one by one, since any of them may start a run. The rest is read by lines."""
        self._after_run = False
        while self.named_events and position < len(data) and not self.receiver.ended:
            if self.run and self._between_events():
                position = self._follow(data, position, self.run)
                self._after_run = position == len(data)
            end = data.find(b"\n\n", position) + 2
            if end < 2 or data.startswith(b"\n", end):
                break
            self._read_lines(self._lines.feed(data[position:end]))
            position = end
        if position < len(data):
            self._read_lines(self._lines.feed(data[position:]))

    def _follow(self, data: bytes, position: int, follow: Follower) -> int:
        while end := follow(data, position):
            self.findings.position = self._events = self._events + 1
            position = end
        return position

    def _read_lines(self, lines: list[bytes], last: bool = False) -> None:
        idle = False  # Between events, where more blank lines mean nothing.
        try:
            for line in lines:
                if idle and line.isspace():
                    continue
                if self.receiver.ended:
                    if not self._watching:
                        return
                    self._tail.line(line, self._events + 1, last)
                elif line == b"\n" and self._last is _Last.DATA and not (self._pending or self._event_name):
                    self._last, idle = _Last.BLANK, False
                else:
                    idle = self._line(line, last)
        except TooLarge as limit:
            self.receiver.give_up(rules.EVENT_TOO_LARGE, f"An event has {limit}.")

    def _between_events(self) -> bool:
        busy = self._pending or self._event_name or self._bare or self.receiver.ended
        return self._last is _Last.BLANK and not busy and self._lines.between_lines

    def end(self, cause: str | None) -> None:
        if line := self._lines.flush():
            self._read_lines([line], last=True)
        if self._event_name == b"error" and not self.receiver.ended:
            self._read_lines([b"\n"])
            self._report_bare_name()
        if (receiver := self.receiver).ended:
            return
        if not self._events and _ERROR_STATUS.match(self._status_line):
            receiver.give_up(rules.UNREADABLE, f"The server answered {excerpt(self._status_line)}.")
        elif not self._events and self.stray and not self._pending:
            receiver.give_up(rules.UNREADABLE, f"This is not an event stream: {excerpt(self.stray)}")
        elif self._pending:
            receiver.end(Ending.CUT, cause)
        else:
            receiver.end(Ending.UNMARKED if self._bare and not self._live else Ending.CLOSED, cause)

    def _line(self, ended_line: bytes, last: bool) -> bool:
        """Read a line, and return whether it was a blank one between events."""
        line = ended_line.rstrip(b"\r\n")
        if len(line) + len(self._pending) > MAX_EVENT_BYTES:
            self.receiver.give_up(rules.EVENT_TOO_LARGE, f"An event is larger than {MAX_EVENT_BYTES >> 20} MiB.")
        elif self._in_headers:
            self._in_headers = bool(line.strip())
        elif self._pending and self._bare:
            self._data(line, last)
        elif line.startswith(b"data:"):
            self._data_line(line, ended_line, last)
        elif not (line := line.strip()):
            self._blank()
            return True
        elif line.startswith(b":"):
            if self._last is _Last.BLANK:
                self._last = _Last.COMMENT
            self.findings.position = self._events + 1
            self.receiver.comment(line)
        elif line.startswith(b"data:"):
            self._data_line(line, ended_line, last)
        else:
            self._other(line, last)
        return False

    def _data_line(self, line: bytes, ended_line: bytes, last: bool) -> None:
        findings = self.findings
        self._bare = False
        if self._pending:
            findings.note(rules.SSE_MULTILINE, line.rstrip())
        else:
            findings.position = self._events + 1
            if self._last is _Last.DATA:
                findings.note(rules.SSE_NO_BLANK_LINE, "the next `data:` line")
        if ended_line[len(line) :].startswith(b"\r"):
            findings.note(rules.SSE_LINE_ENDING, "a carriage return")
        if line[5:6] not in (b" ", b""):
            findings.note(rules.SSE_NO_SPACE, line[:20].rstrip())
        self._last = _Last.DATA
        self._data(line[5:].strip(), last)

    def _blank(self) -> None:
        if self._pending:
            self._parse_pending(last=False)
        elif self._event_name == b"error" and not self._reported:
            if self.named_events and self._last is not _Last.DATA:
                return  # Some servers put a blank line before the data.
            # The name may follow the data, or come with none.
            self._report(self._latest if self._last is _Last.DATA else "")
        elif self._last is _Last.COMMENT:
            self.findings.note(rules.SSE_EMPTY_EVENT, "a comment, then a blank line")
        self._last, self._event_name, self._reported = _Last.BLANK, b"", False

    def _other(self, line: bytes, last: bool) -> None:
        findings = self.findings
        findings.position = self._events + 1
        name, _, value = line.partition(b":")
        if name == b"event":
            if self.named_events:
                self._report_bare_name()
            if self.receiver.ended:
                return
            self.receiver.event_line(line)
            self._event_name, self._reported = b"error" if b"error" in value.lower() else value.strip(), False
        elif name == b"error":
            self._event_name = name
            self._data(value.strip(), last=False)
        elif self.receiver.holding and not (line.startswith(b'{"') or line == b"{" or _DISPLACED_DATA.search(line)):
            self._tail.line(line, self._events + 1, last)
        elif not line.startswith((b"{", b'["', b"[{")) and (displaced := _DISPLACED_DATA.search(line)):
            findings.note(rules.SSE_OTHER_LINE, line)
            self._bare, self._last = False, _Last.DATA
            self._data(line[displaced.end() :], last)
        elif line.startswith((b"{", b"[")) and not (self._pending or _CURL_TRACE.fullmatch(line)):
            self._bare = True
            if self._live and not self._events:
                findings.note(rules.NOT_A_STREAM, line)
            self._data(line, last)
        elif line.startswith(b"HTTP/") and not self._events:
            self._in_headers, self._status_line = True, line
        elif not last or not self._events:
            findings.note(rules.SSE_OTHER_LINE, line)
            self.stray = self.stray or line[:200]

    def _data(self, data: bytes, last: bool) -> None:
        if len(data) > MAX_VALUES:
            check_values(data)
        if not self._pending and (self.named_events or self._event_name != b"error"):
            if self.shortcut and not self._bare and self.shortcut(data):
                self._events += 1
                return
            if len(data) == 6 and data.upper() == b"[DONE]" and self._event_name != b"error":
                self._end_with_done()
                return
            try:
                value = _decode(data)
            except (ValueError, RecursionError):
                pass
            else:
                self._deliver(value, data)
                return
        self._pending += data + b"\n"
        self._depth += _depth_change(data)
        if self._depth <= 0:
            self._parse_pending(last)

    def _parse_pending(self, last: bool) -> None:
        """Parse what the fast decoder cannot: several lines, several values in a line, or what strict JSON forbids."""
        data = bytes(self._pending).strip()
        check_values(data)
        text, position, values = data.decode(errors="surrogateescape"), 0, []
        try:
            while position < len(text) and not text.startswith("[DONE]", position):
                value, position = LENIENT_JSON.raw_decode(text, position)
                values.append(value)
                if len(values) > _MAX_RUN_TOGETHER:
                    raise TooLarge(f"more than {_MAX_RUN_TOGETHER:,} others run together with it")
                position = _BETWEEN_VALUES.match(text, position).end()  # type: ignore[union-attr]
        except RecursionError:
            raise TooLarge(f"JSON nested more than {MAX_NESTING} levels deep") from None
        except ValueError:
            if last:  # The stream was cut inside an event, or a shell's prompt follows the last one.
                self._deliver_all(values)
                return
            values = []
        self._pending, self._depth = bytearray(), 0
        if not values:
            self._not_json(data)
            return
        if len(values) > 1 or position < len(text):
            self.findings.note(rules.SSE_NO_BLANK_LINE, "several events on one line")
        if _NONSTANDARD.search(_STRING.sub(b"", data)) or re.search("[\udc80-\udcff\x00-\x09\x0b-\x1f]", text):
            self.findings.note(rules.JSON_NONSTANDARD, data)
        self._deliver_all(values)
        if position < len(text) and not self.receiver.ended:
            self._end_with_done()
            self._read_tail(text[position + len("[DONE]") :].encode(errors="surrogateescape"))

    def _end_with_done(self) -> None:
        self._events += 1
        self._done = True
        self.receiver.end(Ending.DONE)

    def _read_tail(self, rest: bytes) -> None:
        if self._watching:
            self._tail.line(rest, self._events + 1, last=True)

    def _deliver_all(self, values: list[Any]) -> None:
        for value in values:
            checkpoint()
            if not self.receiver.ended:
                self._deliver(value, None)
            elif self._watching:
                self._read_tail(dumps(value))

    def _not_json(self, data: bytes) -> None:
        self._events, self.raw = self._events + 1, None
        if self._event_name == b"error":
            self._report(data.decode(errors="replace"))
        elif is_keep_alive_text(data.decode(errors="replace")) or self._event_name in _KEEP_ALIVE_NAMES:
            self.receiver.keep_alive(data.decode(errors="replace") or "an empty event", None)
        else:
            # It may have held text, so going on would hide a hole in the answer.
            self.receiver.give_up(rules.JSON_INVALID, f"An event is not JSON: {excerpt(data)}")

    def _report_bare_name(self) -> None:
        if self._event_name == b"error" and not (self._reported or self.receiver.ended):
            self._report(self._latest if self._last is _Last.DATA else "")

    def _report(self, error: Any) -> None:
        self._reported = True
        self.receiver.reported_error(error)

    def _deliver(self, value: Any, raw: bytes | None) -> None:
        if raw is None or (len(raw) > 2 * MAX_NESTING and raw.count(b"[") + raw.count(b"{") > MAX_NESTING):
            check_nesting(value)
        self._events += 1
        self._latest, self.raw, self.named = value, raw, bool(self._event_name)
        if self._event_name == b"error":
            self._report(value)
        elif self._bare:
            self.receiver.document(value, first=self._events == 1)
        elif self._event_name in _KEEP_ALIVE_NAMES:
            self.receiver.keep_alive(value, raw)
        else:
            self.receiver.event(value, raw)
