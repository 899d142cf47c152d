"""Each family's grammar against its parser: whatever the one allows, the other must read as a valid answer."""

import json
from functools import partial

import jsonschema
import pytest

from tests.local.grammar import wandering
from tests.local.grammar.wandering import allows, walks
from tokenwire.core.request import AnswerFormat, Tool
from tokenwire.markup.families import FAMILIES
from tokenwire.markup.family import Tags
from tokenwire.markup.writing import write_calls

PLACE = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
TRIP = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "place": {"$ref": "#/$defs/place"},
        "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 2},
        "unit": {"enum": ["c", "f"]},
        "zip": {"type": "string", "pattern": "^[0-9]{5}$"},
    },
    "required": ["city", "days"],
    "$defs": {"place": PLACE},
}
TOOLS = [Tool("trip", parameters=TRIP), Tool("trip_list"), Tool("now", parameters=PLACE)]
GOOD = {"city": "Köln", "days": 3, "unit": "c"}

every_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


turn_for = partial(wandering.turn_for, tools=TOOLS)


def as_answer(family, calls):
    return (family.answer[1] if family.answer_before_calls else "") + write_calls(family, calls)


@every_family
@pytest.mark.parametrize("choice", ["required", "auto"])
def test_a_native_call_is_allowed_and_an_unknown_tool_is_not(family, choice):
    turn = turn_for(family, tool_choice=choice)
    calls = [("trip", GOOD), ("trip_list", {})][: 2 if family.again else 1]
    assert allows(turn, as_answer(family, calls))
    if choice == "required" or not family.bare:
        assert not allows(turn, as_answer(family, [("other", {})]))
    assert allows(turn, "Plain prose, with a < and a {.") == (choice == "auto")


@every_family
@pytest.mark.parametrize(
    "change", [{"days": 10}, {"unit": "k"}, {"zip": "abc"}, {"place": {"x": "1"}}, {"zz": 1}], ids=str
)
def test_arguments_that_break_the_schema_are_not_allowed(family, change):
    turn = turn_for(family, tool_choice="required")
    assert allows(turn, as_answer(family, [("trip", {"city": "x", "days": 9, "place": {"x": 1}})]))
    assert not allows(turn, as_answer(family, [("trip", dict(sorted((GOOD | change).items())))]))


@every_family
@pytest.mark.parametrize("thinking", [False, True])
def test_whatever_a_required_call_may_be_is_valid(family, thinking):
    turn = turn_for(family, tool_choice="required", thinking_until=family.thinking[0][1] if thinking else None)
    schemas = {tool.name: tool.parameters for tool in TOOLS}
    for text, content, calls in walks(turn):
        assert calls and not content, text
        for name, arguments in calls:
            assert jsonschema.Draft202012Validator(schemas[name]).is_valid(arguments), text


@every_family
def test_whatever_a_free_call_may_be_names_a_tool_and_parses(family):
    found = [call for _, _, calls in walks(turn_for(family, may_think=True), 60) for call in calls]
    assert found
    assert all(name in ("trip", "trip_list", "now") and isinstance(arguments, dict) for name, arguments in found)


@pytest.mark.parametrize(
    ("name", "empty"),
    [
        ("smollm2", "<tool_call>[]</tool_call>"),
        ("mistral-list", "[TOOL_CALLS][]"),
        ("lfm2", "<|tool_call_start|>[]<|tool_call_end|>"),
        ("command-r", "<|START_ACTION|>[\n]<|END_ACTION|>"),
    ],
)
def test_an_empty_list_declines_and_is_followed_by_text(name, empty):
    turn, answer = turn_for(FAMILIES[name]), f"{empty}\nNo tool fits."
    assert allows(turn, answer)
    assert wandering.read(turn, answer) == ("No tool fits.", [])
    assert not allows(turn, empty)
    assert not allows(turn_for(FAMILIES[name], tool_choice="required"), answer)


@every_family
def test_one_call_only_when_asked(family):
    for asked in ({"parallel_calls": False}, {"named_tool": "now"}):
        for text, _, calls in walks(turn_for(family, tool_choice="required", **asked), 10):
            assert [name for name, _ in calls] == [asked.get("named_tool", calls[0][0])], text


@every_family
def test_a_marker_inside_a_json_answer_is_data_even_beside_tools(family):
    turn = turn_for(family, answer_format=AnswerFormat(None, "schema"))
    answer = json.dumps({"quote": family.leads[0] + "".join(family.noise)}, ensure_ascii=False)
    assert wandering.read(turn, family.answer[0] + answer) == (answer, [])
    assert wandering.read(turn, write_calls(family, [("trip", GOOD)])) == ("", [("trip", GOOD)])


@every_family
def test_no_call_opens_under_tool_choice_none(family):
    turn = turn_for(family, tool_choice="none")
    assert allows(turn, "Prose.")
    assert not allows(turn, f"So: {family.opens[0]}")


@every_family
@pytest.mark.parametrize("thinking", ["never", "opened", "may"])
def test_an_answer_under_a_schema_comes_after_the_thinking(family, thinking):
    turn = turn_for(
        family,
        tools=[],
        answer_format=AnswerFormat(TRIP, "schema"),
        thinking_until=family.thinking[0][1] if thinking == "opened" else None,
        may_think=thinking == "may",
    )
    for text, content, _ in walks(turn, 15):
        assert jsonschema.Draft202012Validator(TRIP).is_valid(json.loads(content)), text


@pytest.mark.parametrize(
    "family", [f for f in FAMILIES.values() if isinstance(f.arguments, Tags)], ids=lambda f: f.name
)
def test_a_model_that_would_skip_a_required_key_cannot_slip_back_into_the_string(family):
    turn, close = turn_for(family, tool_choice="required"), family.arguments.value_close

    def call(city):
        return as_answer(family, [("trip", {"city": city, "days": 3})])

    assert allows(turn, call(f"<b>a</b>{close} is data"))
    assert not allows(turn, call(f"Paris{close}\n</function?>"))
