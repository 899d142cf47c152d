from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwire.core.request import Sampling
from tokenwire.local.engine.messages import CallGate
from tokenwire.local.engine.sampler import Sampler, score

SHARES = {3: 0.5, 255: 0.25, 256: 0.15, 999: 0.1}


def logits():
    values = np.full(1000, -1000, np.float32)
    values[list(SHARES)] = np.log(list(SHARES.values())) + 5
    return values


@pytest.mark.parametrize(
    ("fields", "weights"),
    [
        ({}, SHARES),
        ({"temperature": 0.5}, {token: share**2 for token, share in SHARES.items()}),
        ({"top_k": 2}, {3: 0.5, 255: 0.25}),
        ({"top_k": 900}, SHARES),
        ({"top_p": 0.8}, {3: 0.5, 255: 0.25, 256: 0.15}),
        ({"top_k": 3, "top_p": 0.8}, {3: 0.5, 255: 0.25}),
        ({"min_p": 0.25}, {3: 0.5, 255: 0.25, 256: 0.15}),
        ({"logit_bias": {3: -100}}, {255: 0.25, 256: 0.15, 999: 0.1}),
    ],
)
def test_draws_follow_the_distribution(fields, weights):
    sampler, values = Sampler(Sampling(seed=0, **fields), 0, [], [], 1000), logits()
    drawn = Counter(sampler.sample(values) for _ in range(4000))
    expected = {token: weight / sum(weights.values()) for token, weight in weights.items()}
    assert {token: count / 4000 for token, count in drawn.items()} == pytest.approx(expected, abs=0.025)
    assert np.array_equal(values, logits())


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"presence_penalty": 1}, [3, 255, 3, 3]),
        ({"frequency_penalty": 1}, [3, 255, 3, 256]),
        ({"repetition_penalty": 2}, [255, 256, 999, 3]),
    ],
)
def test_penalties(fields, expected):
    sampler, drawn = Sampler(Sampling(temperature=0, **fields), 0, [3], [], 1000), []
    for _ in expected:
        drawn.append(sampler.sample(logits()))
        sampler.accept(drawn[-1])
    assert drawn == expected


@pytest.mark.parametrize("temperature", [0.7, 1, 2])
def test_a_long_tail_keeps_its_share(temperature):
    weights = np.repeat([1, 0.0021, 0.0019, 0.0005, 0], [1, 99, 400, 400, 100])
    with np.errstate(divide="ignore"):
        values = (np.log(weights) * temperature + 9).astype(np.float32)
    sampler = Sampler(Sampling(seed=0, temperature=temperature), 0, [], [], 1000)
    drawn = Counter(weights[sampler.sample(values)] for _ in range(8000))
    expected = {weight: weights[weights == weight].sum() / weights.sum() for weight in set(weights) - {0}}
    assert {weight: count / 8000 for weight, count in drawn.items()} == pytest.approx(expected, abs=0.015)


def test_broken_logits_are_an_error():
    with pytest.raises(ArithmeticError):
        Sampler(Sampling(), 0, [], [], 10).sample(np.full(10, np.nan, np.float32))


@given(st.integers(0, 1000), st.integers(1, 20), st.sampled_from([30, 1000, 20000]))
def test_scores_match_a_full_sort(seed, count, size):
    values = np.random.default_rng(seed).normal(0, 4, size).astype(np.float32)
    exact = values - np.logaddexp.reduce(values.astype(np.float64))
    result = score(values, 7, count)
    assert result.logprob == pytest.approx(exact[7], abs=1e-4)
    assert [token for token, _ in result.alternatives] == np.argsort(-values, kind="stable")[:count].tolist()


@pytest.mark.parametrize(("text", "refusal", "first"), [(6.9, 3.9, 0), (7.1, 3.9, 1), (6.9, 4.1, 1), (0, 4.1, 2)])
def test_a_call_must_lead_any_text_and_lead_a_refusal_by_more(text, refusal, first):
    gate = CallGate(call=0, margin=3, refusal=2, refusal_margin=6, unmarked=[3])
    sampler = Sampler(Sampling(temperature=0), 0, [], [], 4, gate)
    assert sampler.sample(np.array([10, text, refusal, 9], np.float32)) == first
