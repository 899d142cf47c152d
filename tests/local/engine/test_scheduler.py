"""The scheduler and the prompt cache, against a model that only remembers tokens and objects to any misuse."""

import json
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwire.local.engine.cache.prompt_cache import PromptCache
from tokenwire.local.engine.cache.ram import RamCache
from tokenwire.local.engine.messages import Boundaries
from tokenwire.local.engine.scheduler import Scheduler, Sequence


class Rig:
    """Each slot has tokens that can be cut anywhere, and with checkpoints a summary of them that cannot."""

    def __init__(self, slots, can_trim=True, ram=0):
        self.can_trim = can_trim
        self.slots, self.summaries = [[] for _ in range(slots)], [[] for _ in range(slots)]
        self.cache = PromptCache(self, slots, RamCache(ram), None, None if can_trim else 4)
        self.scheduler = Scheduler(self.cache, shared_chunk=16, solo_chunk=64)
        self.ids = count()
        self.wanted = {}
        self.computed = 0

    def trim(self, slot, keep):
        assert self.can_trim or keep in (0, len(self.summaries[slot]))
        del self.slots[slot][keep:], self.summaries[slot][keep:]
        return keep

    def state_bytes(self, slot):
        return len(self.save(slot))

    def save(self, slot, partial=False):
        return json.dumps([None if partial else self.slots[slot], self.summaries[slot]]).encode()

    def restore(self, slot, state, partial=False):
        tokens, self.summaries[slot] = json.loads(state)
        self.slots[slot] = self.slots[slot] if partial else tokens
        return True

    def add(self, prompt, generate=1, group=None, system=0, question=0):
        boundaries = Boundaries(max(len(prompt) - 3, 0), system, question_end=question)
        sequence = Sequence(next(self.ids), group or next(self.ids), list(prompt), boundaries)
        self.wanted[sequence] = len(prompt) + generate
        self.scheduler.add(sequence)
        return sequence

    def ask(self, prompt, **options):
        sequence = self.add(prompt, **options)
        self.finish()
        return sequence.reused

    def remove(self, sequence):
        del self.wanted[sequence]
        self.scheduler.remove(sequence)

    def step(self):
        batch = self.scheduler.plan()
        assert batch
        for sequence, feed in batch:
            assert feed.position == len(self.slots[feed.slot])
            for memory in self.slots[feed.slot], self.summaries[feed.slot]:
                memory += feed.tokens
                assert memory == sequence.tokens[: feed.position + len(feed.tokens)]
            self.computed += len(feed.tokens)
        self.scheduler.commit(batch)
        for sequence, feed in batch:
            if feed.outputs:
                assert self.slots[feed.slot] == sequence.tokens
                sequence.tokens.append(9)
                if len(sequence.tokens) == self.wanted[sequence]:
                    self.remove(sequence)
        assert sum(entry.size for entry in self.cache.ram.entries) <= self.cache.ram.limit
        return dict(batch)

    def finish(self):
        while self.wanted:
            self.step()


def test_requests_on_probation_take_their_steps_alone_and_in_turn():
    rig = Rig(4)
    first, second, *others = (rig.add([number] * 5, generate=9) for number in range(4))
    first.alone_until = second.alone_until = 5 + 3
    steps = [set(rig.step()) for _ in range(15)]
    assert steps[:9] == [{first}, {second}, set(others)] * 3
    assert steps[-1] == {first, second, *others}


prompts = st.builds(
    lambda runs: [t for t, n in runs for _ in range(n)],
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([1, 7, 40, 100])), min_size=1, max_size=4),
)
actions = st.one_of(st.tuples(prompts, st.integers(1, 12)), st.sampled_from(["step", "steps", "cancel"]))


@given(st.integers(1, 5), st.booleans(), st.sampled_from([0, 5000, 10**6]), st.lists(actions, max_size=40))
def test_every_sequence_finishes_on_exactly_its_own_tokens(slots, can_trim, ram, script):
    rig = Rig(slots, can_trim, ram)
    for action in script:
        if isinstance(action, tuple):
            rig.add(*action)
        elif action == "cancel" and rig.wanted:
            rig.remove(next(iter(rig.wanted)))
        for _ in range({"step": 1, "steps": 7}.get(action, 0) if isinstance(action, str) else 0):
            if rig.wanted:
                rig.step()
    rig.finish()
    assert rig.scheduler.plan() == []


