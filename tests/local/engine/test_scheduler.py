"""The scheduler against a memory that only remembers tokens, and objects to any misuse."""

from itertools import count

from hypothesis import given
from hypothesis import strategies as st

from tokenwire.local.engine.scheduler import Scheduler, Sequence


class Rig:
    def __init__(self, slots, can_trim=True):
        self.can_trim = can_trim
        self.slots = [[] for _ in range(slots)]
        self.scheduler = Scheduler(self, slots, shared_chunk=16, solo_chunk=64)
        self.ids = count()
        self.wanted = {}
        self.computed = 0

    def trim(self, slot, keep):
        if not self.can_trim and keep != len(self.slots[slot]):
            keep = 0
        del self.slots[slot][keep:]
        return keep

    def copy(self, source, target):
        self.slots[target] = list(self.slots[source])

    def swap(self, first, second):
        self.slots[first], self.slots[second] = self.slots[second], self.slots[first]

    def add(self, prompt, generate=1, group=None):
        sequence = Sequence(next(self.ids), group or next(self.ids), list(prompt))
        self.wanted[sequence] = len(prompt) + generate
        self.scheduler.add(sequence)
        return sequence

    def remove(self, sequence):
        del self.wanted[sequence]
        self.scheduler.remove(sequence)

    def step(self):
        batch = self.scheduler.plan()
        assert batch
        for sequence, feed in batch:
            memory = self.slots[feed.slot]
            assert feed.position == len(memory)
            memory += feed.tokens
            assert memory == sequence.tokens[: len(memory)]
            self.computed += len(feed.tokens)
            if feed.outputs:
                assert memory == sequence.tokens
                sequence.tokens.append(9)
                if len(sequence.tokens) == self.wanted[sequence]:
                    self.remove(sequence)
        return dict(batch)

    def finish(self):
        while self.wanted:
            self.step()


prompts = st.builds(
    lambda runs: [t for t, n in runs for _ in range(n)],
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([1, 7, 40, 100])), min_size=1, max_size=4),
)
actions = st.one_of(st.tuples(prompts, st.integers(1, 12)), st.sampled_from(["step", "steps", "cancel"]))


@given(st.integers(1, 5), st.booleans(), st.lists(actions, max_size=40))
def test_every_sequence_finishes_on_exactly_its_own_tokens(slots, can_trim, script):
    rig = Rig(slots, can_trim)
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
