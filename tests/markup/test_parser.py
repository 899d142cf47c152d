"""Particular outputs, each read whole and a character at a time."""

import pytest

from tests.markup.reading import read
from tokenwire.core.request import Tool
from tokenwire.markup.families import FAMILIES
from tokenwire.markup.parser import OutputParser, open_thinking

TOOLS = {"f": Tool("f")}
CALL = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'
XML_CALL = "<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call>"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>Hi"


def parse(family, output, **options):
    whole, single = (read(OutputParser(FAMILIES[family], TOOLS, **options), cuts) for cuts in ([output], list(output)))
    assert whole == single
    whole["calls"] = [call["arguments"] for call in whole["calls"]]
    return {key: value for key, value in whole.items() if value}


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ('{"arguments": {"a": 1}, "name": "f"}', {"a": 1}),
        ('{"id": 7, "name": "f", "arguments": {"a": 1}, "last": true}', {"a": 1}),
        ('{"name": "f", "arguments": " {\\"a\\": 1}"}', {"a": 1}),
        ('{"name": "f", "arguments": null}', {}),
        ('{"name": "f", "arguments": ""}', {}),
        ('{"name": "f"}', {}),
        ('{"arguments": {"a": "\\ud800"}, "name": "f"}', {"a": "\ud800"}),
        ('{"name": "f", "arguments": "{\\"a\\": \\"\\ud800\\"}"}', {"a": "\ud800"}),
    ],
)
def test_shapes_of_a_call_object(body, arguments):
    assert parse("hermes", f"<tool_call>{body}</tool_call>") == {"calls": [arguments]}


@pytest.mark.parametrize("arguments", ['{"a": NaN}', '{"a": 1,}', "[1]", '"text"'])
def test_arguments_that_are_no_json_object_never_finish(arguments):
    assert parse("hermes", f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>').keys() == {"unfinished"}


@pytest.mark.parametrize("closer", ["</tool_call>", ""])
def test_broken_arguments_do_not_take_the_next_call_with_them(closer):
    found = parse("hermes", '<tool_call>{"name": "f", "arguments": {"a": [1' + closer + CALL)
    assert found == {"unfinished": [("f", '{"a": [1')], "calls": [{"a": 1}]}


def test_texts_around_a_call_stay_apart():
    assert parse("hermes", f"Before.\n{CALL}\nAfter.") == {"text": "Before.\nAfter.", "calls": [{"a": 1}]}
    assert parse("hermes", f"Before.\n{CALL}\n") == {"text": "Before.", "calls": [{"a": 1}]}


@pytest.mark.parametrize("prose", [" is the tag", "是标签", "f is the tool"])
def test_prose_after_a_stray_marker_is_kept(prose):
    assert parse("glm", f"So<tool_call>{prose}") == {"text": f"So{prose}"}


@pytest.mark.parametrize(
    ("family", "output"),
    [("llama3", '{"name": "Bob", "age": 3}'), ("llama3", '{"name": "f"}'), ("llama4", "[a link](x) and [f]")],
)
def test_an_answer_that_starts_like_a_bare_call_is_text(family, output):
    assert parse(family, output) == {"text": output}


def test_python_strings_become_json():
    found = parse("llama4", r"[f(a='it\'s \x41\U0001F642\d', b=None, c='\U0000d800')]")
    assert found == {"calls": [{"a": "it's A🙂\\d", "b": None, "c": "\ud800"}]}


def test_a_cut_in_the_closing_tags_leaves_them_out_of_the_arguments():
    found = parse("qwen-xml", "<tool_call>\n<function=f>\n<parameter=a>\nOslo\n</parameter>\n</func")
    assert found == {"unfinished": [("f", '{"a": "Oslo"')]}


def test_a_call_ends_the_thinking_but_a_mention_of_its_marker_does_not():
    found = parse("qwen-xml", f"I use <tool_call> now.\n{XML_CALL}", thinking_until="</think>")
    assert found == {"reasoning": "I use <tool_call> now.", "calls": [{"a": 1}]}


def test_a_call_drafted_while_thinking_is_reasoning():
    assert parse("hermes", f"<think>{CALL}</think>\n\nNo.") == {"reasoning": CALL, "text": "No."}


def test_a_continued_answer_keeps_its_first_characters():
    assert parse("hermes", " <think> is a tag", continued=True) == {"text": " <think> is a tag"}


def test_the_prompt_opens_thinking_only_at_its_end():
    assert open_thinking(FAMILIES["hermes"], "assistant\n<think>\n") == "</think>"
    assert open_thinking(FAMILIES["hermes"], "user\n<think>\nassistant\n") is None


@pytest.mark.parametrize(
    ("output", "reasoning"),
    [
        ("<|channel|>analysis <|constrain|>text<|message|>Hm" + FINAL, "Hm"),
        ("<|channel|>analysis<|message|>Hm" + FINAL.removeprefix("<|end|>"), "Hm"),
        ("<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final Hi", "Hm"),
        ("<|channel|>analysis<|message|>Hm<|end|><|start|>assistant to=python<|channel|>x<|message|>1" + FINAL, "Hm"),
    ],
)
def test_unusual_headers(output, reasoning):
    assert parse("gpt-oss", output) == {"reasoning": reasoning, "text": "Hi"}
