"""One choice's deltas, which may interleave, as parts that follow each other."""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tokenwire.core import events
from tokenwire.wire.partial_json import PartialJson


class OutOfOrder(Exception):
    """The upstream changed a call that the caller already has."""


@dataclass(eq=False)
class Part:
    kind: events.PartKind
    call_id: str = ""
    name: str = ""
    waiting: list[events.PartDelta] = field(default_factory=list)
    arguments: PartialJson = field(default_factory=PartialJson)
    started: bool = False
    ended: bool = False


class Parts:
    """The first part in line streams live. A call gives way once its arguments are whole, and text at once."""

    def __init__(self, choice: int, offered: Collection[str], out: list[events.Event]) -> None:
        self._choice = choice
        self._offered = offered
        self._out = out
        self._line: deque[Part] = deque()

    def add_text(self, kind: events.PartKind, text: str, logprobs: Sequence[events.TokenLogprob] = ()) -> None:
        if not self.is_in(kind):
            self._line.append(Part(kind))
        self._line[-1].waiting.append(events.PartDelta(self._choice, text, logprobs))
        self._advance()

    def is_in(self, kind: events.PartKind) -> bool:
        return bool(self._line) and self._line[-1].kind == kind

    def open_call(self, call_id: str) -> Part:
        self._line.append(call := Part("tool_call", call_id))
        return call

    def add_to_call(self, call: Part, name: str, arguments: str) -> None:
        if (name and call.started) or (call.ended and arguments.strip()):
            raise OutOfOrder
        call.name += name
        if arguments and not call.ended:
            call.arguments.feed(arguments)
            call.waiting.append(events.PartDelta(self._choice, arguments))
        self._advance()

    def close(self) -> None:
        self._advance(closing=True)

    def _advance(self, *, closing: bool = False) -> None:
        while self._line:
            part = self._line[0]
            if not part.started:
                if not (closing or part.waiting or part.name in self._offered):
                    return  # More of its name may come.
                part.started = True
                self._out.append(events.PartStarted(self._choice, part.kind, part.call_id, part.name))
            self._out += part.waiting
            part.waiting.clear()
            gives_way = len(self._line) > 1 and (part.kind != "tool_call" or part.arguments.complete)
            if not (closing or gives_way):
                return
            part.ended = True
            self._out.append(events.PartEnded(self._choice))
            self._line.popleft()
