"""One answer made of several models' events, of which each goes on where the one before it failed. No I/O."""

from msgspec.structs import replace

from tokenwire.core.events import (
    ChoiceFinished,
    Event,
    Failed,
    PartDelta,
    PartEnded,
    PartKind,
    PartStarted,
    Started,
    Usage,
)
from tokenwire.core.request import Conversation, Message, Request, TextPart
from tokenwire.core.stops import StopFilter, TextPiece
from tokenwire.markup.families import FAMILIES
from tokenwire.server.seam import NotContinued, Seam

_BYTES_PER_TOKEN = 4
_CALL_MARKERS = {marker for family in FAMILIES.values() for marker in family.call_markers}
_BARE_CALLS = tuple(family.bare.strip() for family in FAMILIES.values() if family.bare)


def can_be_continued(request: Request) -> bool:
    """Whether the request is for one free text. Two models' logprobs would not be of one distribution."""
    asked = request.input
    free = isinstance(asked, Conversation) and not asked.answer_format and asked.tool_choice != "required"
    return free and request.n == 1 and request.top_logprobs is None


def with_prefill(conversation: Conversation, text: str) -> Conversation:
    """The conversation with `text` as the start of its answer, behind any start that it already has."""
    if not text:
        return conversation
    *earlier, last = conversation.messages
    if last.role != "assistant" or last.tool_calls or conversation.continue_last is False:
        earlier, last = conversation.messages, Message("assistant", "")
    *parts, end = last.parts or [TextPart("")]
    parts += [replace(end, text=end.text + text)] if isinstance(end, TextPart) else [end, TextPart(text)]
    return replace(conversation, messages=[*earlier, replace(last, content=parts)], continue_last=True)


class _Tally:
    """Estimates tokens where nobody has counted them. Most upstreams send one in each delta, and some send several."""

    def __init__(self) -> None:
        self._deltas = self._bytes = 0

    def add(self, text: str) -> None:
        self._deltas += 1
        self._bytes += len(text.encode())

    @property
    def tokens(self) -> int:
        one_each = self._bytes < 2 * _BYTES_PER_TOKEN * self._deltas
        return self._deltas if one_each else self._bytes // _BYTES_PER_TOKEN


