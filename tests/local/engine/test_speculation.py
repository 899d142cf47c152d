"""Speculation on the real engine: it changes only the speed, on every kind of cache."""

import random

import numpy as np
import pytest

from tests.support.engine import GREEDY, Stepper
from tokenwire.core.request import Sampling
from tokenwire.local.engine import loop
from tokenwire.local.engine.speculation import draft_model
from tokenwire.local.engine.speculation.costs import StepCosts

KINDS = ["dense", "window", "hybrid"]
# Batches of other sizes round differently.
ROUNDING = 0.03
PROMPT = random.Random(0).choices(range(100, 5000), k=40)
SAMPLINGS = {
    "greedy": Sampling(temperature=0, frequency_penalty=1),
    "sampled": Sampling(seed=1, top_k=4),
    "penalized": Sampling(seed=2, temperature=0.7, top_k=3, repetition_penalty=1.3, presence_penalty=0.5),
}


def priced(monkeypatch, cost):
    """Decide by these costs, and not by this machine's."""
    monkeypatch.setattr(StepCosts, "of", lambda _, table, width: 0.01 if table == "draft model" else cost(width))


@pytest.fixture(autouse=True)
def cheap_drafts(monkeypatch):
    priced(monkeypatch, lambda width: 1 + width / 50)


def edited(tokens, every=9):
    return [7 if place % every == every - 1 else token for place, token in enumerate(tokens)]


def assert_logprobs_of_a_cold_run(path, prompt, answer):
    scored = Stepper(path, context=2048, speculation=False).ask(prompt + answer.tokens, max_tokens=0, score_prompt=True)
    errors = np.abs(np.subtract(answer.logprobs, scored.prompt_logprobs[len(prompt) - 1 :]))
    # A lone token's attention is summed in half precision, so the rounding grows with the context.
    assert errors.mean() < ROUNDING / 2 and errors.max() < 5 * ROUNDING


@pytest.mark.parametrize("sampling", SAMPLINGS.values(), ids=SAMPLINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_partly_right_prediction_changes_no_token(tiny_models, kind, sampling):
    options = {"sampling": sampling, "max_tokens": 40}
    plain = Stepper(tiny_models[kind], speculation=False).ask(PROMPT, **options)
    fast = Stepper(tiny_models[kind]).ask(PROMPT, prediction=edited(plain.tokens), **options)
    assert (fast.tokens, plain.drafted) == (plain.tokens, 0)
    assert fast.logprobs == pytest.approx(plain.logprobs, abs=ROUNDING)
    assert 10 < fast.accepted < fast.drafted


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_answer_and_its_next_turn_stand_on_what_was_accepted(tiny_models, kind):
    # It is longer than a sliding window's cells, and than the draft model's context.
    engine = Stepper(tiny_models[kind], context=2048, draft_path=str(tiny_models[kind]))
    answer = engine.ask(PROMPT, max_tokens=draft_model.DRAFT_CONTEXT + 50, sampling=Sampling(seed=3, top_k=2))
    assert 100 < answer.accepted < answer.drafted
    assert_logprobs_of_a_cold_run(tiny_models[kind], PROMPT, answer)
    next_prompt = PROMPT + answer.tokens + PROMPT
    later = engine.ask(next_prompt)
    assert later.reused >= len(answer.tokens)
    assert_logprobs_of_a_cold_run(tiny_models[kind], next_prompt, later)


@pytest.mark.parametrize("kind", KINDS)
def test_a_draft_model_that_is_the_model_is_always_right(tiny_models, kind):
    engine = Stepper(tiny_models[kind], draft_path=str(tiny_models[kind]))
    for prompt in PROMPT, PROMPT[::-1]:
        answer = engine.ask(prompt, max_tokens=60)
        assert answer.accepted >= 45


@pytest.mark.parametrize("kind", KINDS)
def test_choices_and_other_requests_beside_each_other(tiny_models, kind):
    def answers(**settings):
        engine = Stepper(tiny_models[kind], parallel=3, **settings)
        ids = engine.submit(PROMPT, n=2, max_tokens=30, sampling=SAMPLINGS["sampled"])
        left, staying = engine.submit(PROMPT[5:], max_tokens=500), engine.submit(PROMPT[9:], max_tokens=60)
        for _ in range(6):
            engine.step()
        engine.cancel(left)
        engine.finish()
        return [engine.answers[each] for each in ids + staying]

    fast, plain = answers(draft_path=str(tiny_models[kind])), answers(speculation=False)
    assert [answer.tokens for answer in fast] == [answer.tokens for answer in plain]
    assert fast[2].accepted and (kind == "hybrid" or fast[0].accepted)


def test_no_draft_passes_the_token_limit_or_the_context(tiny_models):
    prompt = (PROMPT * 7)[:230]
    plain = Stepper(tiny_models["dense"], context=256, speculation=False).ask(prompt, max_tokens=26)
    for limit in 2, 3, 11, 26:
        fast = Stepper(tiny_models["dense"], context=256).ask(prompt, max_tokens=limit, prediction=plain.tokens * 2)
        assert fast.tokens == plain.tokens[:limit]


def test_nothing_is_drafted_where_a_wider_step_costs_its_width(tiny_models, monkeypatch):
    priced(monkeypatch, float)
    engine = Stepper(tiny_models["dense"], draft_path=str(tiny_models["dense"]))
    assert engine.ask(PROMPT, max_tokens=40).drafted == 0


def test_wrong_guesses_are_soon_given_up(tiny_models, monkeypatch):
    priced(monkeypatch, lambda width: 0.7 + 0.3 * width)
    engine = Stepper(tiny_models["dense"], draft_path=str(tiny_models["window"]))
    assert engine.ask(PROMPT, max_tokens=300, sampling=Sampling(seed=1), prediction=PROMPT * 5).drafted < 15


@pytest.mark.parametrize("sampling", [GREEDY, SAMPLINGS["sampled"]])
@pytest.mark.parametrize("kind", KINDS)
def test_a_repeat_takes_the_same_steps_whatever_they_now_cost(tiny_models, kind, sampling, monkeypatch):
    engine = Stepper(tiny_models[kind], draft_path=str(tiny_models[kind]))
    first = engine.ask(PROMPT * 8, max_tokens=50, sampling=sampling)
    priced(monkeypatch, float)
    again = engine.ask(PROMPT * 8, max_tokens=50, sampling=sampling)
    assert first.drafted
    assert (again.tokens, again.logprobs, again.drafted) == (first.tokens, first.logprobs, first.drafted)


@pytest.mark.parametrize("kind", ["dense", "window"])
def test_drafts_that_a_step_has_no_time_for_are_taken_back(tiny_models, kind, monkeypatch):
    plain = Stepper(tiny_models[kind], speculation=False).ask(PROMPT, max_tokens=60)
    engine, advance, chance = Stepper(tiny_models[kind]), loop._advance, random.Random(0)
    monkeypatch.setattr(loop, "_advance", lambda *given: (advance(*given)[0], float(chance.random() < 0.4)))
    ids = engine.submit(PROMPT, n=2, max_tokens=60, prediction=edited(plain.tokens, 5))
    engine.finish()
    assert [engine.answers[each].tokens for each in ids] == [plain.tokens] * 2
    assert all(engine.answers[each].accepted for each in ids)
