import math

import pytest

from tokenwire.core.request import Prompts, Request, Sampling
from tokenwire.local.sampling import ModelSampling


def of(**keys):
    return ModelSampling.of({"general.name": "m"} | {f"general.sampling.{key}": value for key, value in keys.items()})


def test_they_fill_only_what_is_not_stated():
    makers = of(temp=0.6000000238418579, top_k=20, top_p=0.95, min_p=0.05, penalty_repeat=1.1)
    request = Request(None, Prompts(["a"]), Sampling(seed=3), stated=frozenset({"top_k", "top_p", "seed"}))
    assert makers.fill(request).sampling == Sampling(temperature=0.6, min_p=0.05, repetition_penalty=1.1, seed=3)


@pytest.mark.parametrize("key", ["temp", "top_k", "top_p", "min_p", "penalty_repeat"])
@pytest.mark.parametrize("value", [math.nan, math.inf, -2, 2**40, "hot", True])
def test_an_invalid_value_is_skipped(key, value):
    makers = of(**{key: value})
    assert (makers.values, makers.skipped) == ({}, (f"{key}={value} (invalid)",))


@pytest.mark.parametrize(
    ("keys", "values", "named"),
    [
        ({"top_k": -1, "temp": 1}, {"top_k": 0, "temperature": 1}, []),
        ({"mirostat": 2, "mirostat_tau": 5.0}, {}, ["mirostat=2", "mirostat_tau=5.0"]),
        ({"mirostat": 0, "mirostat_tau": 5.0, "xtc_probability": 0.0, "xtc_threshold": 0.1}, {}, []),
        ({"xtc_probability": 0.5, "sequence": "top_k;\x1b"}, {}, ["xtc_probability=0.5", "sequence=top_k;\\x1b"]),
        ({"penalty_repeat": 1.1, "penalty_last_n": 64}, {"repetition_penalty": 1.1}, ["penalty_last_n=64"]),
        ({"penalty_repeat": 1.1, "penalty_last_n": -1}, {"repetition_penalty": 1.1}, []),
        ({"penalty_repeat": 1.1, "penalty_last_n": 0}, {}, []),
    ],
)
def test_what_cannot_be_honoured_is_named_if_it_matters(keys, values, named):
    assert of(**keys) == ModelSampling(values, tuple(f"{each} (not supported)" for each in named))
