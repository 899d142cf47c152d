"""What follows the end of a stream: more events, which are a fault, or what a shell added to a saved capture."""

import re
from contextlib import suppress

import msgspec

from tokenwire.wire import rules
from tokenwire.wire.findings import Findings
from tokenwire.wire.framing.keep_alives import NAMES, is_keep_alive, is_keep_alive_text

_MOST_LINES = 64
_LONGEST_KEEP_ALIVE = 4096
_EVENT = re.compile(rb'error:|\{\s*("|\Z)|\[\{|<[!a-z]|HTTP/\d|.*?data ?: ?\{', re.IGNORECASE)
_TELLS_OF_FAILURE = re.compile(rb"\b(error|exception|traceback|timeout|timed out)\b", re.IGNORECASE)


class Tail:
    def __init__(self, findings: Findings, *, live: bool) -> None:
        self._findings = findings
        self._live = live
        self._lines = 0
        self._name = b""

    @property
    def seen_enough(self) -> bool:
        """A server may send keep-alives for ever, so the search is short."""
        return self._lines >= _MOST_LINES or self._findings.has(rules.AFTER_END)

    def line(self, line: bytes, position: int, last: bool) -> None:
        """Take a line. One that is `last` has no line ending."""
        line = line[:_LONGEST_KEEP_ALIVE].strip()
        self._lines += bool(line)
        if self._is_fault(line, last):
            self._findings.position, self._findings.muted = position, False
            self._findings.note(rules.AFTER_END, line)

    def _is_fault(self, line: bytes, last: bool) -> bool:
        field, _, value = line.partition(b":")
        if field == b"event" or not line:
            self._name = value.strip()
            return False
        if field == b"data":
            # Many servers close a failed stream with [DONE], which says nothing more.
            closes = value.strip() == b"[DONE]" and self._findings.has(rules.STREAM_FAILED)
            return not (closes or self._name.decode("latin-1") in NAMES or _is_keep_alive(value.strip()))
        if field in (b"", b"id", b"retry"):
            return False
        return self._live or bool(_EVENT.match(line) or (not last and _TELLS_OF_FAILURE.search(line)))


def _is_keep_alive(data: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return is_keep_alive(msgspec.json.decode(data))
    return is_keep_alive_text(data.decode(errors="replace"))
