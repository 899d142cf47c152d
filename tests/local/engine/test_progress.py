"""A job that goes on from any place in an earlier worker's answer writes the rest of that answer."""

from queue import SimpleQueue
from unittest.mock import Mock

import numpy as np
import pytest

from tokenwire.core.request import Sampling
from tokenwire.local.engine import loop
from tokenwire.local.engine.cache.prompt_cache import PromptCache
from tokenwire.local.engine.cache.ram import RamCache
from tokenwire.local.engine.messages import Boundaries, Prepare, Progress, Submit
from tokenwire.local.engine.scheduler import Scheduler
from tokenwire.local.grammar.turn import Grammar

SAMPLINGS = {
    "whole vocabulary": Sampling(seed=1),
    "nucleus": Sampling(seed=2, top_p=0.9, min_p=0.01),
    "penalized": Sampling(seed=3, top_k=5, repetition_penalty=1.3, presence_penalty=1, frequency_penalty=1),
}
GRAMMAR = Grammar('start: (/[a-z]{2,9}/ ", and so the forced run goes on: " /[0-9]{1,4}/ "; ")+', frozenset())


@pytest.fixture(scope="module")
def outputs(vocabulary):
    """Runs a request on a model whose logits depend on the last token and its place, and know no rounding."""
    liked = np.random.default_rng(0).standard_normal(vocabulary.size, np.float32) * 4

    def decode(feeds):
        shifts = ([feed.tokens[-1], feed.end] for feed in feeds)
        return [liked + np.random.default_rng(shift).random((1, len(liked)), np.float32) for shift in shifts]

    cache = PromptCache(Mock(**{"trim.return_value": 0}), 1, RamCache(0))
    engine = loop.Engine(Mock(decode=decode), cache, Scheduler(cache, shared_chunk=64, solo_chunk=64), vocabulary)
    inbox = SimpleQueue()
    engine.handle(Prepare([]), inbox.put)

    def run(sampling, grammar, **fields):
        submit = Submit([0], [[7, 8]], [30], [Boundaries(0)], sampling, [], [], grammar=grammar, **fields)
        engine.handle(submit, inbox.put)
        if grammar:
            engine.handle(inbox.get(), inbox.put)
        return [output for _ in iter(lambda: engine.busy, False) for output in engine.step()]

    return run


@pytest.mark.parametrize("seconds", [10, 0], ids=["caught up at once", "caught up a token a step"])
@pytest.mark.parametrize("grammar", [None, GRAMMAR], ids=["free", "grammar"])
@pytest.mark.parametrize("sampling", SAMPLINGS.values(), ids=SAMPLINGS)
def test_every_cut_gives_the_same_answer(outputs, monkeypatch, sampling, grammar, seconds):
    monkeypatch.setattr(loop, "SAMPLING_SECONDS_PER_STEP", seconds)
    # With logprobs, forced tokens come one by one, so a cut can lie among them.
    whole = outputs(sampling, grammar, top_logprobs=0)
    assert [len(output.tokens) for output in whole] == [1] * 30
    for cut in range(1, 30, 2):
        progress = Progress([output.tokens[0] for output in whole[:cut]], whole[cut - 1].draws)
        rest = outputs(sampling, grammar, top_logprobs=0, progress=[progress])
        assert [(each.tokens, each.scores, each.at_limit) for each in rest] == [
            (each.tokens, each.scores, each.at_limit) for each in whole[cut:]
        ]
