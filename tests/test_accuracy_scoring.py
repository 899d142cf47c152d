"""The scoring of tool questions. The benchmark's figures are only as good as this."""

import pytest

from bench.bfcl import Call, Question, is_right

TRIP = Call("trip", {"city": ["New York", "NYC"], "days": [3.0], "fast": ["", True], "stops": ["", [{"at": [1]}]]})
GOOD = {"city": "new york", "days": 3}


def question(*right):
    return Question("id", "set", [], [], list(right))


@pytest.mark.parametrize(
    ("change", "right"),
    [
        ({}, True),
        ({"city": "N.Y.C.", "fast": True, "stops": [{"at": 1}]}, True),
        ({"city": "Boston"}, False),
        ({"days": "3"}, False),
        ({"fast": 1}, False),
        ({"stops": [{"at": 2}]}, False),
        ({"other": 1}, False),
    ],
    ids=str,
)
def test_arguments(change, right):
    assert is_right(question(TRIP), [Call("trip", GOOD | change)]) == right


def test_calls_may_come_in_any_order_but_each_once():
    asked, trip, now = question(TRIP, Call("now", {})), Call("trip", GOOD), Call("now", {})
    answers = [now, trip], [trip], [trip, trip], [now, Call("trip", {"days": 3})]
    assert [is_right(asked, calls) for calls in answers] == [True, False, False, False]


def test_where_no_tool_fits_only_no_call_is_right():
    assert [is_right(question(), calls) for calls in ([], [Call("now", {})])] == [True, False]
