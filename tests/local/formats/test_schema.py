"""Schemas as pydantic and zod write them, and those that cannot be enforced."""

import datetime
import enum
import json
import uuid
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import AnyUrl, BaseModel, Field

from tests.local.formats.wandering import allows, turn_for, walks
from tokenwire.core.errors import ApiError
from tokenwire.core.request import AnswerFormat, Tool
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
    assert allows(answering(schema["properties"]["colours"] | {"$defs": schema["$defs"]}), '["青","🔴"]')


def test_a_json_object_is_any_object_and_never_runs_on_in_whitespace():
    turn = answering(None)
    assert allows(turn, '{"a":[1,{"b":null}]}')
    assert not any(allows(turn, text) for text in ("[1]", '{"a":1} ', "{\n}", ' {"a":1}'))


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
    assert allows(answering(chain(100)), '{"next":' * 100 + "null" + "}" * 100)


def test_the_deepest_schema_within_the_limits_does_not_crash_the_process():
    def nested(inner):
        return json.loads('{"items":' * 110 + json.dumps(inner) + "}" * 110)

    links = {f"d{n}": nested({"$ref": f"#/$defs/d{n + 1}"}) for n in range(100)}
    with pytest.raises(ApiError, match="too large"):
        answering({"$ref": "#/$defs/d0", "$defs": links | {"d100": {}}})
    assert answering(chain(990)).grammar


def test_only_a_tool_that_must_hold_is_refused_for_its_schema():
    parameters = obj(names={"type": "array", "uniqueItems": True})
    for family in (BUILT_IN, FAMILIES["qwen-xml"]):
        assert turn_for(family, tools=[Tool("pick", parameters=parameters)]).grammar
        with pytest.raises(ApiError, match="uniqueItems"):
            turn_for(family, tools=[Tool("pick", parameters=parameters, strict=True)])
