"""Where a block reader's repaired events go."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from tokenwire.core.json import Json
from tokenwire.wire.blocks.reporter import Reporter
from tokenwire.wire.errors import StreamError
from tokenwire.wire.frame import Output
from tokenwire.wire.values import dumps

TextConsumer = Callable[[str, bytes], object]
"""Takes each text of a run, with the JSON of its event."""

_FAILURES = ("error", "response.failed")


class Sink(Protocol):
    def event(self, event: Json, raw: bytes | None) -> None:
        """Take an event of the exact stream, which must be left unchanged. `raw` is its JSON, if that is untouched."""

    def run(self, event: Json) -> TextConsumer | None:
        """Take further deltas like `event`, which came last, by their text alone. None asks for them as events."""

    def comment(self, line: bytes) -> None: ...

    def close(self, error: Json | None) -> None:
        """End the stream, after its last event. It failed if there is an `error`, which is OpenAI's error object."""


class Discard:
    """The sink of `check`, which wants only the findings."""

    def event(self, event: Json, raw: bytes | None) -> None:
        pass

    def run(self, event: Json) -> TextConsumer | None:
        return lambda text, data: None

    def comment(self, line: bytes) -> None:
        pass

    def close(self, error: Json | None) -> None:
        pass


class Writer:
    """Writes each event as an `event:` line and a `data:` line."""

    def __init__(self, output: Output, adds_tokens: Callable[[Json], bool]) -> None:
        self._output = output
        self._adds_tokens = adds_tokens

    def event(self, event: Json, raw: bytes | None) -> None:
        output, data = self._output, raw or dumps(event)
        if event["type"] in _FAILURES:
            data = output.edit_failure(data)
        output.events.append(b"event: %b\ndata: %b\n\n" % (event["type"].encode(), data))
        output.without_tokens += not self._adds_tokens(event)

    def run(self, event: Json) -> TextConsumer | None:
        append, head = self._output.events.append, b"event: %b\ndata: " % event["type"].encode()
        return lambda _, data: append(head + data + b"\n\n")

    def comment(self, line: bytes) -> None:
        self._output.comment(line)

    def close(self, error: Json | None) -> None:
        self._output.error = error


class BlockFold(ABC):
    """Builds the whole answer. Given a reporter, it also tells that what each event did, and is given no runs."""

    def __init__(self, reporter: Reporter | None = None) -> None:
        self.reporter = reporter
        self._error: Json | None = None

    @abstractmethod
    def event(self, event: Json, raw: bytes | None) -> None: ...

    @abstractmethod
    def run(self, event: Json) -> TextConsumer | None: ...

    @abstractmethod
    def snapshot(self) -> Json:
        """The answer so far, in the shape of a whole one."""

    def comment(self, line: bytes) -> None:  # noqa: B027
        pass

    def close(self, error: Json | None) -> None:
        self._error = error
        if self.reporter and not error:
            self.reporter.finish_text()

    def raise_failure(self, cause: Exception | None = None) -> None:
        if self._error:
            raise StreamError(self._error, self.snapshot()) from cause

    def result(self, cause: Exception | None = None) -> Json:
        self.raise_failure(cause)
        return self.snapshot()
