"""Schemas as pydantic and zod write them, and those that cannot be enforced."""

import datetime
import enum
import json
import re
import uuid
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AnyUrl, BaseModel, Field

from tests.local.grammar.wandering import allows, turn_for, walks
from tokenwire.core.errors import ApiError
from tokenwire.core.request import AnswerFormat, Tool
from tokenwire.local.grammar.length import required_length
from tokenwire.markup.families import BUILT_IN, FAMILIES


class Colour(enum.Enum):
    RED = "🔴"
    BLUE = "青"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: Annotated[int, Field(gt=0, le=9)]


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    weight: Annotated[float, Field(ge=0.5, lt=90)]


class Tree(BaseModel):
    colour: Colour
    children: list["Tree"] = Field(default=[], max_length=2)


class Scalars(BaseModel):
    day: datetime.date
    moment: datetime.datetime
    key: uuid.UUID
    code: Annotated[str, Field(pattern=r"^[A-Z]{2}-\d{3}$")]
    short: Annotated[str, Field(min_length=2, max_length=4)]
    even: Annotated[int, Field(multiple_of=2, ge=-10, le=10)]


class Containers(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    pair: tuple[int, str]
    by_name: dict[str, bool]
    by_colour: dict[Colour, int]
    maybe: Cat | None
    anything: Any


class Unique(BaseModel):
    colours: set[Colour]
    link: AnyUrl


def obj(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


ZOD = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    **obj(
        count={"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991},
        email={
            "type": "string",
            "format": "email",
            "pattern": r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",  # noqa: E501
        },
        record={"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {"type": "null"}},
        maybe={"anyOf": [{"not": {}}, {"type": ["string", "null"]}]},
        either={"oneOf": [obj(type={"const": "a"}), obj(type={"const": "b"})]},
        same={"$ref": "#/properties/count"},
        pair={"type": "array", "items": [{"type": "boolean"}, {"type": "null"}], "minItems": 2, "maxItems": 2},
        more={"type": "array", "items": {"$ref": "#"}, "maxItems": 0},
    ),
}


def answering(schema):
    return turn_for(BUILT_IN, tools=[], answer_format=AnswerFormat(schema, "schema"))


@pytest.mark.parametrize("model", [Tree, Scalars, Containers])
def test_whatever_a_pydantic_schema_allows_is_that_model(model):
    for text, _, _ in walks(answering(model.model_json_schema())):
        model.model_validate_json(text)


def test_whatever_a_zod_schema_allows_is_valid():
    for text, _, _ in walks(answering(ZOD)):
        jsonschema.Draft7Validator(ZOD).validate(json.loads(text))


def test_a_set_of_few_values_never_repeats_one():
    schema = Unique.model_json_schema()
    for text, _, _ in walks(answering(schema)):
        jsonschema.validate(json.loads(text), schema)
    assert allows(answering(schema["properties"]["colours"] | {"$defs": schema["$defs"]}), '["青", "🔴"]')


def test_a_json_object_is_any_object_and_never_runs_on_in_whitespace():
    turn = answering(None)
    assert allows(turn, '{"a": [1, {"b": null}]}')
    assert not any(allows(turn, text) for text in ("[1]", '{"a": 1} ', '{"a":  1}', "{\n}", ' {"a": 1}'))


def chain(length):
    links = {f"d{n}": obj(next={"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": links | {f"d{length}": {"type": "null"}}}


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        ({"type": "array", "items": {"type": "string"}, "uniqueItems": True}, "uniqueItems"),
        ({"type": "array", "contains": {"const": 1}}, "contains"),
        ({"not": {"type": "string"}}, "not"),
        ({"if": {"type": "string"}, "then": {"minLength": 1}}, "if"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"type": "string", "pattern": "^(?=a)b"}, "pattern"),
        ({"type": "string", "pattern": r"(a)\1"}, "pattern"),
        ({"type": "integer", "minimum": 5, "maximum": 1}, "minimum"),
        ({"$ref": "#/$defs/absent"}, "$defs/absent"),
        ({"$ref": "#"}, "$ref"),
        ({"$ref": "other.json"}, "other.json"),
        ({"type": "text"}, "type"),
        ({"enum": ["x" * 200_000]}, "128 KiB"),
        (chain(1001), "$ref"),
        ({"properties": {f"k{number}": {} for number in range(1001)}}, "properties"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_schema_that_cannot_be_enforced_is_refused_by_name(schema, named):
    with pytest.raises(ApiError) as refusal:
        answering(schema)
    assert (refusal.value.status, refusal.value.param) == (400, "schema")
    assert named in refusal.value.message


def test_a_long_chain_of_references_is_enforced():
    assert allows(answering(chain(50)), '{"next": ' * 50 + "null" + "}" * 50)


def doubling(levels):
    links = {f"d{n}": obj(**{key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}) for n in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": links | {f"d{levels}": {"type": "null"}}}


def array(items, least):
    return {"type": "array", "items": items, "minItems": least}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "pattern": "^a{10000000}$"},
        {"type": "string", "pattern": "^(?:b|((a{100}){100,}){100})$"},
        {"type": "string", "pattern": r"^[)]\p{L}{300}{300}$"},
        {"type": "string", "minLength": 10**400},
        {"const": "x" * 60_000},
        array({"const": "a"}, 400_000),
        array(array(array({"const": 1}, 100), 100), 100),
        array({"type": "string", "pattern": "^a{1000}$"}, 1000),
        {"type": "object", "minProperties": 10**6},
        {"anyOf": [{"type": "null"}, {"properties": {"late": array({}, 10**6)}}]},
        doubling(40),
    ],
)
def test_a_schema_that_can_force_endless_text_is_refused(schema):
    with pytest.raises(ApiError, match="can require more than 50,000 characters"):
        answering(schema)


@pytest.mark.parametrize(
    "schema",
    [
        array({"type": "number"}, 4096),
        array(array({"type": "integer"}, 30), 30),
        {"type": "array", "maxItems": 1_000_000, "items": {"type": "string", "maxLength": 1_000_000}},
        {"type": "string", "minLength": 10_000},
        {"type": "string", "pattern": "^([a-z0-9]{1,63}[.]){1,127}[a-z]{2,63}$"},
        {"enum": [f"a rather long choice, number {n}" for n in range(3000)]},
        obj(**{f"field_number_{n}": {"type": "string"} for n in range(1000)}),
    ],
)
def test_a_large_schema_that_people_write_is_accepted(schema):
    assert not allows(answering(schema), "null")


@given(st.from_regex(r"\A(\(?[ab](\{[1-4](,9)?\})?\)?(\{[1-4]\})?){1,6}\Z"))
def test_a_pattern_counts_as_its_shortest_match(pattern):
    try:
        shortest, _ = re._parser.parse(pattern).getwidth()
    except re.error:
        assert required_length({"pattern": pattern}) > 0
    else:
        assert required_length({"pattern": pattern}) == max(shortest, len("null"))


def test_only_a_tool_that_must_hold_is_refused_for_its_schema():
    parameters = obj(names={"type": "array", "uniqueItems": True})
    for family in (BUILT_IN, FAMILIES["qwen-xml"]):
        assert turn_for(family, tools=[Tool("pick", parameters=parameters)]).grammar
        with pytest.raises(ApiError, match="uniqueItems"):
            turn_for(family, tools=[Tool("pick", parameters=parameters, strict=True)])
