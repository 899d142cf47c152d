"""One choice's text as events: split into parts by the parser, and still one token to a delta."""

import secrets
from collections import deque
from collections.abc import Sequence

from tokenwire.core import events
from tokenwire.core.stops import StopFilter, TextPiece
from tokenwire.markup.calls import Arguments, CallClosed, CallOpened
from tokenwire.markup.parser import OutputParser, Parsed, Span


class PartWriter:
    def __init__(self, choice: int, parser: OutputParser | None, stops: Sequence[str]) -> None:
        """Write one choice's parts. Without a parser, all is text. Stops apply to text alone, and break no call."""
        self.stops = StopFilter(stops)
        self.calls = 0
        self.broken_call = False
        self.length = 0
        self._choice = choice
        self._parser = parser
        self._kind: events.PartKind | None = None
        self._unclaimed: deque[tuple[int, Sequence[events.TokenLogprob]]] = deque()
        """For each piece that the parser has not finished with: where it ends, and its logprobs."""
        self._silent: list[events.TokenLogprob] = []
        """The logprobs of tokens with no text, which go with the next piece."""
        self._begun: Span | None = None
        """The first part of a piece whose rest the parser still holds."""
        self._batch: list[events.Event] = []

    @property
    def thought_until(self) -> int:
        return self._parser.thought_until if self._parser else 0

    def echo(self, piece: TextPiece) -> None:
        self._emit("text", piece)

    def add(self, piece: TextPiece) -> None:
        self.length += len(piece.text)
        if self._parser is None:
            self._text(piece)
        elif not piece.text:
            self._silent += piece.logprobs
        else:
            self._unclaimed.append((self.length, [*self._silent, *piece.logprobs] if self._silent else piece.logprobs))
            self._silent = []
            self._handle(self._parser.feed(piece.text))

    def end(self) -> None:
        if self._parser:
            self._handle(self._parser.end())
            self._send_begun()
        if self._silent and self.stops.matched is None and self._kind != "reasoning" and not self.calls:
            self._text(TextPiece("", self._silent))
        self._end_part()

    def take(self) -> list[events.Event]:
        batch, self._batch = self._batch, []
        return batch

    def _handle(self, parsed: list[Parsed]) -> None:
        for item in parsed:
            begun = self._begun
            if begun and isinstance(item, Span) and (item.kind, item.end - len(item.text)) == (begun.kind, begun.end):
                item, self._begun = item._replace(text=begun.text + item.text), None
            self._send_begun()
            if self.stops.matched is not None:
                return
            match item:
                case Span():
                    self._span(item)
                case CallOpened(name, end):
                    self._end_part()
                    self._claim(end)
                    self._kind, self.calls = "tool_call", self.calls + 1
                    self._batch.append(
                        events.PartStarted(self._choice, "tool_call", f"call_{secrets.token_hex(12)}", name)
                    )
                case Arguments(text, end):
                    self._emit("tool_call", TextPiece(text, self._claim(end, partly=True)))
                case CallClosed(complete):
                    self.broken_call |= not complete
                    self._end_part()

    def _claim(self, end: int, partly: bool = False) -> list[events.TokenLogprob]:
        """The logprobs of the pieces up to `end`, and with `partly`, of the one that `end` is inside."""
        claimed: list[events.TokenLogprob] = []
        reached = -1
        while self._unclaimed and self._unclaimed[0][0] <= end:
            reached, logprobs = self._unclaimed.popleft()
            claimed += logprobs
        if partly and self._unclaimed and reached != end:
            claimed += self._unclaimed[0][1]
            self._unclaimed[0] = (self._unclaimed[0][0], ())
        return claimed

    def _span(self, span: Span) -> None:
        start = position = span.end - len(span.text)
        self._claim(start)  # Markup.
        while position < span.end and self.stops.matched is None:
            end = self._unclaimed[0][0]
            if end > span.end:
                self._begun = span._replace(text=span.text[position - start :])
                return
            self._send(Span(span.kind, span.text[position - start : end - start], end))
            position = end

    def _send_begun(self) -> None:
        """Send the first part of a piece whose rest has proved to be markup."""
        begun, self._begun = self._begun, None
        if begun and self.stops.matched is None:
            self._send(begun)

    def _send(self, span: Span) -> None:
        logprobs = self._claim(span.end, partly=True)
        if span.kind == "text":
            self._text(TextPiece(span.text, logprobs))
        else:
            self._flush_text()
            self._emit("reasoning", TextPiece(span.text))

    def _text(self, piece: TextPiece) -> None:
        for free in self.stops.add(piece):
            self._emit("text", free)

    def _emit(self, kind: events.PartKind, piece: TextPiece) -> None:
        if kind != self._kind:
            self._close_part()
            self._kind = kind
            self._batch.append(events.PartStarted(self._choice, kind))
        self._batch.append(events.PartDelta(self._choice, *piece))

    def _flush_text(self) -> None:
        for held in self.stops.flush():
            self._emit("text", held)

    def _end_part(self) -> None:
        self._flush_text()
        self._close_part()

    def _close_part(self) -> None:
        if self._kind:
            self._batch.append(events.PartEnded(self._choice))
        self._kind = None
