"""The continuation of one prompt: from each step's logits to its next tokens."""

from collections import deque
from functools import cached_property
from time import thread_time

from msgspec import msgpack

from tokenwire.local.batch import Feed
from tokenwire.local.engine.cache.entry import as_tokens, common_prefix
from tokenwire.local.engine.constraint import Constraint
from tokenwire.local.engine.messages import Output, Progress, Score, Submit
from tokenwire.local.engine.sampler import Floats, Sampler, is_greedy, score
from tokenwire.local.engine.scheduler import Sequence
from tokenwire.local.images.tokens import place_tiles

# The server turns all of a step's tokens into events at once, on its event loop.
MAX_TOKENS_PER_STEP = 128


class Job:
    def __init__(self, submit: Submit, index: int, vocabulary_size: int) -> None:
        """Make the job for `submit.ids[index]`."""
        prompt, self._choice = divmod(index, len(submit.ids) // len(submit.prompts))
        self._prompt, self._max_tokens = submit.prompts[prompt], submit.max_tokens[prompt]
        self.prompt_length = len(self._prompt)
        earlier = submit.progress[index] if submit.progress else Progress()
        known = self._prompt + earlier.tokens if earlier.tokens else self._prompt
        self.sequence = Sequence(
            submit.ids[index],
            submit.group,
            known,
            submit.boundaries[prompt],
            submit.score_prompt and not earlier.tokens,  # The prompt's scores left with the first token.
            place_tiles(submit.images),
            alone_until=len(known) + submit.probation,
        )
        self.end_tokens = submit.end_tokens
        self.prediction = submit.prediction
        self.is_greedy = is_greedy(submit.sampling)
        self.is_repeatable = self.is_greedy or submit.sampling.seed is not None
        self.constraint: Constraint | None = None
        self._submit = submit
        self._vocabulary_size = vocabulary_size
        self._prompt_scores: list[Score] = []
        self._forced: deque[int] = deque()
        self._earlier_draws = earlier.draws
        self._unseen = deque(earlier.tokens)
        """The tokens from an earlier worker that the sampler and the grammar have yet to be told of."""

    @cached_property
    def _sampler(self) -> Sampler:
        # Made late: it holds vectors of the vocabulary's size, and a queued job needs none.
        submit, size, draws = self._submit, self._vocabulary_size, self._earlier_draws
        return Sampler(submit.sampling, self._choice, self._prompt, submit.banned_tokens, size, submit.call_gate, draws)

    @cached_property
    def fingerprint(self) -> int:
        """Stands for all that decides its tokens."""
        submit, grammar = self._submit, self._submit.grammar and self._submit.grammar.source
        return hash(msgpack.encode([self._prompt, self._choice, submit.sampling, self.prediction, grammar]))

    @property
    def room(self) -> int:
        """How many more tokens it may have."""
        return self._max_tokens - (len(self.sequence.tokens) - self.prompt_length)

    def is_prefill(self, feed: Feed) -> bool:
        return feed.end < self.sequence.prefill_length

    def is_writing(self, feed: Feed) -> bool:
        """Whether `feed` asks for a token after the first."""
        return bool(feed.outputs) and feed.position >= self.sequence.prefill_length

    def advance(self, feed: Feed, rows: Floats, deadline: float) -> Output | None:
        """Take the logits of `feed`, and give the next tokens. During the prefill there are none.

        What is left of a draft when this thread's CPU time reaches `deadline` is rejected. A job that is still catching
        up with an earlier worker by then gives nothing, and must be given the same logits again.
        """
        submit, sequence = self._submit, self.sequence
        if self.is_prefill(feed):
            for position, row in enumerate(rows, feed.position + 1):
                self._prompt_scores.append(score(row, sequence.tokens[position], submit.top_logprobs or 0))
            return None
        if self._unseen and not self._catch_up(deadline):
            return None
        output = Output(sequence.id, reused=sequence.reused, prompt_scores=self._prompt_scores, drafted=feed.drafted)
        self._prompt_scores, draft = [], feed.draft
        self._sample(rows[0], output)
        # A later row holds the logits behind so many drafted tokens, which must be the very ones that were sampled.
        while not output.finished and output.tokens == draft[: len(output.tokens)] and thread_time() < deadline:
            self._sample(rows[len(output.tokens)], output)
        output.accepted = common_prefix(as_tokens(output.tokens), as_tokens(draft)) if draft else 0
        output.draws = self._sampler.draws
        return output

    def _catch_up(self, deadline: float) -> bool:
        """Take the earlier tokens as they were first taken, and say whether that is done with time to spare."""
        while self._unseen:
            # The cut may lie inside a forced run, whose rest must keep the tokens that were worked out at its start.
            if self._has_forced():
                self._forced.popleft()
            self._accept(self._unseen.popleft())
            if thread_time() >= deadline:
                return False
        return True

    def _sample(self, logits: Floats, output: Output) -> None:
        """Add one token to `output`, and those that a grammar then forces."""
        submit = self._submit
        if self._max_tokens:
            token = self._next_token(logits)
            if token in submit.end_tokens:
                output.finished = True
                return
            self._append(token, output)
            if submit.top_logprobs is not None:
                output.scores.append(score(logits, token, submit.top_logprobs))
            # Forced tokens need no logits, so one step takes many. Logprobs do, and then they go one by one.
            most = MAX_TOKENS_PER_STEP if submit.top_logprobs is None else 1
            while len(output.tokens) < most and self.room and self._has_forced():
                self._append(self._forced.popleft(), output)
        exhausted = bool(self.constraint and self.constraint.exhausted)
        output.at_limit = not (self.room or exhausted)
        output.finished = output.at_limit or exhausted

    def _has_forced(self) -> bool:
        if self.constraint and not self._forced:
            self._forced.extend(self.constraint.forced())
        return bool(self._forced)

    def _next_token(self, logits: Floats) -> int:
        if self._has_forced():
            return self._forced.popleft()
        return self.constraint.choose(logits, self._sampler.sample) if self.constraint else self._sampler.sample(logits)

    def _accept(self, token: int) -> None:
        if self.constraint:
            self.constraint.accept(token)
        self._sampler.accept(token)

    def _append(self, token: int, output: Output) -> None:
        self._accept(token)
        self.sequence.tokens.append(token)
        output.tokens.append(token)
