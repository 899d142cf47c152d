"""Numbering the events that leave, and editing the one that is being read."""

from typing import Any, NamedTuple

from tokenwire.core.json import Json
from tokenwire.wire.blocks.reader import BlockReader
from tokenwire.wire.findings import quote
from tokenwire.wire.responses import rules
from tokenwire.wire.rules import Rule
from tokenwire.wire.values import dumps

NUMBER = "sequence_number"
_BYTES_OBJECT = 64


class Waiting(NamedTuple):
    """A server's event that is not sent at once."""

    event: Json
    raw: bytes | None
    position: int | None


class Outbox:
    def __init__(self, reader: BlockReader) -> None:
        self.findings = reader.findings
        self.budget = reader.budget
        self.made_id = reader.made_id
        self.received = 0
        self.sent = 0
        self.holding = False
        """Events wait for the body to end."""
        self.renumbered = False
        """The event that left last got another number than it came with."""
        self._reader = reader
        self._numbered = False
        self._offset: int | None = None
        """How far the server's numbers are ahead of its events, once it has given one."""

    def check_number(self, event: Json, *, resumed: bool = False) -> None:
        """Judge an event's number by the server's own count, which repair's additions must not disturb."""
        number = event.get(NUMBER)
        if type(number) is int:
            if number != self.received + (self._offset or 0) and not resumed:
                self.findings.note(rules.SEQUENCE, {NUMBER: number})
            self._offset = number - self.received
        elif NUMBER in event or self._offset is not None:
            self.findings.note(rules.SEQUENCE, quote(event, NUMBER))
        self.received += 1

    def forward(self, event: Json) -> None:
        """Send the event that is being read."""
        self.send(event, self._reader.raw)

    def wait(self, event: Json) -> Waiting:
        self.budget.keep(event)
        return Waiting(event, self._reader.raw, self.findings.position)

    def pack(self, value: Any) -> bytes:
        """A value to keep until the end, as JSON. Parsed logprobs would take eight times the memory."""
        packed = dumps(value)
        self.budget.kept += len(packed) + _BYTES_OBJECT
        return packed

    def send(self, event: Json, raw: bytes | None = None) -> None:
        # The API's early streams had no numbers, so one that starts exactly like those stays as it is.
        self._numbered = self._numbered or NUMBER in event or not (self.sent or raw)
        number = event.get(NUMBER)
        self.renumbered = self._numbered and (number != self.sent or type(number) is not int)
        if self.renumbered:
            event[NUMBER], raw = self.sent, None
        self.sent += 1
        (self._reader.hold if self.holding else self._reader.send)(event, raw)

    def blame(self, rule: Rule) -> None:
        """Note the event that is being read as a fault, as the server sent it."""
        self.findings.note(rule, self._reader.framer.raw or "this event")

    def put(self, rule: Rule, holder: Json, key: str, value: Any) -> None:
        """Give a field its right value. Having had another is a fault."""
        given = holder.get(key)
        if given != value or type(given) is not type(value):
            # An empty value may be what an earlier repair put there for a missing one.
            self.findings.edit(rule, f"nothing in `{key}`" if given in ("", []) else quote(holder, key))
            holder[key] = value