class Transcript:
    """Passes one choice's events on, and keeps what another model needs in order to continue them.

    Stop strings are watched here as well, because no model sees one that lies across a seam.
    """

    def __init__(self, stops: tuple[str, ...], *, has_tools: bool = False) -> None:
        self.ended = False
        self.continued_by: list[str] = []
        self.successor: str | None = None
        """The model that was asked to continue, until its first output."""
        self.earlier_tokens = 0
        """What the models before the present one wrote."""
        self._stop_filter = StopFilter(stops)
        self._has_tools = has_tools
        self._texts: list[str] = []
        self._open: PartKind | None = None
        self._kinds: set[PartKind] = set()
        self._seam = Seam()
        self._text_tally, self._reasoning_tally, self._present_tally = _Tally(), _Tally(), _Tally()
        self._prompt_tokens = self._prefill_tokens = self._earlier_reasoning_tokens = 0

    @property
    def text(self) -> str:
        return "".join(self._texts)

    @property
    def can_go_on(self) -> bool:
        """Whether the answer has not begun, or is in the middle of a text and has no call or refusal."""
        if not self._kinds:
            return True
        if self._open != "text" or not self._kinds <= {"text", "reasoning"}:
            return False
        # A call may also be markup that the upstream left in the text, for the client to parse.
        text = self.text if self._has_tools else ""
        return not (text.lstrip().startswith(_BARE_CALLS) or any(marker in text for marker in _CALL_MARKERS))

    def hand_over(self, model: str, prefill: str, counts: tuple[int, int] | None) -> None:
        """The next events are `model`'s. A local one `counts` its whole prompt's tokens, and those of the prefill."""
        self._prompt_tokens, text_tokens = counts or (0, self._text_tally.tokens)
        self._prefill_tokens = text_tokens if prefill else 0
        self._earlier_reasoning_tokens = self._reasoning_tally.tokens
        self.earlier_tokens = text_tokens + self._earlier_reasoning_tokens
        self.successor, self._present_tally = model, _Tally()
        self._seam = Seam(self.text, prefill, may_echo=counts is None)

    def add(self, batch: list[Event]) -> tuple[list[Event], Failed | None]:
        """The events to send, and the failure that ended the batch. That is sent through `fail`, or not at all."""
        out: list[Event] = []
        match batch:
            # A reader that is cut off between a character's halves gives U+FFFD for the first.
            case [*earlier, PartDelta() as last, Failed() as failed] if last.text.endswith("\ufffd"):
                batch = [*earlier, replace(last, text=last.text[:-1]), failed]
        usage = batch[-1] if isinstance(batch[-1], Usage) else None
        stop = finish.stop if usage and isinstance(finish := batch[-2], ChoiceFinished) else None
        for event in batch:
            if isinstance(event, Failed):
                if event.call_extras:
                    self._kinds.add("tool_call")  # It has begun, though none of it may be out.
                return out, event
            try:
                out += self._add_event(event, stop)
            except NotContinued as error:
                return out, Failed(error)
            if matched := self._stop_filter.matched:
                return [*out, *self._end_part(), ChoiceFinished(0, "stop", matched), self._total(usage)], None
        return out, None

    def ending_at(self, limit: int) -> list[Event]:
        """The batch to add in place of the next model's, where the failed ones have used up the limit."""
        self.successor, self.earlier_tokens, self._seam = None, limit, Seam()
        return [ChoiceFinished(0, "length"), Usage(self._prompt_tokens, 0)]

    def fail(self, failure: Failed) -> list[Event]:
        self.ended = True
        return [*_deltas(self._stop_filter.flush()), failure]

    def _add_event(self, event: Event, stop: str | None) -> list[Event]:
        """`stop` is the string at which the present model finishes, if it does so in this batch."""
        match event:
            case PartDelta(text=""):
                return []
            case PartDelta():
                self._present_tally.add(event.text)
                if self._open == "reasoning":
                    self._reasoning_tally.add(event.text)
                return self._add_text(self._seam.add(event.text)) if self._open == "text" else [event]
            case Started():
                self._prompt_tokens = event.prompt_tokens or self._prompt_tokens
                return [] if self.successor else [event]
            case PartStarted(kind="reasoning" | "refusal") if self.successor and self._open:
                raise NotContinued
            case PartStarted(kind="text") if self.successor and self._open:
                return []
            case PartStarted():
                ending = self._end_part()
                if self._stop_filter.matched:
                    return ending
                self._open = event.kind
                self._kinds.add(event.kind)
                return [*ending, event]
            case PartEnded():
                return self._end_part(event, stop)
            case ChoiceFinished():
                ending = self._end_part(stop=stop)
                return ending if self._stop_filter.matched else [*ending, event]
            case _:
                assert isinstance(event, Usage)
                return [self._total(event)]

    def _take_over(self) -> None:
        if self.successor:
            self.continued_by.append(self.successor)
            self.successor = None

    def _add_text(self, text: str) -> list[Event]:
        if not text:
            return []
        self._take_over()
        self._texts.append(text)
        self._text_tally.add(text)
        return _deltas(self._stop_filter.add(TextPiece(text)))

    def _end_part(self, event: PartEnded | None = None, stop: str | None = None) -> list[Event]:
        """End the open part, if there is one."""
        out = self._add_text(self._seam.end())
        self._take_over()
        # A stop string that begins with the overlap was cut from the model's text, and must be cut from ours too.
        if stop and (overlap := self._seam.overlap) and stop.startswith(overlap):
            out += _deltas(self._stop_filter.add(TextPiece(stop.removeprefix(overlap))))
        was_open, self._open, self._seam = self._open, None, Seam()
        return [*out, *_deltas(self._stop_filter.flush()), event or PartEnded(0)] if was_open else []

    def _total(self, last: Usage | None) -> Usage:
        """The last model's usage, with what the others wrote counted as output and not as its prompt."""
        self.ended = True
        if last is None or (self.continued_by and not last.completion_tokens):
            last = Usage(last.prompt_tokens if last else self._prompt_tokens, self._present_tally.tokens)
        prompt_tokens = max(last.prompt_tokens - self._prefill_tokens, 0)
        return replace(
            last,
            prompt_tokens=prompt_tokens,
            cached_tokens=min(last.cached_tokens, prompt_tokens),
            completion_tokens=self.earlier_tokens + last.completion_tokens,
            reasoning_tokens=min(self._earlier_reasoning_tokens, self.earlier_tokens) + last.reasoning_tokens,
            continued_by=tuple(self.continued_by),
        )


def _deltas(pieces: list[TextPiece]) -> list[Event]:
    return [PartDelta(0, piece.text) for piece in pieces]
