"""Deciding, for each step, which drafts go into it."""

from functools import partial
from operator import attrgetter

from tokenwire.local.batch import MAX_DRAFT_TOKENS, Feed
from tokenwire.local.engine.job import Job
from tokenwire.local.engine.speculation.acceptance import Acceptance
from tokenwire.local.engine.speculation.costs import StepCosts
from tokenwire.local.engine.speculation.draft_model import DraftModel
from tokenwire.local.engine.speculation.drafter import Drafter
from tokenwire.local.engine.speculation.model_policy import ModelPolicy
from tokenwire.local.engine.speculation.replay import Drafts, Replay
from tokenwire.local.engine.speculation.widths import StepOptions

# Each drafted token returns a whole row of logits.
_WIDEST_BATCH = 128
_SERVER_GUESSES = 1000
_SHALLOW = 512


class Speculator:
    def __init__(self, context: int, costs: StepCosts, model: DraftModel | None = None, *, recurrent: bool) -> None:
        self._context = context
        self._costs = costs
        self._model_policy = ModelPolicy(model) if model else None
        self._recurrent = recurrent
        self._rates = {greedy: Acceptance(_SERVER_GUESSES) for greedy in (True, False)}
        self._drafters: dict[Job, Drafter] = {}
        self._replay = Replay()

    def add_drafts(self, jobs: list[Job], feeds: list[Feed]) -> list[Feed]:
        """The feeds of a step, with the drafts that are expected to pay."""
        pairs = list(zip(jobs, feeds, strict=True))
        # No draft holds up a first token, or makes a step longer that already reads a prompt.
        if not (all(job.is_writing(feed) for job, feed in pairs) and _are_neighbours(feeds)):
            return feeds
        # After a rejection, recurrent states would stand at different distances and no longer share a pass.
        if self._recurrent and len(feeds) > 1:
            return feeds
        if jobs[0].is_repeatable and len({job.sequence.group for job in jobs}) == 1:
            step = hash(tuple((job.fingerprint, feed.position, *feed.tokens) for job, feed in pairs))
            drafts = self._replay.drafts(step, partial(self._choose, jobs, feeds))
        else:
            drafts = self._choose(jobs, feeds)
        return [feed.with_draft(draft) for feed, draft in zip(feeds, drafts, strict=True)] if drafts else feeds

    def record(self, feeds: list[Feed], seconds: float) -> None:
        """Learn from the time that a step took, if it was one pass over the weights."""
        widths = {len(feed.tokens) for feed in feeds}
        if len(widths) == 1 and _are_neighbours(feeds) and all(feed.outputs for feed in feeds):
            self._costs.record(_depth(feeds), widths.pop() * len(feeds), seconds)

    def forget(self, job: Job) -> None:
        self._drafters.pop(job, None)

    def reset(self) -> None:
        """Start afresh after a failed step."""
        if self._model_policy:
            self._model_policy.model.clear()

    def _choose(self, jobs: list[Job], feeds: list[Feed]) -> Drafts:
        """A draft for each feed, or none at all."""
        pending = [len(feed.tokens) for feed in feeds]
        widest = min(_WIDEST_BATCH // len(feeds), self._context - max(feed.position for feed in feeds))
        options = StepOptions(pending, widest, partial(self._costs.of, _depth(feeds)), recurrent=self._recurrent)
        if not options:
            return []
        drafters = {feed.slot: self._drafter(job) for job, feed in zip(jobs, feeds, strict=True)}
        for job, drafter in zip(jobs, drafters.values(), strict=True):
            drafter.look_up(min(job.room - 1, MAX_DRAFT_TOKENS))
        best = max(options.weigh([drafter.draft.chances for drafter in drafters.values()]), key=attrgetter("rate"))
        if self._model_policy:
            best = self._model_policy.improve(drafters, options, best)
        if not best.width:
            return []
        # A short draft is padded, because a pass of its own would cost more.
        padded = [drafter.draft.tokens + [0] * best.width for drafter in drafters.values()]
        return [tokens[: best.width - count] for tokens, count in zip(padded, pending, strict=True)]

    def _drafter(self, job: Job) -> Drafter:
        if job not in self._drafters:
            rates = self._rates[job.is_greedy]
            self._drafters[job] = Drafter(job.sequence.tokens, job.prompt_length, job.prediction, rates)
        return self._drafters[job]


def _are_neighbours(feeds: list[Feed]) -> bool:
    """llama.cpp makes one pass over the weights for each run of neighbouring slots."""
    return feeds[-1].slot - feeds[0].slot < len(feeds)


def _depth(feeds: list[Feed]) -> int:
    """A step's table of costs. Attention makes each token dearer as the context doubles."""
    return (max(feed.position for feed in feeds) // _SHALLOW).bit_length()
