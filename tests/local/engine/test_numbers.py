"""A model that prefers digits to everything, under real grammars and the real vocabulary."""

import json

import numpy as np
import pytest

from tests.local.grammar.wandering import turn_for
from tokenwire.core.request import AnswerFormat, Tool
from tokenwire.local.engine.constraint import Compiler, Constraint
from tokenwire.markup.families import BUILT_IN, FAMILIES


@pytest.fixture(scope="module")
def write(vocabulary):
    compiler = Compiler(vocabulary, frozenset())

    def write(turn, start, likes, steps=100):
        """Write `start`, and then the first of `likes` that is allowed, for as long as any is."""
        constraint, text = Constraint(compiler.compile(turn.grammar.source), sorted(vocabulary.end_tokens)), ""
        for wanted in [*start, *[likes] * steps]:
            logits = np.zeros(vocabulary.size, np.float32)
            for rank, character in enumerate(reversed(wanted), 1):
                logits[vocabulary.pieces.index(character.encode())] = rank
            constraint.forced()
            token = constraint.choose(logits, lambda masked: int(masked.argmax()))
            if not logits[token] or token in vocabulary.end_tokens:
                break
            constraint.accept(token)
            text += vocabulary.pieces[token].decode()
        return text

    return write


def under(value):
    schema = value and {"type": "object", "properties": {"n": value}, "required": ["n"]}
    return turn_for(BUILT_IN, tools=[], answer_format=AnswerFormat(schema, "schema"))


@pytest.mark.parametrize(
    ("schema", "start", "likes", "number"),
    [
        ({"type": "integer"}, "2", "0}", "2" + "0" * 19),
        ({"type": "integer"}, "-2", "0}", "-2" + "0" * 19),
        ({"type": "integer", "minimum": 1}, "2", "0}", "2" + "0" * 19),
        ({"type": "number"}, "2", "0.}", "2" + "0" * 23),
        ({"type": "number"}, "0.", "3}", "0." + "3" * 22),
        ({"type": "number", "maximum": 1}, "0.", "3}", "0." + "3" * 22),
        ({"type": "number", "exclusiveMinimum": 0}, "0.", "01}", "0." + "0" * 22 + "1"),
        ({"type": "number"}, "1e-", "1}", "1e-111"),
        (None, "2", "0}", "2" + "0" * 23),
    ],
)
def test_a_number_ends_and_the_json_closes(write, schema, start, likes, number):
    assert write(under(schema), '{"n": ' + start, likes) == f'{{"n": {number}}}'


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("integer", 2**64 - 1),
        ("integer", -(2**63)),
        ("number", -2.2250738585072014e-308),
        ("number", 602214076 * 10**15),
        ("array", [2**64 - 1] * 3),
    ],
)
def test_every_64_bit_value_can_be_written(write, kind, value):
    text = json.dumps({"n": value})
    assert write(under({"type": kind}), text, "", steps=0) == text


@pytest.mark.parametrize("schema", [{}, {"pattern": "^[0-9 ]+$"}, {"pattern": "^[0-9] [0-9]{40}$"}], ids=str)
def test_digits_in_a_string_are_no_number(write, schema):
    text = json.dumps({"n": "1 " + "7" * 40})
    assert write(under({"type": "string"} | schema), text, "", steps=0) == text


def test_digits_in_prose_beside_tools_are_no_number(write):
    assert write(turn_for(BUILT_IN, tools=[Tool("f")]), "Pi is 3.", "1", steps=40) == "Pi is 3." + "1" * 40


@pytest.mark.parametrize(
    ("family", "start"), [("qwen-xml", "<tool_call>\n<function=f>\n<parameter=n>\n2"), ("llama4", "[f(n=2")]
)
def test_a_number_ends_in_a_call_of_any_syntax(write, family, start):
    tool = Tool("f", parameters={"type": "object", "properties": {"n": {"type": "integer"}}})
    assert write(turn_for(FAMILIES[family], tools=[tool], tool_choice="required"), start, "0") == start + "0" * 19
