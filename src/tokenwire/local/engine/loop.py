"""One engine step: plan a batch, decode it, and sample for each sequence in it."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, sleep, thread_time
from typing import NamedTuple

from tokenwire.local.batch import Feed
from tokenwire.local.engine.cache.prompt_cache import PromptCache, SlotsLost
from tokenwire.local.engine.compiling import CompileQueue, GrammarReady
from tokenwire.local.engine.constraint import MAX_GRAMMAR_SECONDS, Compiler, Constraint, GrammarError
from tokenwire.local.engine.encoder import EncodingFailed, ImageEncoder
from tokenwire.local.engine.job import Job
from tokenwire.local.engine.messages import Announce, Cancel, LimitCache, Measure, Output, Prepare, Submit
from tokenwire.local.engine.sampler import Floats
from tokenwire.local.engine.scheduler import Batch, Scheduler
from tokenwire.local.engine.speculation.speculator import Speculator
from tokenwire.local.llama import BackendFailed, Context, EngineError, Vocabulary

# CPU seconds. Once a step has sampled for this long, its other sequences keep their logits for a later one.
SAMPLING_SECONDS_PER_STEP = 0.05
_POLL_SECONDS = 0.002


@dataclass
class _Group:
    """The sequences of one request."""

    jobs: dict[int, Job]
    recent_seconds: float = 0.0
    """What sampling for them has cost of late. It halves with each step."""


class _Logits(NamedTuple):
    job: Job
    feed: Feed
    rows: Floats


class Engine:
    _grammars: CompileQueue

    def __init__(
        self,
        context: Context,
        cache: PromptCache,
        scheduler: Scheduler,
        vocabulary: Vocabulary,
        speculator: Speculator | None = None,
        encoder: ImageEncoder | None = None,
    ) -> None:
        self.announce: Announce = lambda _: None
        self._cache = cache
        self._context = context
        self._scheduler = scheduler
        self._vocabulary = vocabulary
        self._speculator = speculator
        self._encoder = encoder
        self._groups: dict[int, _Group] = {}
        self._jobs: dict[int, Job] = {}
        self._scheduled: set[int] = set()
        """The jobs that the scheduler knows of. A new request joins them once it has its grammar."""
        self._deferred: list[_Logits] = []
        self._replies: list[Output] = []
        """Failures and measurements, which leave with the next step's outputs."""
        self._blocked = False
        """The last step had nothing to do: its sequences wait for the disk or for an image."""
        self._overspent = False
        """The last step's sampling took all its time, so drafts would only be thrown away."""

    @property
    def busy(self) -> bool:
        return bool(self._scheduled or self._replies)

    def handle(
        self,
        message: Prepare | Submit | Measure | GrammarReady | Cancel | LimitCache,
        post: Callable[[GrammarReady], None],
    ) -> None:
        match message:
            case Prepare(markers):
                self._grammars = CompileQueue(Compiler(self._vocabulary, frozenset(markers)).compile, post)
            case Submit():
                self._add(message)
            case GrammarReady(group, _, matcher) if group in self._groups:
                jobs = self._groups[group].jobs
                if error := matcher.exception():
                    self._replies += [_failure(job_id, error) for job_id in jobs]
                    return
                for job in jobs.values():
                    job.constraint = Constraint(matcher.result(), job.end_tokens)
                    job.sequence.ready = True
                self._schedule(jobs)
            case Measure(reply_id, shape) if self._encoder:
                self.announce({reply_id})
                try:
                    self._replies.append(Output(reply_id, finished=True, layout=self._encoder.measure(shape)))
                except EngineError as error:
                    self._replies.append(_failure(reply_id, error))
            case Cancel(ids):
                for job_id in ids:
                    self._drop(job_id)
                self._supply_images()
            case LimitCache(size):
                self._cache.ram.resize(size)

    def persist(self, *, closing: bool) -> bool:
        """Write conversations to the disk cache, and say whether some are left."""
        return self._cache.persist(closing=closing)

    def _add(self, submit: Submit) -> None:
        jobs = {
            job_id: Job(submit, index, self._vocabulary.size)
            for index, job_id in enumerate(submit.ids)
            if not (submit.progress and submit.progress[index].finished)
        }
        self._jobs |= jobs
        self._groups[submit.group] = _Group(jobs)
        if submit.grammar:
            self._grammars.add(submit.group, submit.grammar, had_room=bool(submit.progress))
            for job in jobs.values():
                job.sequence.ready = False
        # An answer that has begun must not lose its slot to the queue while its grammar is compiled again.
        if submit.progress or not submit.grammar:
            self._schedule(jobs)

    def _schedule(self, jobs: dict[int, Job]) -> None:
        for job_id, job in jobs.items():
            if job_id not in self._scheduled:
                self._scheduled.add(job_id)
                self._scheduler.add(job.sequence)

    def step(self) -> list[Output]:
        outputs, self._replies = self._replies, []
        try:
            outputs += self._run(self._with_drafts(self._scheduler.plan(self.announce)))
        except BackendFailed:
            raise  # That ends the worker, and the server starts another.
        except (EngineError, SlotsLost) as error:
            outputs += [_failure(lost.id, error) for lost in self._scheduler.reset()]
            if self._speculator:
                self._speculator.reset()
        for output in outputs:
            if output.finished:
                self._drop(output.id)
        self._supply_images()
        return outputs

    def _supply_images(self) -> None:
        if self._encoder:
            self._encoder.supply(self._scheduler.next_tiles())

    def between_steps(self, take_turn: Callable[[], None]) -> None:
        """Encode a tile that a prompt waits for. Meanwhile, `take_turn` must handle the messages and take a step."""

        def found_work() -> bool:
            take_turn()
            return self.busy and not self._blocked

        try:
            encoded = self._encoder and self._encoder.encode_next(found_work, self.announce)
        except EncodingFailed as error:
            self._replies += [_failure(sequence.id, error) for sequence in error.sequences]
            return
        if self._blocked and not encoded:
            sleep(_POLL_SECONDS)

    def _with_drafts(self, batch: Batch) -> Batch:
        if not (batch and self._speculator) or self._overspent:
            return batch
        jobs = [self._jobs[sequence.id] for sequence, _ in batch]
        feeds = self._speculator.add_drafts(jobs, [feed for _, feed in batch])
        return [(job.sequence, feed) for job, feed in zip(jobs, feeds, strict=True)]

    def _run(self, batch: Batch) -> list[Output]:
        self._blocked = not (batch or self._deferred)
        if not batch:
            return self._sample([])
        feeds, started = [feed for _, feed in batch], perf_counter()
        for feed in feeds:
            if feed.drafted:
                self._cache.expect_draft(feed.slot)
        decoded = zip(batch, self._context.decode(feeds), strict=True)
        if self._speculator:
            self._speculator.record(feeds, perf_counter() - started)
        outputs = self._sample(
            [_Logits(self._jobs[each.id], feed, rows) for (each, feed), rows in decoded if feed.outputs]
        )
        self._scheduler.commit(batch)
        return outputs

    def _sample(self, decoded: list[_Logits]) -> list[Output]:
        """Advance the cheapest requests first, for as long as the step's time lasts."""
        ready = [logits for logits in self._deferred if logits.job.sequence.id in self._jobs] + decoded
        ready.sort(key=lambda logits: self._groups[logits.job.sequence.group].recent_seconds)
        for group in self._groups.values():
            group.recent_seconds /= 2
        self._deferred, outputs, spent = [], [], 0.0
        for job, feed, rows in ready:
            # The scheduler feeds a prompt without waiting, so the scores of one cannot be put off.
            if spent > SAMPLING_SECONDS_PER_STEP and not job.is_prefill(feed):
                if not feed.drafted:  # A draft is taken back, and its sequence's last token is fed again.
                    self._deferred.append(_Logits(job, feed, rows.copy()))  # The next decode overwrites the rows.
                continue
            output, seconds = _advance(job, feed, rows)
            spent += seconds
            self._groups[job.sequence.group].recent_seconds += seconds
            if output:
                outputs.append(output)
            elif not job.is_prefill(feed):  # It is still catching up with an earlier worker.
                self._deferred.append(_Logits(job, feed, rows.copy()))
        self._overspent = spent > SAMPLING_SECONDS_PER_STEP
        return outputs

    def _drop(self, job_id: int) -> None:
        if not (job := self._jobs.pop(job_id, None)):
            return
        self._scheduled.discard(job_id)
        self._scheduler.remove(job.sequence)
        if self._speculator:
            self._speculator.forget(job)
        group = job.sequence.group
        del self._groups[group].jobs[job_id]
        if not self._groups[group].jobs:
            del self._groups[group]
            self._grammars.remove(group)


def _advance(job: Job, feed: Feed, rows: Floats) -> tuple[Output | None, float]:
    """A job's next output, and the CPU seconds that it took."""
    started = thread_time()
    try:
        output = job.advance(feed, rows, started + SAMPLING_SECONDS_PER_STEP)
        if job.constraint and thread_time() - started > MAX_GRAMMAR_SECONDS:
            raise GrammarError(f"one token takes more than {MAX_GRAMMAR_SECONDS} seconds")
    except Exception as error:  # Whatever went wrong belongs to this sequence alone.
        output = _failure(job.sequence.id, error)
    return output, thread_time() - started


def _failure(job_id: int, error: BaseException) -> Output:
    return Output(job_id, finished=True, error=str(error), grammar_failed=isinstance(error, GrammarError))
