"""One engine step: plan a batch, decode it, and sample for each sequence in it."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from llguidance import LLMatcher

from tokenwire.local.engine.constraint import Compiler, Constraint
from tokenwire.local.engine.job import Job
from tokenwire.local.engine.messages import Cancel, Output, Prepare, Submit
from tokenwire.local.engine.scheduler import Scheduler
from tokenwire.local.grammar.schema import compiling_pool
from tokenwire.local.llama import Context, EngineError, Vocabulary


class Compiled(NamedTuple):
    """A grammar is ready. The compiling thread posts this to the engine's own inbox."""

    submit: Submit
    matcher: Future[LLMatcher]


class Engine:
    def __init__(self, context: Context, scheduler: Scheduler, vocabulary: Vocabulary) -> None:
        self._context = context
        self._scheduler = scheduler
        self._vocabulary = vocabulary
        self._jobs: dict[int, Job] = {}
        self._compiling: set[int] = set()
        self._failures: list[Output] = []
        self._background = compiling_pool(2)
        self._compiler: Compiler | None = None

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self._failures)

    def handle(self, message: Prepare | Submit | Compiled | Cancel, post: Callable[[Compiled], None]) -> None:
        match message:
            case Prepare(markers):
                self._compiler = Compiler(self._vocabulary, frozenset(markers))
            case Submit(grammar=str(grammar)) if self._compiler:
                # llguidance lets go of the GIL, so the running streams do not wait for this.
                self._compiling.update(message.ids)
                future = self._background.submit(self._compiler.compile, grammar)
                future.add_done_callback(lambda done: post(Compiled(message, done)))
            case Submit():
                self._start(message, message.ids, None)
            case Compiled(submit, matcher):
                wanted = [job_id for job_id in submit.ids if job_id in self._compiling]
                self._compiling.difference_update(wanted)
                if error := matcher.exception():
                    self._failures += [Output(job_id, finished=True, error=str(error)) for job_id in wanted]
                else:
                    self._start(submit, wanted, matcher.result())
            case Cancel(ids):
                self._compiling.difference_update(ids)
                for job_id in ids:
                    self._drop(job_id)

    def _start(self, submit: Submit, ids: list[int], matcher: LLMatcher | None) -> None:
        for job_id in ids:
            job = self._jobs[job_id] = Job(submit, submit.ids.index(job_id), self._vocabulary.size)
            job.constraint = Constraint(matcher, submit.end_tokens) if matcher else None
            self._scheduler.add(job.sequence)

    def step(self) -> list[Output]:
        outputs, self._failures = self._failures, []
        try:
            outputs += self._decode() if self._jobs else []
        except EngineError as error:
            outputs += [Output(lost.id, finished=True, error=str(error)) for lost in self._scheduler.reset()]
        for output in outputs:
            if output.finished:
                self._drop(output.id)
        return outputs

    def _decode(self) -> list[Output]:
        batch = self._scheduler.plan()
        outputs = []
        for (sequence, feed), rows in zip(batch, self._context.decode([feed for _, feed in batch]), strict=True):
            try:
                if feed.outputs and (output := self._jobs[sequence.id].advance(feed, rows)):
                    outputs.append(output)
            except Exception as error:  # Whatever went wrong belongs to this sequence alone.
                outputs.append(Output(sequence.id, finished=True, error=str(error)))
        return outputs

    def _drop(self, job_id: int) -> None:
        if job := self._jobs.pop(job_id, None):
            self._scheduler.remove(job.sequence)
