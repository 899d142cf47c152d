"""Translation's ordering and cache, without a socket."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwire.core import events
from tokenwire.core.answer import Answer
from tokenwire.upstream.translation.cache import TranslationCache
from tokenwire.upstream.translation.parts import OutOfOrder, PartQueue


@given(st.lists(st.text(max_size=6), min_size=1, max_size=4), st.randoms())
def test_any_interleaving_comes_out_as_whole_consecutive_parts(values, random):
    out, calls = [], {}
    parts = PartQueue(0, (), out)
    arguments = [json.dumps({"a": value}) for value in values]
    left = [*map(list, arguments), list("some text")]
    while any(left):
        source = random.choice([index for index, characters in enumerate(left) if characters])
        character = left[source].pop(0)
        if source == len(values):
            parts.add_text("text", character)
        elif source in calls:
            parts.add_to_call(calls[source], "", character)
        else:
            calls[source] = parts.open_call(str(source))
            parts.add_to_call(calls[source], "f", character)
    parts.close()
    answer = Answer()
    for event in out:
        answer.add(event)
    folded = answer.choices[0]
    assert folded.text() == "some text"
    assert [(part.call_id, part.text) for part in folded.parts if part.name] == [(str(i), arguments[i]) for i in calls]
    edges = [type(event) for event in out if not isinstance(event, events.PartDelta)]
    assert edges == [events.PartStarted, events.PartEnded] * len(folded.parts)


def test_a_call_that_has_ended_takes_only_space():
    parts = PartQueue(0, (), [])
    call = parts.open_call("a")
    parts.add_to_call(call, "f", "{}")
    parts.add_text("text", "Done")
    parts.add_to_call(call, "", "\n")
    with pytest.raises(OutOfOrder):
        parts.add_to_call(call, "", '{"a":1}')


def test_a_busy_caller_pushes_out_only_its_own_oldest():
    cache = TranslationCache(limit=10_000, caller_limit=4000)
    cache.put(b"quiet", b"0", "kept")
    for key in range(100):
        cache.put(b"busy", b"%d" % key, "x" * 1000)
        assert cache.get(b"busy", b"0")
    assert [key for key in range(100) if cache.get(b"busy", b"%d" % key)] == [0, 98, 99]
    assert cache.get(b"quiet", b"0") == "kept"


def test_many_callers_share_one_limit():
    cache = TranslationCache(limit=4000, caller_limit=4000)
    for caller in range(100):
        cache.put(b"%d" % caller, b"key", "x" * 1000)
    assert [caller for caller in range(100) if cache.get(b"%d" % caller, b"key")] == [97, 98, 99]
