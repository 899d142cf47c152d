"""From bytes to JSON values: server-sent events as servers really send them, and captures as people save them."""

import json
import re
from enum import Enum, auto
from typing import Any, Protocol

import msgspec

from tokenwire.sse import MAX_EVENT_BYTES, LineSplitter
from tokenwire.wire import rules
from tokenwire.wire.chat.runs import Runs
from tokenwire.wire.findings import Findings
from tokenwire.wire.rules import Rule
from tokenwire.wire.values import MAX_NESTING, TooLarge, copied, excerpt

_decode = msgspec.json.Decoder().decode
_lenient = json.JSONDecoder(strict=False)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?')
_BETWEEN_VALUES = re.compile(r"\s*(?:data:\s*)?")
_NONSTANDARD = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|NaN|Infinity")
# Behind a second BOM, a progress meter or a logger's prefix. Dropping the line would leave a hole in the answer.
_DISPLACED_DATA = re.compile(rb'(?<![a-z_-])data ?: ?(?=\{\s*"|\[DONE\])', re.IGNORECASE)
_CURL_TRACE = re.compile(rb"[{}] \[\d+ bytes data\]")
_ERROR_STATUS = re.compile(rb"HTTP/\S+ [45]")
_ONE_EVENT = re.compile(rb"data: ([^\r\n]{1,4096}+)\n\n")
_CHUNK_KEYS = {"choices", "usage", "error"}
_KEEP_ALIVES = (b"", b"null", b"{}", b"ping", b"pong", b"keepalive", b"keep-alive", b"heartbeat")


class Ending(Enum):
    DONE = auto()
    CLOSED = auto()
    """The bytes ran out between events."""
    CUT = auto()
    """The bytes ran out inside an event."""
    UNMARKED = auto()
    """A list of chunks ran out, and such a list has no [DONE] to miss."""


