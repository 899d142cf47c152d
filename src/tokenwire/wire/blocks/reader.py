"""The part of a block reader that knows no API: what each value is, what waits, and how the stream ends."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from secrets import token_hex
from typing import Any

from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.wire import rules
from tokenwire.wire.blocks import rules as shared
from tokenwire.wire.blocks.sinks import Sink
from tokenwire.wire.budget import MAX_HELD_BYTES, ReaderBudget
from tokenwire.wire.failures import error_object, is_failure, is_sign_of_life, own_error
from tokenwire.wire.frame import Options
from tokenwire.wire.framing.framer import Ending, Framer
from tokenwire.wire.framing.keep_alives import is_keep_alive
from tokenwire.wire.rules import Rule
from tokenwire.wire.values import LENIENT_JSON, TooLarge, copied, dumps, excerpt

_CODES = {shared.CUT_SHORT: "stream_truncated", rules.STREAM_FAILED: "stream_failed"}
_TYPE = re.compile(r"[!-~]{1,200}")
"""What fits an `event:` line."""
# Keep-alives carry nothing, so past these limits they are dropped and not held.
_MOST_WAITING_COMMENTS = 256
_LONGEST_WAITING_COMMENT = 4096
_LONGEST_QUOTED_ERROR = 2**16
_OF_AN_ANSWER = (
    *("response", "output", "item", "part", "message", "content", "content_block", "choices", "data"),
    *("delta", "text", "arguments", "stop_reason", "status"),
)


@dataclass(eq=False)
class Held:
    """An event that is kept back, and its bytes while they still say the same."""

    event: Json
    raw: bytes | None


class BlockReader(ABC):
    """Reads the bytes that `framer` is fed, and gives a sink the events of the exact stream."""

    KEEP_ALIVE: str
    """The type of the API's own keep-alive, which `read` is given. Any other is dropped."""

    def __init__(self, sink: Sink, options: Options, framer: Framer | None = None) -> None:
        self.ended = False
        self.holding = False
        """The API's last event has come. Set this, and only an error can still change the answer."""
        self.options = options
        self.framer = framer or Framer(live=options.live)
        self.framer.receiver, self.framer.named_events = self, True
        self.findings = self.framer.findings
        self.budget = ReaderBudget(MAX_HELD_BYTES)
        self.held: list[Held | bytes] = []
        """Events and comments that wait for the body to end, or for an event that may change them."""
        self._sink = sink
        self._name: bytes | None = None
        self.current: Json = {}
        """The event being read."""
        self._raw: bytes | None = None
        self._edits = 0

    # What each API provides

    @abstractmethod
    def read(self, event: Json) -> None:
        """Repair an event whose `type` is a string other than `error`, and `send` or `hold` the result."""

    @abstractmethod
    def events_of(self, answer: Json) -> list[Json] | None:
        """The events that stream a non-streamed answer, or None if this value is not one."""

    @abstractmethod
    def finish(self, ending: Ending) -> str | None:
        """The body has ended. Send what a complete answer still lacks, or return the sentence that says it is cut."""

    @abstractmethod
    def send_failure(self, error: Json, given: Json | None) -> None:
        """Send the API's events for a failure. `given` is the server's own event, and `raw` its bytes."""

    @abstractmethod
    def amend(self, event: Json) -> None:
        """Take from an event that follows the last one what the answer would be wrong without, such as its usage."""

    @property
    @abstractmethod
    def usage(self) -> Json: ...

    @property
    @abstractmethod
    def counts(self) -> Usage | None: ...

    # What each API builds on

    @property
    def raw(self) -> bytes | None:
        """The JSON of the event being read, unless `findings.edit` was called since it came."""
        return self._raw if self.findings.edits == self._edits else None

    def raw_of(self, event: Json) -> bytes | None:
        return self.raw if event is self.current else None

    def ping(self) -> bool:
        """Send the API's own keep-alive event, and return whether one could go out now."""
        return False

    def send(self, event: Json, raw: bytes | None = None) -> None:
        """Give the sink an event, behind any that are held."""
        if self.held:
            self.hold(event, raw)
        else:
            self._sink.event(event, raw)

    def hold(self, event: Json, raw: bytes | None = None) -> Held:
        """Keep an event back until `release`, or until the body has ended well. A failure drops it."""
        self.budget.keep(event)
        self.held.append(held := Held(event, raw))
        return held

    def withdraw(self, event: Json) -> list[Held | bytes]:
        """Take an event out of what is held, and with it what followed it, which is returned."""
        for place in reversed(range(len(self.held))):
            if isinstance(held := self.held[place], Held) and held.event is event:
                after = self.held[place + 1 :]
                del self.held[place:]
                return after
        return []

    def release(self) -> None:
        held, self.held = self.held, []
        for item in held:
            if isinstance(item, bytes):
                self._sink.comment(item)
            else:
                self._sink.event(item.event, item.raw)

    def made_id(self, prefix: str) -> str:
        """An id for something that came without one. In a capture it follows from the event being read."""
        seed = b"%d %b" % (self.findings.position or 0, dumps(self.current))
        return prefix + (token_hex(12) if self.options.live else blake2b(seed, digest_size=12).hexdigest())

    def failure(self, event: Json) -> None:
        """Take the server's report of a failure, in any shape."""
        self.fail(rules.STREAM_FAILED, error_object(unquoted(event)), event)

    def fail(self, rule: Rule, error: Json, given: Json | None = None) -> None:
        if self.ended:
            return
        self.ended, self.holding, self.held, self.findings.muted = True, False, [], False
        self.framer.run = None
        self.findings.note(rule, error["message"])
        self.send_failure(error, given)
        self._sink.close(error)

    # The framer's receiver

    @property
    def backlog(self) -> int:
        return self.framer.buffered + self.budget.waiting + self.budget.deferred

    def event_line(self, line: bytes) -> None:
        if self._name is not None and not self.holding:
            self.findings.note(shared.EVENT_NAME, line)
        self._name = line.partition(b":")[2].strip()

    def comment(self, line: bytes) -> None:
        if self.holding:
            return
        if not self.held:
            self._sink.comment(line)
        elif len(self.held) < _MOST_WAITING_COMMENTS and len(line) <= _LONGEST_WAITING_COMMENT:
            self.held.append(line)

    def keep_alive(self, value: Any, raw: bytes | None) -> None:
        if isinstance(value, dict) and (value.get("type") or value.get("error")):
            self.event(value, raw)
        else:
            self._name = None
            self._drop_keep_alive(value)

    def _is_empty(self, value: Any) -> bool:
        """Whether a value is a keep-alive that the API has no place for."""
        own = isinstance(value, dict) and value.get("type") == self.KEEP_ALIVE and not self.holding
        late = self.holding and isinstance(value, dict) and is_sign_of_life(value)
        return late or (not own and is_keep_alive(value))

    def _drop_keep_alive(self, value: Any) -> None:
        if not self.holding:
            self.findings.note(shared.EVENT_EMPTY, value)

    def document(self, value: Any, first: bool) -> None:
        events = self.events_of(value) if first and isinstance(value, dict) else None
        if events is not None:
            self.findings.note(rules.NOT_A_STREAM, "one JSON answer")
            self.findings.muted = True  # How an answer differs from a stream is no fault of its own.
        for event in events or (value if isinstance(value, list) else [value]):
            checkpoint()
            if not self.ended:
                self.take(event)
        if events is not None:
            self.end(Ending.UNMARKED)

    def event(self, value: Any, raw: bytes | None) -> None:
        name, self._name = self._name, None
        if self.findings.position == 1 and isinstance(value, dict) and self.events_of(value):
            self.document(value, first=True)
            return
        if isinstance(value, dict) and not self.holding and not self._is_empty(value):
            if name and "type" not in value and not is_failure(value):
                self.findings.note(shared.EVENT_TYPE, value)
                value, raw = {"type": name.decode(errors="replace"), **value}, None
            if isinstance(kind := value.get("type"), str) and not (self.framer.named and name == dumps(kind)[1:-1]):
                self.findings.note(shared.EVENT_NAME, b"event: " + name if name else "no `event:` line")
                self.framer.named = False
        self.take(value, raw)

    def reported_error(self, value: Any) -> None:
        self._name = None
        if isinstance(value, dict):
            self._take_failure(value, self.framer.raw)
        else:
            self._take_failure({"error": value}, None)

    def _take_failure(self, event: Json, raw: bytes | None) -> None:
        if self.holding:
            self.findings.note(rules.AFTER_END, event)
        self._begin(event, raw)
        self.failure(event)

    def take(self, value: Any, raw: bytes | None = None) -> None:
        """Read a value, whatever framing it had."""
        kind = value.get("type") if isinstance(value, dict) else None
        if self._is_empty(value):
            self._drop_keep_alive(value)
        elif value == "[DONE]":
            self.end(Ending.DONE)
        elif isinstance(value, dict) and (kind == "error" or value.get("error") or not kind) and is_failure(value):
            self._take_failure(value, raw)
        elif self.holding:
            self.findings.note(rules.AFTER_END, value)
            if self.held and isinstance(kind, str):
                self._read_with(self.amend, value, raw)
        elif isinstance(kind, str) and _TYPE.fullmatch(kind):
            self._read_with(self.read, value, raw)
        elif isinstance(value, dict) and kind is None and _is_aside(value):
            self.findings.note(shared.EVENT_EMPTY, value)
        else:
            self.give_up(rules.JSON_INVALID, f"An event has no type: {excerpt(value)}")

    def _read_with(self, read: Callable[[Json], None], event: Json, raw: bytes | None) -> None:
        self._begin(event, raw)
        try:
            read(event)
            self.budget.check()
        except TooLarge as limit:
            self.give_up(rules.EVENT_TOO_LARGE, f"The stream has {limit}.")

    def _begin(self, event: Json, raw: bytes | None) -> None:
        self.framer.run = None
        self.current, self._raw, self._edits = event, raw, self.findings.edits

    def give_up(self, rule: Rule, message: str, code: str | None = None) -> None:
        self._raw = None
        self.fail(rule, own_error(message, code or _CODES.get(rule, "invalid_stream")))

    def end(self, ending: Ending, cause: str | None = None) -> None:
        if self.ended:
            return
        if ending is Ending.DONE:
            self.findings.note(shared.DONE_SENT, "[DONE]")
        self._raw = None
        if missing := None if self.holding and ending is Ending.DONE else self.finish(ending):
            self.give_up(shared.CUT_SHORT, f"{cause.rstrip('.')}. {missing}" if cause else missing)
        elif not self.ended and not (self.holding and ending is Ending.DONE):  # An error may follow even that.
            self.ended, self.holding = True, False
            self.release()
            self._sink.close(None)


def _is_aside(value: Json) -> bool:
    """Whether an object with no type is a gateway's note, such as of a cost, and can hold nothing of the answer."""
    return not any(value.get(field) for field in _OF_AN_ANSWER)


def unquoted(event: Json) -> Any:
    """An error event, or the object that a gateway sent as a string of JSON in it."""
    text = event.get("error")
    if isinstance(text, str) and text.startswith("{") and len(text) < _LONGEST_QUOTED_ERROR:
        with suppress(ValueError, RecursionError, TooLarge):
            return copied(LENIENT_JSON.decode(text))
    return event
