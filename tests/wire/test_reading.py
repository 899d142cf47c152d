import pytest

from tokenwire.core.events import Usage
from tokenwire.wire.chat.reading import FUNCTION_CALL_INDEX, CallDelta, read_calls, read_texts, read_usage

COUNTS = {"prompt_tokens": 10, "completion_tokens": 5}


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({**COUNTS, "prompt_tokens_details": {"cached_tokens": 4}}, Usage(10, 5, 4)),
        ({**COUNTS, "prompt_tokens_details": {"audio_tokens": 0}, "cached_tokens": 4}, Usage(10, 5, 4)),
        ({**COUNTS, "prompt_cache_hit_tokens": 99}, Usage(10, 5, 10)),
        ({**COUNTS, "total_tokens": 18, "completion_tokens_details": {"reasoning_tokens": 3}}, Usage(10, 8, 0, 3)),
        ({**COUNTS, "reasoning_tokens": 3}, Usage(10, 5, 0, 3)),
        ({"input_tokens": "10", "outputTokens": 5.0, "prompt_tokens_details": 7}, Usage(10, 5)),
        ({"prompt_tokens": -1, "completion_tokens": 2**40}, Usage(0, 2**31)),
        ("none", None),
    ],
)
def test_usage_in_every_spelling(usage, expected):
    assert read_usage({"usage": usage}) == read_usage({"native_usage": usage}) == expected


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning": "hm", "reasoning_content": "hm"},
        {"reasoning": "hm", "reasoning_details": [{"text": "hm"}]},
        {"reasoning_details": [{"text": "h"}, {"summary": "m"}, {"data": "x"}, 7]},
        {"reasoning": {"effort": 1}, "thinking": "hm"},
    ],
)
def test_reasoning_counts_once_and_comes_first(delta):
    assert read_texts({"content": "a", "refusal": "", **delta}) == [("reasoning", "hm"), ("text", "a")]


def test_calls_of_each_kind():
    function = {"index": 0, "id": "a", "type": "function", "function": {"name": "f", "arguments": "{", "x": 1}, "y": 2}
    custom = {"index": 1, "custom": {"input": "text"}}
    assert read_calls({"tool_calls": [function, custom], "function_call": {"name": "g"}}) == [
        CallDelta(0, "a", "f", "{", False, {"function": {"x": 1}, "y": 2}),
        CallDelta(1, "", "", "text", True, {}),
        CallDelta(FUNCTION_CALL_INDEX, "", "g", "", False, {}),
    ]
