"""What the readers of all APIs have in common, so that one `repair`, `accumulate` and `check` serve them all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from tokenwire import sse
from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.wire.framing.framer import Framer, Receiver
from tokenwire.wire.rules import Rule
from tokenwire.wire.updates import Update

ApiName = Literal["chat", "responses", "messages"]


@dataclass(frozen=True)
class Options:
    """How to read one stream. The last three bear on chat alone."""

    request: Mapping[str, Any] | None = None
    live: bool = False
    """For real traffic. Made-up ids are then random, where a capture's follow from its bytes."""
    usage_on_finish: bool = False
    parse_markup: bool = False
    reasoning_field: str | None = None


class Reader(Receiver, Protocol):
    """The reader of one API. It takes its framer's values, and gives a sink the repaired events."""

    @property
    def backlog(self) -> int:
        """The bytes that the next call may have to work through, beyond those that it is given."""

    @property
    def usage(self) -> Json:
        """The fields that carry the counts so far, in the API's own shape."""

    @property
    def counts(self) -> Usage | None: ...

    def ping(self) -> bool:
        """Give the sink the API's own keep-alive event, and return whether one could go out now."""


class Output:
    """The bytes that repair has written and its caller has not taken yet."""

    def __init__(self, edit_failure: Callable[[bytes], bytes]) -> None:
        self.edit_failure = edit_failure
        """May change the JSON of an error event before it is written."""
        self.events: list[bytes] = []
        self.without_tokens = 0
        """How many of `events` add nothing to the answer."""
        self.error: Json | None = None

    def comment(self, line: bytes) -> None:
        self.events.append(line + b"\n" if line.isascii() else sse.KEEP_ALIVE)
        self.without_tokens += 1


class Answer(Protocol):
    """A sink that builds what the non-streaming call would have given."""

    def result(self, cause: Exception | None = None) -> Json:
        """The whole answer. Raises `StreamError`, from `cause`, if the stream failed."""


class Accumulation(Protocol):
    """One API's side of `Accumulator`."""

    def add(self, event: Mapping[str, Any], /) -> list[Update]: ...

    def end(self, *, done: bool = False) -> list[Update]: ...

    def snapshot(self) -> Json: ...


@dataclass(frozen=True)
class Api:
    """One API: how to tell its streams, and its reader in front of each kind of sink."""

    name: ApiName
    title: str
    rules: Mapping[str, Rule]
    recognises: Callable[[Json], bool]
    """Whether an event, or a whole answer, can only be this API's."""
    writing: Callable[[Framer, Options, Output], Reader]
    folding: Callable[[Framer, Options], tuple[Reader, Answer]]
    checking: Callable[[Framer, Options], Reader]
    accumulating: Callable[[Options], Accumulation]
