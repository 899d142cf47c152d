"""Carrying a model's open requests over to a new worker when the old one dies.

A request that was running in the crash may have caused it. In the new worker it is on probation: it takes its steps
alone until it is past the place of the crash. So a second crash there is blamed on it and on none of its neighbours.
A request that was running in two crashes gets the error, and is remembered in case its client tries again.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from tokenwire.core.errors import ApiError
from tokenwire.core.record import Record, current
from tokenwire.local.batch import MAX_DRAFT_TOKENS
from tokenwire.local.work import Work
from tokenwire.local.worker import Worker

ENGINE_CRASHED = "engine_crashed"
# The step that crashed may have held a whole draft.
PROBATION_TOKENS = MAX_DRAFT_TOKENS + 1
_TO_THE_END = 2**31
# Not every crash is in a step: one in a grammar's compiler, say, is blamed on nobody or on the wrong request.
MAX_RESTARTS_WITHOUT_OUTPUT = 8
_FIRST_REFUSAL_SECONDS = 60
_LONGEST_REFUSAL_SECONDS = 3600
_REMEMBERED_CULPRITS = 1024


class _Culprit(NamedTuple):
    strikes: int = 0
    refused_until: float = 0


class Culprits:
    """The requests that crashes have ended. A retry of one is on probation to its end, so it harms no neighbour.

    Each crash still makes them all pause. So one that keeps getting stuck at a crash is refused, for ever longer.
    """

    def __init__(self) -> None:
        self._known: dict[bytes, _Culprit] = {}

    def __contains__(self, work: Work) -> bool:
        return bool(self._known) and work.digest in self._known

    def add(self, work: Work, *, stuck: bool) -> None:
        """A request is `stuck` if it could not get past a crash. Any other may only have been unlucky."""
        strikes, refused_until = self._known.pop(work.digest, _Culprit())
        if stuck and (strikes := strikes + 1) > 1:
            refused_until = monotonic() + min(_FIRST_REFUSAL_SECONDS * 2 ** (strikes - 2), _LONGEST_REFUSAL_SECONDS)
        self._known[work.digest] = _Culprit(strikes, refused_until)
        if len(self._known) > _REMEMBERED_CULPRITS:
            del self._known[next(iter(self._known))]

    def forget(self, work: Work) -> None:
        if work in self:
            del self._known[work.digest]

    def check(self, work: Work) -> None:
        """Raise if this request may not run yet."""
        if work in self and (seconds := math.ceil(self._known[work.digest].refused_until - monotonic())) > 0:
            message = f"This request keeps crashing the model's process. Change it, or try again in {seconds} seconds."
            raise ApiError(message, status=503, code=ENGINE_CRASHED, retry_after=seconds)


@dataclass
class _Case:
    """One open request, and what has happened to it."""

    work: Work
    reload: Callable[[], Awaitable[Worker]]
    is_retry: bool = False
    """When it was last given to a worker, crashes had ended the same request before."""
    record: Record = field(default_factory=current)
    crashes: int = 0
    """Those that it was running in."""
    restarts: int = 0
    """The workers that have died since its last output."""
    restart: asyncio.Task[None] | None = None

    @property
    def probation(self) -> int:
        return _TO_THE_END if self.is_retry else PROBATION_TOKENS if self.crashes else 0


class Supervisor:
    """Holds one model's open work, whichever worker has it."""

    def __init__(self) -> None:
        self.recovered = 0
        """How often a request has gone on in a new worker."""
        self._cases: dict[Work, _Case] = {}
        self._culprits = Culprits()

    @property
    def open(self) -> list[Work]:
        return list(self._cases)

    @contextmanager
    def run(self, work: Work, worker: Worker, reload: Callable[[], Awaitable[Worker]]) -> Iterator[None]:
        """Keep `work` going until the block ends. `reload` gives a new worker, or raises `ApiError`."""
        self._culprits.check(work)
        case = self._cases[work] = _Case(work, reload)
        work.on_end.append(lambda: self._ended(case))
        try:
            self._start(case, worker)
            yield
        finally:
            del self._cases[work]
            work.cancel()

    def worker_ended(self, worker: Worker) -> None:
        cases = [case for work, case in self._cases.items() if work.worker is worker and not work.ended]
        for case in cases:
            case.crashes += case.work.is_running
            if case.crashes > 1:
                case.work.fail(_crashed("twice while it ran this request"))
            else:
                self._restart(case)

    def _start(self, case: _Case, worker: Worker) -> None:
        case.is_retry = case.work in self._culprits
        if not worker.alive:
            self._restart(case)
        elif case.work.worker:
            case.work.start(worker, case.probation, lambda: self._recovered(case))
        else:
            case.work.start(worker, case.probation)

    def _restart(self, case: _Case) -> None:
        async def restart() -> None:
            try:
                self._culprits.check(case.work)
                self._start(case, await case.reload())
            except ApiError as error:
                case.work.fail(error)

        case.restarts += 1
        if case.restarts < MAX_RESTARTS_WITHOUT_OUTPUT:
            # A task of its own, because the request's may be waiting for a reader that has stalled.
            case.restart = asyncio.create_task(restart())
        else:
            case.work.fail(_crashed(f"{case.restarts} times while this request waited"))

    def _recovered(self, case: _Case) -> None:
        case.restarts = 0
        case.record.recovered += 1
        self.recovered += 1

    def _ended(self, case: _Case) -> None:
        if case.restart:
            case.restart.cancel()
        if case.work.completed:
            self._culprits.forget(case.work)
        elif case.crashes > 1:
            self._culprits.add(case.work, stuck=case.restarts > 0)
        elif (case.crashes and case.restarts) or case.restarts >= MAX_RESTARTS_WITHOUT_OUTPUT:
            # Its client left in the pause, or it crashes outside its steps. Retries could do that for ever.
            self._culprits.add(case.work, stuck=case.is_retry)


def _crashed(when: str) -> ApiError:
    return ApiError(
        f"The model's process crashed {when}. The server's log has the cause.", status=500, code=ENGINE_CRASHED
    )
