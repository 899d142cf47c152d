"""The whole answer, as the fold of a generation's events."""

from collections import defaultdict
from dataclasses import dataclass, field

from tokenwire.core import events
from tokenwire.core.request import SignedReasoning


@dataclass
class AnswerPart:
    """A run of text, reasoning or refusal in an answer, or one tool call."""

    kind: events.PartKind
    call_id: str = ""
    name: str = ""
    deltas: list[str] = field(default_factory=list)
    logprobs: list[events.TokenLogprob] = field(default_factory=list)
    signed: SignedReasoning | None = None

    @property
    def text(self) -> str:
        return "".join(self.deltas)


@dataclass
class Choice:
    """One of the `n` alternatives in an answer. `finish` holds the vendor fields of its calls."""

    parts: list[AnswerPart] = field(default_factory=list)
    finish: events.ChoiceFinished | None = None

    @property
    def logprobs(self) -> list[events.TokenLogprob]:
        return [entry for part in self.parts for entry in part.logprobs]

    def text(self, kind: events.PartKind = "text") -> str:
        """All parts of one kind, joined."""
        return "".join(part.text for part in self.parts if part.kind == kind)


@dataclass
class Answer:
    choices: defaultdict[int, Choice] = field(default_factory=lambda: defaultdict(Choice))
    usage: events.Usage | None = None

    def add(self, event: events.Event) -> None:
        """Fold in the next event. A failure raises its error."""
        match event:
            case events.PartDelta():
                part = self.choices[event.choice].parts[-1]
                part.deltas.append(event.text)
                part.logprobs += event.logprobs
            case events.PartStarted():
                self.choices[event.choice].parts.append(AnswerPart(event.kind, event.call_id, event.name))
            case events.PartEnded(signed=signed) if signed:
                self.choices[event.choice].parts[-1].signed = signed
            case events.ChoiceFinished():
                self.choices[event.choice].finish = event
            case events.Usage():
                self.usage = event
            case events.Failed():
                raise event.error
