"""What `Accumulator.add` reports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar


@dataclass(frozen=True)
class TextDelta:
    type: ClassVar[str] = "text.delta"
    choice: int
    text: str


@dataclass(frozen=True)
class ReasoningDelta:
    type: ClassVar[str] = "reasoning.delta"
    choice: int
    text: str


@dataclass(frozen=True)
class RefusalDelta:
    type: ClassVar[str] = "refusal.delta"
    choice: int
    text: str


@dataclass(frozen=True)
class ArgumentsDelta:
    type: ClassVar[str] = "arguments.delta"
    choice: int
    index: int
    id: str
    name: str
    text: str
    _parse: Callable[[], Any] = field(repr=False, compare=False)

    @property
    def parsed(self) -> Any:
        """The arguments up to this delta, with whatever is still open closed. Parsed only when asked for."""
        return self._parse()


@dataclass(frozen=True)
class ContentFinished:
    type: ClassVar[str] = "content.finished"
    choice: int
    text: str


@dataclass(frozen=True)
class RefusalFinished:
    type: ClassVar[str] = "refusal.finished"
    choice: int
    text: str


@dataclass(frozen=True)
class ToolCallFinished:
    type: ClassVar[str] = "tool_call.finished"
    choice: int
    index: int
    id: str
    name: str
    arguments: str


Update = (
    TextDelta | ReasoningDelta | RefusalDelta | ArgumentsDelta | ContentFinished | RefusalFinished | ToolCallFinished
)

TEXT_UPDATES: dict[str, Callable[[int, str], Update]] = {
    "reasoning": ReasoningDelta,
    "text": TextDelta,
    "refusal": RefusalDelta,
}
