"""Whatever the prompt cache reuses, an answer has the logprobs of a cold run."""

import random
from dataclasses import dataclass

import numpy as np
import pytest

from tests.support.engine import Stepper
from tokenwire.local import llama
from tokenwire.local.batch import Feed
from tokenwire.local.engine.messages import Boundaries
from tokenwire.local.engine.sampler import score

# Batches of other sizes round differently. One wrong token in a prompt moves a logprob by far more.
ROUNDING = 0.03
OPENING = [7, 8, 9]


class Cold:
    """The model with no cache and no scheduler."""

    def __init__(self, path):
        self._context = llama.Context(llama.Model(path, 0), context=1024, slots=1, threads=1)

    def logprobs(self, prompt, answer):
        self._context.trim(0, 0)
        for start in range(0, len(prompt) - 1, 256):
            self._context.decode([Feed(0, start, prompt[:-1][start : start + 256], 0)])
        (rows,) = self._context.decode([Feed(0, len(prompt) - 1, [prompt[-1], *answer[:-1]], len(answer))])
        return [score(row, token, 0).logprob for row, token in zip(rows, answer, strict=True)]


@dataclass
class Chat:
    turns: list

    @property
    def prompt(self):
        return [token for turn in self.turns for token in turn] + OPENING

    @property
    def boundaries(self):
        ends = np.cumsum([len(turn) for turn in self.turns]).tolist()
        return Boundaries(ends[-1], ends[0], ends)


def words(rng, fewest, most):
    return [rng.randrange(100, 40000) for _ in range(rng.randint(fewest, most))]


def next_chat(rng, chats, systems):
    """A new conversation, or an earlier one repeated, continued, cut back or edited."""
    turns = [list(turn) for turn in rng.choice(chats).turns] if chats else []
    move = rng.choice(["new", "repeat", "continue", "continue", "cut", "edit"])
    if move == "new" or not turns or sum(map(len, turns)) > 700:
        turns = [rng.choice(systems), words(rng, 1, 60)]
    elif move == "continue":
        turns += [words(rng, 1, 30), words(rng, 1, 150)]
    elif move == "cut":
        turns = [*turns[: rng.randrange(1, len(turns))], words(rng, 1, 20)]
    elif move == "edit":
        turn = rng.choice(turns)
        turn[rng.randrange(len(turn))] = rng.randrange(100, 40000)
    return Chat(turns)


@pytest.mark.parametrize("kind", ["dense", "window", "hybrid"])
@pytest.mark.parametrize("seed", range(4))
def test_random_conversations_match_cold_runs(tiny_models, kind, seed, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_HOME", str(tmp_path))
    rng, path = random.Random(seed), tiny_models[kind]
    settings = {"parallel": 1 + seed, "cache_ram": [2**30, 2**21, 0, 2**23][seed], "cache_disk": seed // 2 * 2**24}
    stepper, cold = Stepper(path, **settings), Cold(path)
    systems, chats, asked, answered = [words(rng, 150, 300) for _ in range(2)], [], [], []
    for _ in range(50):
        chats.append(chat := next_chat(rng, chats[-8:], systems))
        asked.append(
            stepper.submit(chat.prompt, chat.boundaries, n=rng.choice([1, 1, 1, 3]), max_tokens=rng.randint(1, 9))
        )
        answered += [(chat.prompt, stepper.answers[each]) for each in asked[-1]]
        for _ in range(rng.choice([0, 1, 3, 12, 30])):
            stepper.step()
        if rng.random() < 0.15:
            stepper.cancel(rng.choice(asked[-3:]))
        if rng.random() < 0.06:
            stepper.finish()
            stepper.engine.persist(closing=True)
            stepper, asked = Stepper(path, **settings), []
    stepper.finish()

    answered = [(prompt, answer) for prompt, answer in answered if answer.tokens]
    for prompt, answer in answered:
        assert answer.logprobs == pytest.approx(cold.logprobs(prompt, answer.tokens), abs=ROUNDING)
    assert sum(answer.reused for _, answer in answered) > 0.5 * sum(len(prompt) for prompt, _ in answered)


@pytest.mark.parametrize("kind", ["dense", "window", "hybrid"])
def test_the_comparison_notices_a_wrong_prefix(tiny_models, kind):
    cold, rng = Cold(tiny_models[kind]), random.Random(0)
    prompt, answer = words(rng, 300, 300), words(rng, 4, 4)
    stale = prompt[:270] + words(rng, 10, 10) + prompt[280:]
    assert cold.logprobs(prompt, answer) != pytest.approx(cold.logprobs(stale, answer), abs=ROUNDING)


def test_a_failed_backend_ends_the_worker_and_a_failed_batch_does_not(tiny_models, monkeypatch):
    def failing_with(error):
        def decode(*_):
            raise error

        monkeypatch.setattr(llama.Context, "decode", decode)
        stepper.submit([100, 101, 102, 103])

    stepper = Stepper(tiny_models["dense"])
    failing_with(llama.EngineError("no room"))
    assert [output.error for output in stepper.engine.step()] == ["no room"]
    failing_with(llama.BackendFailed("the device is lost"))
    with pytest.raises(llama.BackendFailed):
        stepper.engine.step()
