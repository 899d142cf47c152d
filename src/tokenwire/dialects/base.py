"""What the server needs from a dialect."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tokenwire.core.answer import Answer
from tokenwire.core.events import Event
from tokenwire.core.json import Json
from tokenwire.core.request import Request


@dataclass(frozen=True)
class Options:
    """Server settings that change what goes on the wire."""

    usage_on_finish: bool = False
    reasoning_field: str = "reasoning_content"
    keep_responses: int = 30
    """Days for which a stored response is kept. With 0, none is stored."""
    resume_grace: float = 60
    """Seconds for which a stream with a key waits for its client. With 0, none does."""


class Encoder(Protocol):
    def stream(self, batch: list[Event]) -> bytes:
        """Whole server-sent events for one batch."""
        ...

    def ping(self) -> bytes:
        """What keeps the stream alive while no event is ready."""
        ...

    def whole(self, answer: Answer) -> Json: ...


@dataclass(frozen=True)
class ParsedRequest:
    request: Request
    streamed: bool
    encoder: Callable[[str], Encoder]
    """Makes the encoder, given the name of the model that answers."""


Parser = Callable[[Json, Options], ParsedRequest]
