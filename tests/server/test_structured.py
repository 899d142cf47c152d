import json
from typing import Literal

import jsonschema
from pydantic import BaseModel, Field

from tests.support.api import CHAT, USAGE, ask, refusal, streamed, whole
from tests.support.exact import finish, texts
from tests.support.tools import WEATHER

PERSON = {
    "type": "object",
    "properties": {"first_name": {"type": "string", "maxLength": 12}, "age_in_years": {"enum": [30, 40]}},
    "required": ["first_name", "age_in_years"],
}


class Address(BaseModel):
    city: str = Field(max_length=20)
    kind: Literal["home", "work"]


class Person(BaseModel):
    name: str = Field(max_length=20)
    age: int = Field(ge=0, le=120)
    addresses: list[Address] = Field(min_length=1, max_length=2)


def under(schema, text="Describe Ada, who is 30.", **fields):
    answer_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return ask(text, **{"response_format": answer_format, "max_tokens": 120, **fields})


def test_parse_gives_a_nested_model(server):
    body = ask("Ada is 36 and has her home in London.", max_tokens=200)
    person = server.client.chat.completions.parse(**body, response_format=Person).choices[0].message.parsed
    assert "Ada" in person.name and isinstance(person.addresses[0], Address)
    with server.client.chat.completions.stream(**body, response_format=Person) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == person


def test_a_string_opens_with_the_token_that_models_expect(server):
    answer = server.client.chat.completions.create(**under(PERSON, logprobs=True)).choices[0]
    assert ' "' in [each.token for each in answer.logprobs.content]
    assert json.loads(answer.message.content)["first_name"] == "Ada"


def test_forced_tokens_still_come_one_to_a_chunk(server):
    chunks = streamed(server, under(PERSON, **USAGE))
    jsonschema.validate(json.loads("".join(texts(chunks))), PERSON)
    assert (len(texts(chunks)), finish(chunks)) == (chunks[-1]["usage"]["completion_tokens"], "stop")


def test_emoji_and_cjk_arrive_whole(server):
    values = ["👩‍🚀 宇宙飛行士", "🦀 螃蟹"]
    chunks = streamed(server, under({"enum": values}, n=6, temperature=2, seed=3))
    for index in range(6):
        assert json.loads("".join(texts(chunks, index))) in values


def test_logprobs_spell_the_answer_under_a_schema(server):
    choice = whole(server, under(PERSON, logprobs=True))["choices"][0]
    entries = choice["logprobs"]["content"]
    assert "".join(entry["token"] for entry in entries) == choice["message"]["content"]
    assert min(entry["logprob"] for entry in entries) < -1


def test_a_json_object_is_valid_unless_it_is_cut(server):
    body = ask("Give JSON with one key, colour.", response_format={"type": "json_object"}, max_tokens=60)
    choices = whole(server, body | {"n": 4, "temperature": 0.7, "seed": 1})["choices"]
    finished = [choice["message"]["content"] for choice in choices if choice["finish_reason"] == "stop"]
    assert finished and all(isinstance(json.loads(text), dict) for text in finished)


def test_the_limit_holds_inside_forced_tokens(server):
    answer = whole(server, under(PERSON, max_tokens=2))
    assert (answer["usage"]["completion_tokens"], answer["choices"][0]["finish_reason"]) == (2, "length")


def test_a_stop_string_inside_the_json_does_not_pass_for_a_valid_end(server):
    choice = whole(server, under(PERSON, stop=["age"]))["choices"][0]
    assert choice["finish_reason"] == "stop"
    jsonschema.validate(json.loads(choice["message"]["content"]), PERSON)


def test_with_tools_the_answer_is_a_call_or_the_schema(server):
    choices = whole(server, under(PERSON, "Weather in Rome?", tools=[WEATHER], n=4, temperature=1, seed=1))["choices"]
    for message in (choice["message"] for choice in choices):
        if "tool_calls" in message:
            assert message["content"] is None
        else:
            jsonschema.validate(json.loads(message["content"]), PERSON)


def test_a_keyword_that_cannot_be_enforced_is_named_before_the_stream(server):
    error = refusal(server.http.post(CHAT, json=under({"type": "array", "uniqueItems": True}, stream=True)))
    assert "uniqueItems" in error["message"]
    assert (error["param"], error["code"]) == ("response_format.json_schema.schema", "invalid_json_schema")


def test_an_object_of_many_optional_keys_does_not_fail_in_mid_answer(server):
    schema = {"type": "object", "properties": {f"k{number}": {"enum": [1]} for number in range(1000)}}
    assert "".join(texts(streamed(server, under(schema, max_tokens=4)))).startswith("{")
