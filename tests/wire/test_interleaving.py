"""Calls whose fragments interleave leave one after another."""

import json

from hypothesis import given
from hypothesis import strategies as st

from tests.wire.streams import DONE, ROLE, assert_exact, call, calls, chunk, fired, outcome, repaired, stream
from tokenwire.wire.repair import Repairer

OPEN, CALLED = chunk(ROLE), chunk(finish="tool_calls")
ARGUMENTS = st.sampled_from([[], ["{}"], ['{"a"', ":1", "}"], ["{", '"b":"', "x", "y", "z", '"}'], ['{"cut":']])
NEEDS_ARGUMENTS = {"tools": [{"function": {"name": "f", "parameters": {"required": ["a"]}}}]}


@given(st.lists(ARGUMENTS, min_size=2, max_size=4), st.randoms(), st.sampled_from([None, NEEDS_ARGUMENTS]))
def test_any_interleaving_comes_out_in_order(arguments, random, request):
    turns = [index for index, fragments in enumerate(arguments) for _ in fragments]
    random.shuffle(turns)
    left = [iter(fragments) for fragments in arguments]
    openings = [call("", "f", f"c{index}", index) for index in range(len(arguments))]
    fragments = [call(next(left[index]), index=index, id=f"c{index}") for index in turns]
    exact = repaired(stream(OPEN, *openings, *fragments, CALLED, DONE), request)
    deltas = [each["choices"][0]["delta"] for each in assert_exact(exact)]
    indexes = [entry["index"] for delta in deltas for entry in delta.get("tool_calls", ())]
    assert indexes == sorted(indexes)
    assert calls(exact, request) == [("f", "".join(each) or "{}") for each in arguments]
    assert repaired(exact, request) == exact


def test_the_first_call_streams_while_the_second_waits():
    start, repairer = stream(OPEN, call('{"a":', "f", "c1"), call('{"b":', "g", "c2", 1), call("12")), Repairer()
    sent = repairer.feed(start)
    assert (b'"12"' in sent, b"c2" in sent) == (True, False)
    assert repairer.backlog > 0
    assert b"c2" in repairer.feed(stream(call("}")))
    assert repairer.backlog == 0
    assert "tool-interleaved" in fired(start)


def test_a_cut_stream_keeps_the_call_that_waited():
    partial, error = outcome([stream(OPEN, call('{"a":', "f", "c1"), call('{"b":1}', "g", "c2", 1))])
    assert error["code"] == "stream_truncated"
    assert json.loads(partial["choices"][0]["message"]["tool_calls"][1]["function"]["arguments"]) == {"b": 1}
