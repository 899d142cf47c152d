"""Asking a worker what its model would read for an image."""

from tokenwire.local.engine.messages import Measure, Output
from tokenwire.local.images.layout import Shape
from tokenwire.local.work import AwaitedWork
from tokenwire.local.worker import Worker


class Measurement(AwaitedWork[Output]):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self._shape = shape

    def _subject(self) -> object:
        return self._shape

    def _message(self, ids: list[int], worker: Worker, probation: int) -> Measure:
        return Measure(ids[0], self._shape)

    def _receive(self, index: int, output: Output) -> None:
        self._finish(output)
