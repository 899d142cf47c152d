"""What a Messages and a Responses answer have in common as events: one choice, signed reasoning, stop strings."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from msgspec.json import decode

from tokenwire.core import events
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import SignedReasoning
from tokenwire.core.stops import StopFilter, TextPiece
from tokenwire.upstream.translation import limits
from tokenwire.upstream.translation.parts import PartQueue, QueuedPart
from tokenwire.upstream.translation.reading import Exchange, UpstreamEvents
from tokenwire.upstream.translation.writing import conversation_of, plain_name
from tokenwire.wire.values import dumps, whole_characters


class BlockEvents(UpstreamEvents):
    """`event`, `run` and `close` are for the reader to call. Blocks and items are known by their index."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._issuer = exchange.issuer
        self._names = {plain_name(tool.name): tool.name for tool in conversation_of(exchange.request).tools}
        self._parts = PartQueue(0, set(self._names.values()), self._out)
        self._calls: dict[int, QueuedPart] = {}
        self._open_calls: set[int] = set()
        self._with_arguments: set[int] = set()
        self._signed: dict[int, SignedReasoning] = {}
        self._has_text = False
        sent = exchange.body.get("stop_sequences", ())
        self._stop_filter = StopFilter([stop for stop in exchange.request.stop if stop not in sent])
        self._reason: events.FinishReason = "stop"
        self._stop: str | None = None

    @abstractmethod
    def _read(self, event: Json) -> None: ...

    @property
    def backlog(self) -> int:
        return self._reader.backlog + (self._extra_bytes if self.holding else 0)

    def event(self, event: Json, raw: bytes | None) -> None:
        checkpoint()
        if not (self.ended or self._stop_filter.matched):
            try:
                self._read(event)
            except ApiError as error:
                self._fail(error)

    def run(self, event: Json) -> None:
        """Ask for every delta as an event."""

    def close(self, error: Json | None) -> None:
        if self.ended:
            return
        if error and not self._stop_filter.matched:
            self._release_text()
            self._fail(self._read_error(error))
            return
        self._release_text()
        self._parts.close()
        reason = "tool_calls" if self._calls and self._reason == "stop" else self._reason
        stop = (self._stop_filter.matched or self._stop) if reason == "stop" else None
        self._out.append(events.ChoiceFinished(0, reason, stop, self._call_extras()))
        self._out.append(self._reader.counts or events.Usage(0, 0))
        self.ended = True

    def _take(self) -> list[events.Event]:
        if self._stop_filter.matched and not self.ended:
            # The upstream would write on. Leaving it is the only way to stop it, and costs the last counts.
            if self._open_calls:
                self._reason = "length"
            self.close(None)
        return super()._take()

    def _call_extras(self) -> list[events.CallExtra]:
        signed = [self._signed[index] for index in sorted(self._signed)]
        return [
            events.CallExtra(call.call_id, call.name, {}, {}, () if position else signed)
            for position, call in enumerate(self._calls.values())
        ]

    @property
    def _position(self) -> int:
        """Where reasoning that starts now stands in the answer."""
        return len(self._calls) + 1 if self._calls else int(self._has_text)

    def _add_text(self, kind: events.PartKind, given: Any, logprobs: Sequence[events.TokenLogprob] = ()) -> None:
        if not (text := as_string(given)):
            return
        self.began = True
        self._spend_on(text, opens_part=not self._parts.ends_in(kind))
        self._has_text = self._has_text or kind != "reasoning"
        if kind == "text":
            self._add_pieces(self._stop_filter.add(TextPiece(text, logprobs)))
        else:
            self._release_text()
            self._parts.add_text(kind, text)

    def _release_text(self) -> None:
        """Send the text that was held back as the possible start of a stop string."""
        self._add_pieces(self._stop_filter.flush())

    def _add_pieces(self, pieces: list[TextPiece]) -> None:
        for piece in pieces:
            self._parts.add_text("text", *piece)

    def _sign(self, index: int, block: Json, position: int, *, shown: bool = True) -> None:
        """Keep reasoning for the next turn. If `shown`, the caller gets it too."""
        self._spend_on_extra(block)
        data = dumps(block)  # This also replaces half characters, which no encoder takes.
        self._signed[index] = signed = SignedReasoning(self._issuer, decode(data), position)
        if shown:
            self.began = True
            self._budget.spend(limits.TEXT_BYTES, len(data))
            self._budget.spend(limits.PARTS)
            self._release_text()
            self._parts.sign(signed)

    def _open_call(self, index: int, call_id: Any, name: Any) -> None:
        call_id, name = as_string(call_id), as_string(name)
        self.began = True
        self._spend_on(call_id + name, opens_part=True)
        self._release_text()
        self._calls[index] = call = self._parts.open_call(self._unused_id(call_id))
        self._open_calls.add(index)
        self._parts.add_to_call(call, self._names.get(name, name), "")

    def _add_arguments(self, index: int, given: Any) -> None:
        if index in self._calls and (text := as_string(given)):
            self._spend_on(text, opens_part=False)
            self._spend_on_values(text)
            self._parts.add_to_call(self._calls[index], "", text)
            if not text.isspace():
                self._with_arguments.add(index)

    def _end_call(self, index: int, whole_arguments: str) -> None:
        """End a call. It gets `whole_arguments` if none came in pieces."""
        self._open_calls.discard(index)
        if index not in self._with_arguments:
            self._add_arguments(index, whole_arguments)


def as_string(value: Any) -> str:
    if not isinstance(value, str):
        return ""
    return value if value.isascii() else whole_characters(value)
