"""The parser on the recorded outputs of `canitoolcall`."""

from random import Random

from tests.markup.reading import cut, fixtures, is_right, parser_for, read

FIXTURES = list(fixtures())
MISSES = {
    # The space between the text and the call is kept, as other fixtures require.
    "gemma4/vllm-text-before-call",
    "glm/glm45-vllm-newline-format-content-before",
    "qwen3-hermes/sglang-text-before-call-with-space",
    # A value is never closed, so the markup that follows is read as part of it.
    "glm/glm47-missing-last-close-arg-value",
    "qwen3-xml/bug-missing-close-parameter-before-function",
    "qwen3-xml/vllm-coder-missing-close-parameter",
    # Words between the section marker and the first call are kept as text.
    "kimi/k2i-vllm-noise-between-markers",
    # The second of two calls is cut short. The first is kept, and the fixture expects none.
    "llama/l4-truncated-missing-close-bracket",
}


def test_only_the_known_fixtures_are_missed():
    missed = {
        fixture["id"]
        for fixture, about in FIXTURES
        if not is_right(fixture, read(parser_for(fixture, about), [fixture["raw_output"]]))
    }
    assert missed == MISSES
    assert len(FIXTURES) >= 469
    assert len(missed) <= 0.03 * len(FIXTURES)


def test_cuts_never_change_the_result():
    for fixture, about in FIXTURES:
        output, random = fixture["raw_output"], Random(fixture["id"])
        whole = read(parser_for(fixture, about), [output])
        for pieces in (list(output), *(cut(output, random) for _ in range(5))):
            assert read(parser_for(fixture, about), pieces) == whole, fixture["id"]


def test_an_output_cut_short_never_finishes_a_call_that_the_model_did_not_make():
    for fixture, about in FIXTURES:
        output = fixture["raw_output"]
        calls = read(parser_for(fixture, about), [output])["calls"]
        for length in Random(fixture["id"]).sample(range(len(output)), min(len(output), 15)):
            early = read(parser_for(fixture, about), [output[:length]])["calls"]
            assert early == calls[: len(early)], (fixture["id"], length)


def test_the_score_tells_types_and_spaces_apart():
    calls = [{"name": "f", "arguments": {"a": 1}}]
    fixture = {"expected": {"content": "Hi", "reasoning_content": None, "tool_calls": calls}}
    found = {"text": "Hi", "reasoning": "", "calls": calls}
    assert is_right(fixture, found)
    assert not is_right(fixture, found | {"text": "Hi "})
    assert not is_right(fixture, found | {"calls": [{"name": "f", "arguments": {"a": True}}]})
