"""One choice's deltas, which may interleave, as parts that follow each other."""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tokenwire.core import events
from tokenwire.core.errors import ApiError
from tokenwire.core.request import SignedReasoning
from tokenwire.wire.partial_json import PartialJson


class OutOfOrder(ApiError):
    def __init__(self) -> None:
        message = "The upstream changed a tool call after it had been passed on."
        super().__init__(message, status=502, code="invalid_stream")


@dataclass(eq=False)
class QueuedPart:
    kind: events.PartKind
    call_id: str = ""
    name: str = ""
    unsent: list[str] = field(default_factory=list)
    logprobs: list[events.TokenLogprob] = field(default_factory=list)
    """Of the unsent text."""
    arguments: PartialJson = field(default_factory=PartialJson)
    signed: SignedReasoning | None = None
    started: bool = False
    ended: bool = False


class PartQueue:
    """Streams its first part live to `out`. A call gives way once its arguments are whole, and text at once."""

    def __init__(self, choice: int, offered_tools: Collection[str], out: list[events.Event]) -> None:
        self._choice = choice
        self._offered_tools = offered_tools
        self._out = out
        self._queue: deque[QueuedPart] = deque()

    def add_text(self, kind: events.PartKind, text: str, logprobs: Sequence[events.TokenLogprob] = ()) -> None:
        if not self.ends_in(kind):
            self._queue.append(QueuedPart(kind))
        self._queue[-1].unsent.append(text)
        self._queue[-1].logprobs += logprobs
        self._advance()

    def ends_in(self, kind: events.PartKind) -> bool:
        return bool(self._queue) and self._queue[-1].kind == kind and not self._queue[-1].signed

    def sign(self, signed: SignedReasoning) -> None:
        """End the reasoning that came last. Where none did, the signature is a part with no text."""
        if not self.ends_in("reasoning"):
            self._queue.append(QueuedPart("reasoning"))
        self._queue[-1].signed = signed
        self._advance()

    def open_call(self, call_id: str) -> QueuedPart:
        self._queue.append(call := QueuedPart("tool_call", call_id))
        return call

    def add_to_call(self, call: QueuedPart, name: str, arguments: str) -> None:
        if (name and call.started) or (call.ended and arguments.strip()):
            raise OutOfOrder
        call.name += name
        if arguments and not call.ended:
            call.arguments.feed(arguments)
            call.unsent.append(arguments)
        self._advance()

    def close(self) -> None:
        self._advance(closing=True)

    def _advance(self, *, closing: bool = False) -> None:
        while self._queue:
            part = self._queue[0]
            if not part.started:
                if not (closing or part.unsent or part.signed or part.name in self._offered_tools):
                    return  # More of its name may come.
                part.started = True
                self._out.append(events.PartStarted(self._choice, part.kind, part.call_id, part.name))
            if part.unsent:
                self._out.append(events.PartDelta(self._choice, "".join(part.unsent), part.logprobs))
                part.unsent, part.logprobs = [], []
            gives_way = len(self._queue) > 1 and (part.kind != "tool_call" or part.arguments.complete)
            if not (closing or gives_way):
                return
            part.ended = True
            self._out.append(events.PartEnded(self._choice, part.signed))
            self._queue.popleft()
