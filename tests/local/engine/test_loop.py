"""How the engine shares its steps and its memory among requests with grammars."""

import itertools
import threading
from queue import SimpleQueue
from unittest.mock import Mock

import numpy as np
import pytest

from tokenwire.core.request import Sampling
from tokenwire.local.engine import loop
from tokenwire.local.engine.cache.prompt_cache import PromptCache
from tokenwire.local.engine.cache.ram import RamCache
from tokenwire.local.engine.compiling import CompileQueue
from tokenwire.local.engine.job import MAX_TOKENS_PER_STEP
from tokenwire.local.engine.messages import Boundaries, Prepare, Submit
from tokenwire.local.engine.scheduler import Scheduler
from tokenwire.local.grammar.turn import Grammar

MIB = 2**20


def grammar(source, **fields):
    return Grammar(source, frozenset(), **fields)


@pytest.fixture
def start(vocabulary):
    """Starts requests on an engine whose model always favours the token after the last that it was fed."""
    buffer = np.zeros((8, 1, vocabulary.size), np.float32)

    def decode(feeds):
        buffer[:] = 0
        for rows, feed in zip(buffer, feeds, strict=False):
            rows[0, feed.tokens[-1] + 1] = 1
        return buffer[: len(feeds)]

    cache = PromptCache(Mock(**{"trim.return_value": 0}), 8, RamCache(0))
    engine = loop.Engine(Mock(decode=decode), cache, Scheduler(cache, shared_chunk=64, solo_chunk=64), vocabulary)
    inbox = SimpleQueue()
    engine.handle(Prepare([]), inbox.put)

    def submit(ids, prompts, max_tokens, source=None):
        limits, held_to = [max_tokens] * len(prompts), source and grammar(source)
        ends = [Boundaries(0)] * len(prompts)
        engine.handle(Submit(ids, prompts, limits, ends, Sampling(temperature=0), [2], [], grammar=held_to), inbox.put)
        if source:
            engine.handle(inbox.get(), inbox.put)
        return engine

    return submit


def steps(engine):
    return [engine.step() for _ in iter(lambda: engine.busy, False)]


def test_a_costly_request_takes_its_turns_after_a_cheap_one(start, monkeypatch):
    advance = loop._advance
    monkeypatch.setattr(loop, "_advance", lambda job, *rest: (advance(job, *rest)[0], 0.2 if job.sequence.id else 0))
    start([1, 2, 3, 4], [[100], [200], [300], [400]], 3)
    taken = steps(start([0], [[500]], 5))
    assert all(sum(output.id != 0 for output in step) <= 1 for step in taken)
    assert all(step[0].id == 0 for step in taken[1:6])
    for job, first in [(1, 101), (2, 201), (3, 301), (4, 401)]:
        tokens = [token for step in taken for output in step if output.id == job for token in output.tokens]
        assert tokens == [first, first + 1, first + 2]


def test_only_the_grammar_that_overspends_is_ended(start, monkeypatch):
    monkeypatch.setattr(loop, "thread_time", itertools.count().__next__)
    start([1], [[100]], 3, "start: /.+/")
    last = {output.id: output for step in steps(start([0], [[500]], 3)) for output in step}
    assert last[1].grammar_failed and (last[0].error, last[0].tokens) == (None, [503])


def test_forced_tokens_come_in_large_but_bounded_runs(start):
    taken = steps(start([0], [[100]], 300, f'start: "{" the" * 1000}"'))
    assert [len(output.tokens) for step in taken for output in step] == [MAX_TOKENS_PER_STEP] * 2 + [44]


def test_compiling_spares_small_grammars_and_skips_those_whose_callers_left():
    compiled, release, inbox = [], threading.Event(), SimpleQueue()

    def compile_grammar(source):
        if source == "slow":
            release.wait()
        compiled.append(source)

    queue = CompileQueue(compile_grammar, inbox.put)
    queue.add(0, grammar("slow", slow=True, memory=250 * MIB))
    queue.add(1, grammar("left", slow=True))
    queue.add(2, grammar("no room", memory=150 * MIB))
    queue.add(3, grammar("small"))
    assert inbox.get().group == 3
    queue.remove(1)
    release.set()
    assert [inbox.get().group for _ in range(2)] == [1, 0]
    queue.remove(3)
    queue.add(4, grammar("small"))
    assert (inbox.get().group, compiled) == (4, ["small", "slow"])
    queue.remove(0)
    assert (inbox.get().group, compiled) == (2, ["small", "slow", "no room"])
