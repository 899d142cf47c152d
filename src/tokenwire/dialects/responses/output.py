"""One part of an answer as an output item, and the events that build it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tokenwire.core.events import TokenLogprob
from tokenwire.core.json import Json
from tokenwire.core.request import SignedReasoning
from tokenwire.dialects.chunks import logprob_entries
from tokenwire.dialects.marks import ENCRYPTED_CONTENT
from tokenwire.dialects.responses import custom
from tokenwire.dialects.responses.items import new_id
from tokenwire.dialects.responses.toolbox import Callee

Step = tuple[str, Json]
"""An event: its type after `response.`, and its own fields."""


class OutputItem(ABC):
    def __init__(self, kind: str) -> None:
        self.id = new_id(kind)
        self._kind = kind
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    @property
    def broken(self) -> bool:
        """It holds only part of what the model wrote, and a client could not tell."""
        return False

    def item(self, status: str) -> Json:
        return {"id": self.id, "type": self._kind, "status": status, **self._fields(status != "in_progress")}

    @abstractmethod
    def _fields(self, filled: bool) -> Json: ...

    def opening(self) -> list[Step]:
        return []

    def delta(self, text: str, logprobs: Sequence[TokenLogprob] = ()) -> list[Step]:
        self._pieces.append(text)
        return [self._delta(text)] if text else []

    @abstractmethod
    def _delta(self, text: str) -> Step: ...

    @abstractmethod
    def closing(self, complete: bool) -> list[Step]: ...


class _Content(OutputItem):
    """An item with one part of text."""

    _events: str
    _part_events = "content_part"
    _index = "content_index"

    @abstractmethod
    def _value(self) -> Json:
        """The fields that the part shares with the event that ends its text."""

    @abstractmethod
    def _part(self) -> Json: ...

    def opening(self) -> list[Step]:
        return [(f"{self._part_events}.added", {self._index: 0, "part": self._part()})]

    def _delta(self, text: str) -> Step:
        return f"{self._events}.delta", {self._index: 0, "delta": text}

    def closing(self, complete: bool) -> list[Step]:
        return [
            (f"{self._events}.done", {self._index: 0, **self._value()}),
            (f"{self._part_events}.done", {self._index: 0, "part": self._part()}),
        ]


class _Message(_Content):
    def __init__(self) -> None:
        super().__init__("message")

    def _fields(self, filled: bool) -> Json:
        return {"role": "assistant", "content": [self._part()] if filled else []}


class Text(_Message):
    _events = "output_text"

    def __init__(self) -> None:
        super().__init__()
        self._logprobs: list[Json] = []

    def _value(self) -> Json:
        return {"text": self.text, "logprobs": list(self._logprobs)}

    def _part(self) -> Json:
        return {"type": "output_text", "annotations": [], **self._value()}

    def delta(self, text: str, logprobs: Sequence[TokenLogprob] = ()) -> list[Step]:
        entries = logprob_entries(logprobs)
        self._pieces.append(text)
        self._logprobs += entries
        name, fields = self._delta(text)
        return [(name, {**fields, "logprobs": entries})] if text or entries else []


class Refusal(_Message):
    _events = "refusal"

    def _value(self) -> Json:
        return {"refusal": self.text}

    def _part(self) -> Json:
        return {"type": "refusal", **self._value()}


class Reasoning(_Content):
    _events = "reasoning_text"
    _part_type = "reasoning_text"
    _field = "content"

    def __init__(self, packed: bool) -> None:
        super().__init__("reasoning")
        self.signed: SignedReasoning | None = None
        self._packed = packed

    def _value(self) -> Json:
        return {"text": self.text}

    def _part(self) -> Json:
        return {"type": self._part_type, **self._value()}

    def _fields(self, filled: bool) -> Json:
        # An upstream's signature goes out unasked: the next turn needs it, also from a stored response.
        packed = filled and (self._packed or self.signed)
        opaque = {"encrypted_content": ENCRYPTED_CONTENT.pack(self.text, self.signed)} if packed else {}
        return {"summary": [], self._field: [self._part()] if filled else [], **opaque}


class Summary(Reasoning):
    """Reasoning for a client that asked for a summary, and shows nothing else."""

    _events = "reasoning_summary_text"
    _part_events = "reasoning_summary_part"
    _index = "summary_index"
    _part_type = "summary_text"
    _field = "summary"


class _Call(OutputItem):
    def __init__(self, kind: str, call_id: str, callee: Callee) -> None:
        super().__init__(kind)
        self._names = {"call_id": call_id, "name": callee.name}
        if callee.namespace:
            self._names["namespace"] = callee.namespace


class FunctionCall(_Call):
    def __init__(self, call_id: str, callee: Callee) -> None:
        super().__init__("function_call", call_id, callee)

    def _fields(self, filled: bool) -> Json:
        return {**self._names, "arguments": self.text}

    def _delta(self, text: str) -> Step:
        return "function_call_arguments.delta", {"delta": text}

    def closing(self, complete: bool) -> list[Step]:
        steps = self.delta("{}") if complete and not self.text.strip() else []
        return [*steps, ("function_call_arguments.done", {"name": self._names["name"], "arguments": self.text})]


class CustomCall(_Call):
    def __init__(self, call_id: str, callee: Callee) -> None:
        super().__init__("custom_tool_call", call_id, callee)
        self._reader = custom.InputReader()

    @property
    def broken(self) -> bool:
        return self._reader.broken

    def _fields(self, filled: bool) -> Json:
        return {**self._names, "input": self.text}

    def delta(self, text: str, logprobs: Sequence[TokenLogprob] = ()) -> list[Step]:
        return super().delta(self._reader.feed(text))

    def _delta(self, text: str) -> Step:
        return "custom_tool_call_input.delta", {"delta": text}

    def closing(self, complete: bool) -> list[Step]:
        steps = super().delta(self._reader.rest()) if complete else []
        return [*steps, ("custom_tool_call_input.done", {"input": self.text})]
