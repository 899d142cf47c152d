"""The engine of an embedding model or a reranker. A step is one pass over a few inputs, and requests take turns."""

from collections import deque
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tokenwire.local.batch import MAX_BATCH_TOKENS
from tokenwire.local.engine.messages import Announce, Cancel, Embed, Output
from tokenwire.local.llama import BackendFailed, EngineError


class Pooler(Protocol):
    def embed(self, inputs: list[list[int]]) -> NDArray[np.float32]: ...


@dataclass
class _Job:
    waiting: deque[list[int]]
    dimensions: int
    alone: bool


class EmbeddingEngine:
    def __init__(self, pooler: Pooler, slots: int, *, normalize: bool = True) -> None:
        self.announce: Announce = lambda _: None
        self._pooler = pooler
        self._normalize = normalize
        self._slots = slots
        self._line: dict[int, _Job] = {}

    @property
    def busy(self) -> bool:
        return bool(self._line)

    def handle(self, message: Embed | Cancel, post: object) -> None:
        match message:
            case Embed(job_id, inputs, dimensions, alone):
                self._line[job_id] = _Job(deque(inputs), dimensions, alone)
            case Cancel(ids):
                for job_id in ids:
                    self._line.pop(job_id, None)

    def step(self) -> list[Output]:
        batch = self._plan()
        outputs = {job_id: Output(job_id, finished=not job.waiting) for job_id, job, _ in batch}
        self.announce(set(outputs))
        try:
            rows = self._pooler.embed([tokens for _, _, tokens in batch])
        except BackendFailed:
            raise
        except EngineError as error:
            return [self._failed(job_id, str(error)) for job_id in outputs]
        for (job_id, job, _), row in zip(batch, rows, strict=True):
            vector = row[: job.dimensions].astype(np.float64)
            length = np.linalg.norm(vector) if self._normalize else 1.0
            if length > 0 and np.isfinite(vector).all():
                outputs[job_id].vectors.append((vector / length).astype("<f4").tobytes())
            else:
                outputs[job_id] = self._failed(job_id, "the model gave a vector that is zero or not finite")
        return list(outputs.values())

    def _plan(self) -> list[tuple[int, _Job, list[int]]]:
        """One input from the head of the line, whose request then goes to the back, until the pass is full."""
        batch: list[tuple[int, _Job, list[int]]] = []
        room = MAX_BATCH_TOKENS
        while self._line and len(batch) < self._slots:
            job_id, job = next(iter(self._line.items()))
            room -= len(job.waiting[0])
            if batch and (room < 0 or (job is not (first := batch[0][1]) and (job.alone or first.alone))):
                break
            batch.append((job_id, job, job.waiting.popleft()))
            del self._line[job_id]
            if job.waiting:
                self._line[job_id] = job
        return batch

    def _failed(self, job_id: int, error: str) -> Output:
        self._line.pop(job_id, None)
        return Output(job_id, finished=True, error=error)
