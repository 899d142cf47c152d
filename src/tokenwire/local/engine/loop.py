"""One engine step: plan a batch, decode it, and sample for each sequence in it."""

from functools import cached_property

from tokenwire.local.batch import Feed
from tokenwire.local.engine.messages import Cancel, Output, Score, Submit
from tokenwire.local.engine.sampler import Sampler, score
from tokenwire.local.engine.scheduler import Scheduler, Sequence
from tokenwire.local.llama import Context, EngineError, Logits


class _Job:
    """The continuation of one prompt."""

    def __init__(self, submit: Submit, choice: int, vocabulary_size: int) -> None:
        self.sequence = Sequence(submit.ids[choice], submit.group, submit.prompt, submit.score_prompt)
        self._submit = submit
        self._choice = choice
        self._vocabulary_size = vocabulary_size
        self._prompt_scores: list[Score] = []

    @cached_property
    def _sampler(self) -> Sampler:
        # Made late: it holds vectors of the vocabulary's size, and a queued job needs none.
        submit = self._submit
        return Sampler(submit.sampling, self._choice, submit.prompt, submit.banned_tokens, self._vocabulary_size)

    def advance(self, feed: Feed, rows: Logits) -> Output | None:
        submit, sequence = self._submit, self.sequence
        if feed.position + len(feed.tokens) < sequence.prompt_length:
            for position, row in enumerate(rows, feed.position + 1):
                self._prompt_scores.append(score(row, sequence.tokens[position], submit.top_logprobs or 0))
            return None
        output = Output(sequence.id, reused=sequence.reused, prompt_scores=self._prompt_scores)
        self._prompt_scores = []
        if submit.max_tokens:
            token = self._sampler.sample(rows[0])
            if token in submit.end_tokens:
                output.finished = True
                return output
            self._sampler.accept(token)
            sequence.tokens.append(token)
            output.tokens.append(token)
            if submit.top_logprobs is not None:
                output.scores.append(score(rows[0], token, submit.top_logprobs))
        output.finished = output.at_limit = len(sequence.tokens) - sequence.prompt_length >= submit.max_tokens
        return output


class Engine:
    def __init__(self, context: Context, scheduler: Scheduler, vocabulary_size: int) -> None:
        self._context = context
        self._scheduler = scheduler
        self._vocabulary_size = vocabulary_size
        self._jobs: dict[int, _Job] = {}

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def handle(self, message: Submit | Cancel) -> None:
        for choice, job_id in enumerate(message.ids):
            if isinstance(message, Cancel):
                self._drop(job_id)
            else:
                job = self._jobs[job_id] = _Job(message, choice, self._vocabulary_size)
                self._scheduler.add(job.sequence)

    def step(self) -> list[Output]:
        try:
            outputs = self._decode()
        except EngineError as error:
            outputs = [Output(lost.id, finished=True, error=str(error)) for lost in self._scheduler.reset()]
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
