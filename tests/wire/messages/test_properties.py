import copy
import json
import sys
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenwire
from tests.support import cases
from tests.support.strategies import cut_up, json_values
from tests.wire.messages.events import (
    CASES,
    PING,
    START,
    STOP,
    TEXT,
    THINKING,
    assert_exact,
    block,
    delta,
    ending,
    start,
    stop,
    stream,
    tool,
)
from tests.wire.streams import fired, outcome, repaired
from tests.wire.test_properties import places, words
from tests.wire.test_saved import SAVES, results
from tokenwire.wire.blocks import reader
from tokenwire.wire.messages.reader import MessagesReader

SAMPLES = [cases.load(f"messages/{name}")[0] for name in CASES]
RICH = [
    START, *block(0, THINKING, "a", "b")[:-1], delta(0, "signature", "s"), stop(0), PING,
    *block(1, TEXT, "c", "d", "é"), *block(2, tool(), '{"a":', "1}"), *block(3, tool("toolu_2")),
    ending("tool_use"), STOP,
]  # fmt: skip
FIELDS = "type index error message content content_block delta usage id name input text stop_reason incomplete"


@st.composite
def exact_streams(draw):
    events, kinds = [], draw(st.lists(st.sampled_from([TEXT, THINKING, None]), max_size=4))
    for index, kind in enumerate(kinds):
        pieces = draw(st.lists(words, max_size=4) if kind else cut_up(json.dumps({"a": draw(words)})))
        events += block(index, kind or tool(f"toolu_{index}"), *pieces)
    events.append(ending(draw(st.sampled_from(["tool_use" if None in kinds else "end_turn", "max_tokens"]))))
    for filler in draw(st.lists(st.sampled_from([PING, b": hm\n", {"type": "news", "a": 1}]), max_size=3)):
        events.insert(draw(st.integers(0, len(events))), filler)
    return stream(START, *events, STOP)


@st.composite
def damaged_events(draw):
    events = json.loads(json.dumps(RICH))
    for _ in range(draw(st.integers(1, 4))):
        spots, anywhere = list(places(events)), st.integers(0, len(events) - 1)
        holder, key = spots[draw(st.integers(0, len(spots) - 1))]
        action = draw(st.sampled_from(["replace", "delete", "add", "copy", "move", "drop"]))
        if action == "delete":
            del holder[key]
        elif action == "drop":
            del events[draw(anywhere)]
        elif action in ("copy", "move"):
            moved = events.pop(draw(anywhere)) if action == "move" else copy.deepcopy(events[draw(anywhere)])
            events.insert(draw(anywhere), moved)
        elif action == "add" and isinstance(holder, dict):
            holder[draw(st.sampled_from(FIELDS.split()))] = draw(json_values)
        else:
            holder[key] = draw(json_values)
    return events


def loosely(events):
    named = (isinstance(event, dict) and event.get("type") in [each["type"] for each in RICH] for event in events)
    return stream(*(e if ok else f"data: {json.dumps(e)}\n\n".encode() for e, ok in zip(events, named, strict=True)))


@given(exact_streams())
def test_an_exact_stream_passes_byte_for_byte(data):
    assert (repaired(data), fired(data)) == (data, set())


@given(st.data(), st.sampled_from(SAMPLES) | damaged_events().map(loosely))
def test_any_cutting_gives_one_result(data, sample):
    sample = sample[: data.draw(st.none() | st.integers(0, len(sample)))]
    pieces = data.draw(cut_up(sample))
    assert b"".join(tokenwire.repair(pieces)) == repaired(sample)
    assert outcome(pieces) == outcome([sample])
    assert tokenwire.check(pieces) == tokenwire.check([sample])


def test_a_stream_cut_at_any_byte_before_its_stop_reason_is_a_failure():
    whole = stream(*RICH)
    complete = len(stream(*RICH[:-1]).rstrip())
    for length in range(len("event: message_start"), len(whole)):
        last = assert_exact(repaired(whole[:length]))[-1]
        assert last["type"] == ("error" if length < complete else "message_stop"), length


@settings(max_examples=400)
@given(damaged_events())
def test_any_json_in_any_field_gives_an_exact_stream_or_an_error(events):
    data = loosely(events)
    exact = b"".join(tokenwire.repair([data], api="messages"))
    answer, error = outcome([exact])
    json.dumps(answer, ensure_ascii=False, allow_nan=False).encode()
    assert bool(error) == (assert_exact(exact)[-1]["type"] == "error") == bool(outcome([data])[1])
    assert repaired(exact) == exact
    assert not [finding.rule for finding in tokenwire.check([exact]) if finding.repaired]
    accumulator = tokenwire.Accumulator(api="messages")
    try:
        for event in (event for event in events if isinstance(event, dict)):
            [getattr(update, "parsed", None) for update in accumulator.add(event)]
        accumulator.result()
    except tokenwire.StreamError as failure:
        assert failure.error["message"]


@pytest.mark.parametrize("save", SAVES)
def test_a_saved_capture_gives_the_clean_one_s_results(save):
    for sample in SAMPLES:
        assert results(SAVES[save](sample.decode())) == results([sample])


def test_a_run_of_deltas_meets_the_rules_once():
    data = stream(START, *block(0, TEXT, *"abc" * 100), ending(), STOP)
    with mock.patch.object(MessagesReader, "read", autospec=True, side_effect=MessagesReader.read) as read:
        assert tokenwire.accumulate(data)["content"][0]["text"] == "abc" * 100
    assert read.call_count == 6


GROWING = {
    "blocks": lambda n: [event for index in range(n) for event in block(index, tool(f"t{index}"), "{}")],
    "open calls": lambda n: [start(index, tool(f"t{index}")) for index in range(n)],
    "late stops": lambda n: [*GROWING["open calls"](n), *map(stop, reversed(range(n)))],
    "waiting text": lambda n: [start(0, tool()), *block(1, TEXT, *"a" * n)],
    "stop reasons": lambda n: [ending(), delta(0, "text", "a"), PING] * n,
    "late input": lambda n: [*block(0, tool(), '{"a":"'), *[PING, delta(0, "input_json", "a")] * n],
    "held blocks": lambda n: [*block(0, tool(), "{"), *[ending(), *block(0, TEXT, "a")] * n],
}


@pytest.mark.parametrize("name", GROWING)
def test_work_grows_in_step_with_the_stream(name):
    def calls(size):
        data, counted = stream(START, *GROWING[name](size), ending(), STOP), []
        sys.setprofile(lambda *_: counted.append(None))
        try:
            outcome([data])
        finally:
            sys.setprofile(None)
        return len(counted)

    assert calls(400) < 4.5 * calls(100)


@pytest.mark.parametrize(
    "events",
    [
        [start(0, tool()), delta(0, "input_json", "["), *[delta(0, "input_json", "0," * 50)] * 300],
        [start(0, tool()), *block(1, TEXT, *["a" * 1000] * 300)],
        [ending(), *[PING] * 3000],
        [event for index in range(300) for event in block(index, TEXT)],
        [{"type": "deep", "a": json.loads("[" * 200 + "]" * 200)}],
    ],
    ids=["input", "waiting", "held", "blocks", "nesting"],
)
def test_a_stream_past_a_limit_fails(events):
    with mock.patch.object(reader, "MAX_HELD_BYTES", 2**17):
        assert "event-too-large" in fired(stream(START, *events, ending(), STOP))
