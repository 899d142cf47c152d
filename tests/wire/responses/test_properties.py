import copy
import json

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenwire
from tests.support.strategies import cut_up, json_values
from tests.wire.responses.streams import (
    answer,
    assert_exact,
    call,
    event,
    findings,
    message,
    outcome,
    parsed,
    reasoning,
    repaired,
    said,
    stream,
    through_the_sdk,
)
from tests.wire.responses.test_samples import CASES
from tests.wire.test_properties import places

words = st.text('a1 é🐢\u2028\n"', min_size=1, max_size=4)
SEARCH = {"id": "ws_1", "type": "web_search_call", "status": "completed", "action": {"query": "socks"}}
THOUGHT = {"id": "rs_2", "type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]}
REFUSAL = {**message(name="msg_2"), "content": [{"type": "refusal", "refusal": "no"}]}
PATCH = {"id": "ctc_1", "type": "custom_tool_call", "call_id": "call_9", "name": "patch", "input": "+x"}
RICH = [
    answer(reasoning("so"), message("ab", "c"), call(), cut=lambda text: [text[:1], text[1:]]),
    answer(THOUGHT, SEARCH, REFUSAL, PATCH),
    answer(call("{}"), call('{"a', 2), status="incomplete"),
]


@st.composite
def exact_answers(draw):
    makers = [
        lambda number: message(*draw(st.lists(words, min_size=1, max_size=2)), name=f"msg_{number}"),
        lambda number: reasoning(draw(words), f"rs_{number}"),
        lambda number: call(json.dumps({"a": draw(words)}), number),
        lambda number: {**SEARCH, "id": f"ws_{number}"},
    ]
    items = [make(number) for number, make in enumerate(draw(st.lists(st.sampled_from(makers), max_size=4)))]
    return answer(*items, status=draw(st.sampled_from(["completed", "incomplete"])))


@st.composite
def damaged_events(draw):
    events = copy.deepcopy(draw(st.sampled_from(RICH)))
    for _ in range(draw(st.integers(1, 4))):
        holder, key = draw(st.sampled_from(list(places(events))))
        action, position = draw(st.sampled_from(["replace", "delete", "drop", "copy"])), st.integers(0, len(events) - 1)
        if action == "delete":
            del holder[key]
        elif action == "drop":
            del events[draw(position)]
        elif action == "copy":
            events.insert(draw(position), copy.deepcopy(events[draw(position)]))
        elif holder is not events:
            holder[key] = draw(json_values)
    return events


@given(st.data(), st.sampled_from([path.read_bytes() for path in CASES] + [stream(events) for events in RICH]))
def test_any_cutting_gives_one_result(data, sample):
    sample = sample[: data.draw(st.none() | st.integers(0, len(sample)))]
    pieces = data.draw(cut_up(sample))
    assert b"".join(tokenwire.repair(pieces, api="responses")) == repaired(sample)
    assert outcome(pieces) == outcome([sample])
    assert tokenwire.check(pieces, api="responses") == list(findings(sample).values())


@given(exact_answers(), st.booleans())
def test_an_exact_stream_passes_byte_for_byte(events, keep_alives):
    if keep_alives:
        events.insert(len(events) // 2 + 1, {"type": "keepalive"})
    data = b": ping\n" * keep_alives + stream(events)
    assert (repaired(data), findings(data)) == (data, {})
    assert outcome([data]) == (events[-1]["response"], None)


def test_a_stream_cut_at_any_byte_is_a_failure_and_closes_no_call():
    data = stream(answer(message("a"), call(), cut=lambda text: [text[:2], text[2:]]))
    for end in range(len(data.rstrip())):
        exact = repaired(data[:end])
        assert assert_exact(exact)[-1]["type"] == "response.failed"
        assert exact.count(b'.done"') <= data[:end].count(b'.done"')


@given(exact_answers(), st.data())
def test_any_kinds_of_event_may_be_missing_if_the_last_has_the_output(events, data):
    kinds = sorted({each["type"] for each in events[:-1]})
    missing = data.draw(st.sets(st.sampled_from(kinds)))
    fields = data.draw(st.sets(st.sampled_from(["output_index", "content_index", "summary_index"])))
    kept = [{key: each[key] for key in each if key not in fields} for each in events if each["type"] not in missing]
    exact = repaired(stream(kept))
    assert_exact(exact)
    assert said(through_the_sdk(exact)) == said(events[-1]["response"])


@settings(max_examples=300)
@given(damaged_events())
def test_any_json_in_any_field_gives_an_exact_stream_or_an_error(events):
    data = stream(events)
    exact, (whole, error) = repaired(data), outcome([data])
    assert bool(error) == (assert_exact(exact)[-1]["type"] == "response.failed")
    assert repaired(exact) == exact
    assert not [finding for finding in findings(exact).values() if finding.repaired]
    lines = data.splitlines(keepends=True)  # No read holds a whole event, so every delta meets the rules.
    assert b"".join(tokenwire.repair(lines, api="responses")) == exact
    assert tokenwire.check(lines, api="responses") == list(findings(data).values())
    json.dumps(whole, ensure_ascii=False, allow_nan=False)
    accumulator = tokenwire.Accumulator(api="responses")
    try:
        for each in parsed(data):
            [getattr(update, "parsed", None) for update in accumulator.add(each)]
        assert said(accumulator.result()) == said(whole) or error
    except tokenwire.StreamError as failure:
        assert failure.error["message"]


@pytest.mark.parametrize("events", RICH[:2])
def test_the_sdk_reads_a_stream_that_lost_or_repeated_any_one_event(events):
    for at in range(len(events) - 1):
        for changed in (events[:at] + events[at + 1 :], events[: at + 1] + events[at:]):
            assert said(through_the_sdk(repaired(stream(changed)))) == said(events[-1]["response"])
    with pytest.raises(openai.APIError):
        through_the_sdk(repaired(stream([*events[:-1], event("output_text.delta", delta="x")])))
