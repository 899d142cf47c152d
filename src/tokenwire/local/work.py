"""What a worker does for one request. It keeps on the server's side all that another worker would need to go on."""

import asyncio
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Generic, TypeVar

from msgspec import msgpack

from tokenwire.core.errors import ApiError
from tokenwire.local.engine.messages import Embed, Measure, Output, Submit
from tokenwire.local.worker import Worker

Result = TypeVar("Result")


class Work(ABC):
    def __init__(self, sequences: int = 1) -> None:
        self.ended = False
        self.completed = False
        """It has ended with its whole answer."""
        self.on_end: list[Callable[[], object]] = []
        """Called once the worker is done with it, maybe long before the answer is read."""
        self.worker: Worker | None = None
        self._sequences = sequences
        self._ids: list[int] = []
        self._on_output: Callable[[], None] | None = None

    @property
    def slots(self) -> int:
        """How many slots it holds or waits for."""
        return int(not self.ended)

    @property
    def is_running(self) -> bool:
        """Whether its worker's last step was for it."""
        return self.worker is not None and self._ids[0] in self.worker.running

    @cached_property
    def digest(self) -> bytes:
        """A retry of the request has the same."""
        return hashlib.sha256(msgpack.encode(self._subject())).digest()

    def start(self, worker: Worker, probation: int = 0, on_output: Callable[[], None] | None = None) -> None:
        """Give a worker what is left, to run alone for `probation` tokens. Its first output calls `on_output`."""
        self.worker, self._on_output = worker, on_output
        self._ids = [worker.listen(partial(self._hear, index)) for index in range(self._sequences)]
        worker.submit(self._message(self._ids, worker, probation))

    def cancel(self) -> None:
        if self.ended:
            return
        self.ended = True
        if self.worker:
            self.worker.cancel(self._ids)
        for callback in self.on_end:
            callback()

    def fail(self, error: ApiError) -> None:
        if not self.ended:
            self.cancel()
            self._report(error)

    def _complete(self) -> None:
        self.completed = True
        self.cancel()

    def _hear(self, index: int, output: Output) -> None:
        if self._on_output and output.error is None:
            self._on_output()
            self._on_output = None
        self._receive(index, output)

    @abstractmethod
    def _subject(self) -> object:
        """All that decides what a worker does for it, so that no request is refused for another's crashes."""

    @abstractmethod
    def _message(self, ids: list[int], worker: Worker, probation: int) -> Submit | Embed | Measure: ...

    @abstractmethod
    def _receive(self, index: int, output: Output) -> None:
        """Take an output of the sequence with this index."""

    @abstractmethod
    def _report(self, error: ApiError) -> None:
        """Tell the caller of a failure."""


class AwaitedWork(Work, Generic[Result]):
    """Work whose caller waits for one result."""

    def __init__(self) -> None:
        super().__init__()
        self.result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()

    def _finish(self, result: Result) -> None:
        self._complete()
        if not self.result.cancelled():
            self.result.set_result(result)

    def _report(self, error: ApiError) -> None:
        if not self.result.cancelled():
            self.result.set_exception(error)
