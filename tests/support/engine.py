"""A real engine in the test's own process, stepped by hand."""

import itertools
import os
from collections import defaultdict
from dataclasses import dataclass, field

from tokenwire.core.request import Sampling
from tokenwire.local.engine.load import load
from tokenwire.local.engine.messages import Boundaries, Cancel, Prepare, Settings, Submit

GREEDY = Sampling(temperature=0)


@dataclass
class Answer:
    tokens: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    prompt_logprobs: list = field(default_factory=list)
    reused: int = 0
    drafted: int = 0
    accepted: int = 0
    finished: bool = False


class Stepper:
    def __init__(self, path, **settings):
        self.warnings = []
        defaults = {"context": 1024, "parallel": 2, "threads": len(os.sched_getaffinity(0))}
        self.engine, self.loaded = load(Settings(str(path), **defaults | settings), self.warnings.append)
        self.engine.handle(Prepare([]), None)
        self.answers = defaultdict(Answer)
        self._ids = itertools.count()

    def submit(self, prompt, boundaries=None, *, n=1, max_tokens=4, sampling=GREEDY, **fields):
        ids = [next(self._ids) for _ in range(n)]
        ends = [boundaries or Boundaries(len(prompt) - 3)]
        self.engine.handle(Submit(ids, [prompt], [max_tokens], ends, sampling, [], [], top_logprobs=0, **fields), None)
        return ids

    def cancel(self, ids):
        self.engine.handle(Cancel(ids), None)

    def step(self):
        self.take_turn()
        self.engine.between_steps(self.take_turn)

    def take_turn(self):
        for output in self.engine.step():
            assert output.error is None
            answer = self.answers[output.id]
            answer.tokens += output.tokens
            answer.logprobs += [score.logprob for score in output.scores]
            answer.prompt_logprobs += [score.logprob for score in output.prompt_scores]
            answer.drafted += output.drafted
            answer.accepted += output.accepted
            answer.reused, answer.finished = output.reused, output.finished

    def finish(self):
        while self.engine.busy:
            self.step()

    def ask(self, prompt, boundaries=None, **options):
        (asked,) = self.submit(prompt, boundaries, **options)
        self.finish()
        return self.answers[asked]
