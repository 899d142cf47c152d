"""The continuation of one prompt: from each step's logits to its next tokens."""

from collections import deque
from functools import cached_property

from tokenwire.local.batch import Feed
from tokenwire.local.engine.constraint import Constraint
from tokenwire.local.engine.messages import Output, Score, Submit
from tokenwire.local.engine.sampler import Floats, Sampler, score
from tokenwire.local.engine.scheduler import Sequence

# The server turns all of a step's tokens into events at once, on its event loop.
MAX_TOKENS_PER_STEP = 128


class Job:
    def __init__(self, submit: Submit, index: int, vocabulary_size: int) -> None:
        """Make the job for `submit.ids[index]`."""
        prompt, self._choice = divmod(index, len(submit.ids) // len(submit.prompts))
        self._prompt, self._max_tokens = submit.prompts[prompt], submit.max_tokens[prompt]
        self.sequence = Sequence(
            submit.ids[index], submit.group, self._prompt, submit.boundaries[prompt], submit.score_prompt
        )
        self.end_tokens = submit.end_tokens
        self.constraint: Constraint | None = None
        self._submit = submit
        self._vocabulary_size = vocabulary_size
        self._prompt_scores: list[Score] = []
        self._forced: deque[int] = deque()

    @cached_property
    def _sampler(self) -> Sampler:
        # Made late: it holds vectors of the vocabulary's size, and a queued job needs none.
        submit = self._submit
        return Sampler(submit.sampling, self._choice, self._prompt, submit.banned_tokens, self._vocabulary_size)

    @property
    def _room(self) -> int:
        return self._max_tokens - (len(self.sequence.tokens) - self.sequence.prompt_length)

    def is_prefill(self, feed: Feed) -> bool:
        return feed.position + len(feed.tokens) < self.sequence.prompt_length

    def advance(self, feed: Feed, rows: Floats) -> Output | None:
        """Take the logits of `feed`, and give the next tokens. During the prefill there are none."""
        submit, sequence = self._submit, self.sequence
        if self.is_prefill(feed):
            for position, row in enumerate(rows, feed.position + 1):
                self._prompt_scores.append(score(row, sequence.tokens[position], submit.top_logprobs or 0))
            return None
        output = Output(sequence.id, reused=sequence.reused, prompt_scores=self._prompt_scores)
        self._prompt_scores = []
        if self._max_tokens:
            token = self._next_token(rows[0])
            if token in submit.end_tokens:
                output.finished = True
                return output
            self._append(token, output)
            if submit.top_logprobs is not None:
                output.scores.append(score(rows[0], token, submit.top_logprobs))
            # Forced tokens need no logits, so one step takes many. Logprobs do, and then they go one by one.
            most = MAX_TOKENS_PER_STEP if submit.top_logprobs is None else 1
            while len(output.tokens) < most and self._room and self._has_forced():
                self._append(self._forced.popleft(), output)
        exhausted = bool(self.constraint and self.constraint.exhausted)
        output.at_limit = not (self._room or exhausted)
        output.finished = output.at_limit or exhausted
        return output

    def _has_forced(self) -> bool:
        if self.constraint and not self._forced:
            self._forced.extend(self.constraint.forced())
        return bool(self._forced)

    def _next_token(self, logits: Floats) -> int:
        if self._has_forced():
            return self._forced.popleft()
        return self.constraint.choose(logits, self._sampler.sample) if self.constraint else self._sampler.sample(logits)

    def _append(self, token: int, output: Output) -> None:
        if self.constraint:
            self.constraint.accept(token)
        self._sampler.accept(token)
        self.sequence.tokens.append(token)
        output.tokens.append(token)