@given(st.booleans(), st.sampled_from([2, 10, 300]))
def test_siblings_prefill_once(can_trim, length):
    rig = Rig(4, can_trim)
    for _ in range(4):
        rig.add(range(length))
    rig.finish()
    assert rig.computed == length - 1 + 4


def test_a_running_stream_gets_a_token_every_step_of_a_long_prefill():
    rig = Rig(2)
    stream = rig.add([1], generate=1000)
    rig.step()
    long = rig.add(range(2, 500))
    while long in rig.wanted:
        batch = rig.step()
        assert batch[stream].outputs == 1
        assert len(batch[long].tokens) <= 16


def test_a_short_prompt_passes_a_long_one():
    rig = Rig(2)
    long, short = rig.add([1] * 1000), rig.add([2] * 20)
    for _ in range(4):
        rig.step()
    assert (long in rig.wanted, short in rig.wanted) == (True, False)


def test_conversations_with_one_system_prompt_keep_their_own_caches():
    rig = Rig(2)
    first, second = [0] * 500 + [1] * 100, [0] * 500 + [2] * 100
    for prompt in (first, second):
        rig.add(prompt)
        rig.finish()
    for prompt in (first, second):
        turn = rig.add([*prompt, 9, 3, 3])
        rig.finish()
        assert turn.reused == 600


def test_a_request_for_many_choices_does_not_hold_up_the_next():
    rig = Rig(2)
    for _ in range(128):
        rig.add([1], generate=5, group=-1)
    rig.step()
    other = rig.add([2])
    for _ in range(6):
        rig.step()
    assert other not in rig.wanted


def test_busy_slots_become_neighbours():
    rig = Rig(4)
    for token, generate in enumerate([50, 1, 1, 50]):
        rig.add([token], generate)
    for _ in range(10):
        batch = rig.step()
    assert [feed.slot for feed in batch.values()] == [0, 1]


@pytest.mark.parametrize("can_trim", [True, False])
def test_ram_keeps_the_conversations_that_were_used_last(can_trim):
    rig = Rig(1, can_trim, ram=10**6)
    for token in 1, 2, 3, 4:
        rig.ask([token] * 200)
    rig.cache.ram.resize(sum(entry.size for entry in rig.cache.ram.entries) - 1)
    assert [rig.ask([token] * 200) for token in (2, 3, 4, 1)] == [199, 199, 199, 0]


def test_a_conversations_turns_replace_each_other_in_ram():
    rig = Rig(1, ram=10**6)
    for turn in range(1, 6):
        for token in 1, 2:
            rig.ask([token] * 100 * turn)
    assert [len(entry.tokens) for entry in rig.cache.ram.entries] == [500]


def test_where_two_prompts_parted_a_third_finds_a_checkpoint():
    rig = Rig(1, can_trim=False)
    reused = [rig.ask([0] * 1000 + [token] * 1500) for token in (1, 2, 3)]
    assert (reused[1] < 1000, reused[2]) == (True, 1000)


def test_the_question_keeps_its_checkpoint_through_a_loop_of_tool_calls():
    rig, prompt = Rig(1, can_trim=False), list(range(1000))
    rig.ask(prompt[:133], system=100)
    for length in range(300, 1000, 150):
        rig.ask(prompt[:length], system=100, question=130)
    assert rig.ask(prompt[:130] + [7] * 50, system=100) == 130


def test_the_end_of_the_system_prompt_keeps_its_checkpoint_through_a_long_conversation():
    rig = Rig(1, can_trim=False)
    for turn in range(1, 20):
        rig.ask([0] * 50 + [1] * 100 * turn, system=50)
    assert rig.ask([0] * 50 + [2] * 10, system=50) == 50


def test_copies_of_state_take_the_place_of_prefill_beside_a_running_stream():
    rig = Rig(4, ram=10**6)
    rig.ask([1] * 2000)
    stream = rig.add([3], generate=100)
    rig.step()
    others = [rig.add([1] * 1900 + [token] * 100) for token in (4, 5)]
    assert list(rig.step()) == [stream]
    assert [sequence.reused for sequence in others] == [1900, 0]