class Receiver(Protocol):
    ended: bool
    runs: Runs | None

    def chunk(self, value: Any, raw: bytes | None) -> None:
        """`raw` is the value's own bytes, where they are fit to send on."""

    def whole_answer(self, value: dict[str, Any]) -> None: ...

    def comment(self, line: bytes) -> None: ...

    def reported_error(self, value: Any) -> None: ...

    def give_up(self, rule: Rule, message: str) -> None: ...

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
    """Hands a value on as soon as it is whole, without waiting for the blank line that some servers never send."""

    def __init__(self, receiver: Receiver, findings: Findings, *, live: bool) -> None:
        self._receiver = receiver
        self._findings = findings
        self._live = live
        self._lines = LineSplitter(MAX_EVENT_BYTES)
        self._events = 0
        self._last = _Last.BLANK
        self._event_name = b""
        self._in_headers = False
        self._stray: bytes | None = None
        self._status_line = b""
        self._latest: Any = None
        """The value of the event that is still open."""
        self._bare = False
        """Values come as JSON lines, or as one document."""
        self._pending = bytearray()
        self._depth = 0

    def feed(self, data: bytes) -> None:
        # A live stream's usual read is one whole event, and mostly the next of a run.
        runs = self._receiver.runs
        if runs and runs.follow and self._between_events() and (whole := _ONE_EVENT.fullmatch(data)):
            self._findings.position = self._events + 1
            if runs.follow(whole[1]):
                self._events += 1
                return
        for line in self._lines.feed(data):
            if self._receiver.ended:
                return
            if line == b"\n" and self._last is _Last.DATA and not (self._pending or self._event_name):
                self._last = _Last.BLANK
            else:
                self._line(line)

    def _between_events(self) -> bool:
        busy = self._pending or self._event_name or self._bare or self._receiver.ended
        return self._last is _Last.BLANK and not busy and self._lines.between_lines

    def end(self, cause: str | None) -> None:
        receiver, line = self._receiver, self._lines.flush()
        if line and not receiver.ended:
            self._line(line, last=True)
        if receiver.ended:
            return
        if self._event_name == b"error":
            self._blank()
        elif not self._events and _ERROR_STATUS.match(self._status_line):
            receiver.give_up(rules.UNREADABLE, f"The server answered {excerpt(self._status_line)}.")
        elif not self._events and self._stray and not self._pending:
            receiver.give_up(rules.UNREADABLE, f"This is not an event stream: {excerpt(self._stray)}")
        elif self._pending:
            receiver.end(Ending.CUT, cause)
        else:
            receiver.end(Ending.UNMARKED if self._bare and not self._live else Ending.CLOSED, cause)

    def _line(self, ended_line: bytes, last: bool = False) -> None:
        line = ended_line.rstrip(b"\r\n")
        if len(line) + len(self._pending) > MAX_EVENT_BYTES:
            self._receiver.give_up(rules.EVENT_TOO_LARGE, f"An event is larger than {MAX_EVENT_BYTES >> 20} MiB.")
        elif self._in_headers:
            self._in_headers = bool(line.strip())
        elif self._pending and self._bare:
            self._data(line, last)
        elif line.startswith(b"data:"):
            self._data_line(line, ended_line, last)
        elif not (line := line.strip()):
            self._blank()
        elif line.startswith(b"data:"):
            self._data_line(line, ended_line, last)
        else:
            self._other(line, last)

    def _data_line(self, line: bytes, ended_line: bytes, last: bool) -> None:
        findings = self._findings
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
        elif self._event_name == b"error":
            # The name may follow the data, or come with none.
            self._receiver.reported_error(self._latest if self._last is _Last.DATA else "")
        elif self._last is _Last.COMMENT:
            self._findings.note(rules.SSE_EMPTY_EVENT, "a comment, then a blank line")
        self._last, self._event_name = _Last.BLANK, b""

    def _other(self, line: bytes, last: bool) -> None:
        findings = self._findings
        findings.position = self._events + 1
        name, _, value = line.partition(b":")
        if not name:
            self._last = _Last.DATA if self._last is _Last.DATA else _Last.COMMENT
            self._receiver.comment(line)
        elif name == b"event":
            findings.note(rules.SSE_EVENT_LINE, line)
            self._event_name = b"error" if b"error" in value.lower() else value.strip()
        elif name == b"error":
            self._event_name = name
            self._data(value.strip(), last=False)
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
            self._stray = self._stray or line[:200]

    def _data(self, data: bytes, last: bool) -> None:
        if not self._pending and self._event_name != b"error":
            runs = self._receiver.runs
            if runs and runs.follow and not self._bare and runs.follow(data):
                self._events += 1
                return
            if len(data) == 6 and data.upper() == b"[DONE]":
                self._events += 1
                self._receiver.end(Ending.DONE)
                return
            try:
                value = _decode(data)
            except (ValueError, RecursionError):
                pass
            else:
                self._deliver(value, data, data)
                return
        self._pending += data + b"\n"
        self._depth += _depth_change(data)
        if self._depth <= 0:
            self._parse_pending(last)

    def _parse_pending(self, last: bool) -> None:
        """The slow path: several lines, several values in a line, or what strict JSON forbids."""
        data = bytes(self._pending).strip()
        text, position, values = data.decode(errors="surrogateescape"), 0, []
        try:
            while position < len(text) and not text.startswith("[DONE]", position):
                value, position = _lenient.raw_decode(text, position)
                values.append(copied(value))
                position = _BETWEEN_VALUES.match(text, position).end()  # type: ignore[union-attr]
        except (RecursionError, TooLarge):
            self._too_deep()
            return
        except ValueError:
            if last:  # The stream was cut inside an event, or a shell's prompt follows the last one.
                self._deliver_all(values, data)
                return
            values = []
        self._pending, self._depth = bytearray(), 0
        if not values:
            self._not_json(data)
            return
        if len(values) > 1 or position < len(text):
            self._findings.note(rules.SSE_NO_BLANK_LINE, "several events on one line")
        if _NONSTANDARD.search(_STRING.sub(b"", data)) or re.search("[\udc80-\udcff\x00-\x09\x0b-\x1f]", text):
            self._findings.note(rules.JSON_NONSTANDARD, data)
        self._deliver_all(values, data)
        if position < len(text) and not self._receiver.ended:
            self._receiver.end(Ending.DONE)

    def _deliver_all(self, values: list[Any], data: bytes) -> None:
        for value in values:
            if not self._receiver.ended:
                self._deliver(value, data, None)

    def _not_json(self, data: bytes) -> None:
        self._events += 1
        if self._event_name == b"error":
            self._receiver.reported_error(data.decode(errors="replace"))
        elif data.lower().strip(b"[]: ") in _KEEP_ALIVES or self._event_name in _KEEP_ALIVES[3:]:
            self._findings.note(rules.EVENT_NOT_A_CHUNK, data or "an empty event")
        else:
            # It may have held text, so going on would hide a hole in the answer.
            self._receiver.give_up(rules.JSON_INVALID, f"An event is not JSON: {excerpt(data)}")

    def _too_deep(self) -> None:
        self._receiver.give_up(rules.EVENT_TOO_LARGE, f"An event is nested more than {MAX_NESTING} levels deep.")

    def _deliver(self, value: Any, data: bytes, raw: bytes | None) -> None:
        if len(data) > 2 * MAX_NESTING and data.count(b"[") + data.count(b"{") > MAX_NESTING:
            try:
                copied(value)
            except TooLarge:
                self._too_deep()
                return
        self._events += 1
        self._latest = value
        if self._event_name == b"error":
            self._receiver.reported_error(value)
        elif self._event_name in _KEEP_ALIVES[3:] and not (isinstance(value, dict) and _CHUNK_KEYS & value.keys()):
            self._findings.note(rules.EVENT_NOT_A_CHUNK, value)
        elif not self._bare:
            self._receiver.chunk(value, raw)
        elif self._events == 1 and _is_whole_answer(value):
            self._receiver.whole_answer(value)
        else:
            for chunk in value if isinstance(value, list) else [value]:
                if not self._receiver.ended:
                    self._receiver.chunk(chunk, None)


def _is_whole_answer(value: Any) -> bool:
    choices = value.get("choices") if isinstance(value, dict) else None
    if not (isinstance(choices, list) and choices and value.get("object") != "chat.completion.chunk"):
        return False
    return all(
        isinstance(choice, dict)
        and (
            (isinstance(choice.get("message"), dict) and not choice.get("delta"))
            or (isinstance(choice.get("message"), dict) and choice.get("finish_reason"))
            or ("text" in choice and choice.get("finish_reason") and value.get("usage"))
        )
        for choice in choices
    )
