import json
import os
from typing import Literal

import pydantic
import pytest

from tests.dialects.responses.scripted import WEATHER, exact_events, without_ids
from tests.support.api import ask, content, refusal
from tests.support.process import running


@pytest.fixture(scope="module")
def server(model_path, tmp_path_factory):
    """With a home of its own, so that no test writes to the user's store."""
    environment = {**os.environ, "TOKENWIRE_HOME": str(tmp_path_factory.mktemp("home"))}
    with running("serve", model_path, "--context", 2048, "--threads", 1, env=environment) as started:
        started.asking = {"model": started.client.models.list().data[0].id, "temperature": 0}
        yield started
        assert "Traceback" not in started.log


def test_streamed_whole_and_chat_answers_agree(server):
    body = {**server.asking, "input": "Tell me a long story.", "max_output_tokens": 8}
    whole = server.http.post("/responses", json=body).json()
    final = exact_events(server.http.post("/responses", json={**body, "stream": True}).content)[-1]["response"]
    assert (whole["status"], whole["incomplete_details"]) == ("incomplete", {"reason": "max_output_tokens"})
    assert whole["usage"]["output_tokens"] == 8
    final["usage"]["input_tokens_details"] = whole["usage"]["input_tokens_details"]  # The second run finds a cache.
    assert without_ids(final) == without_ids(whole)
    assert whole["output"][0]["content"][0]["text"] == content(
        server, ask(body["input"], **server.asking, max_tokens=8)
    )
    counted = server.client.responses.input_tokens.count(model=body["model"], input=body["input"])
    assert counted.input_tokens == whole["usage"]["input_tokens"]


def test_logprobs_spell_the_text(server):
    response = server.client.responses.create(**server.asking, input="Hi", max_output_tokens=6, top_logprobs=2)
    logprobs = response.output[0].content[0].logprobs
    assert b"".join(bytes(entry.bytes) for entry in logprobs).decode() == response.output_text != ""
    assert {len(entry.top_logprobs) for entry in logprobs} == {2}


def test_the_sdk_parses_a_structured_answer(server):
    class Sky(pydantic.BaseModel):
        colour: Literal["blue", "green"]

    response = server.client.responses.parse(**server.asking, input="What colour is the sky?", text_format=Sky)
    assert isinstance(response.output_parsed, Sky)


@pytest.mark.parametrize("stored", [True, False])
def test_an_agent_loop_calls_and_then_answers_from_the_result(server, stored):
    def turn(**fields):
        settings = {"tools": [WEATHER, {"type": "web_search"}], "store": stored, "max_output_tokens": 80}
        with server.client.responses.stream(**server.asking, **settings, **fields) as stream:
            return stream.get_final_response()

    question = {"role": "user", "content": "What is the weather in Paris?"}
    first = turn(input=[question], tool_choice="required")
    (call,) = first.output
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Paris"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny, 23 degrees"}
    second = turn(input=[result], previous_response_id=first.id) if stored else turn(input=[question, call, result])
    assert "23" in second.output_text


def test_a_forced_custom_tool_gets_plain_text(server):
    tool = {"type": "custom", "name": "search_city"}
    response = server.client.responses.create(
        **server.asking, input="Search for Paris.", tools=[tool], tool_choice=tool, max_output_tokens=40
    )
    (call,) = response.output
    assert (call.type, call.name) == ("custom_tool_call", "search_city")
    assert "Paris" in call.input and not call.input.startswith("{")


def test_an_image_and_an_overlong_input_are_refused(server):
    image = [{"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AA=="}]}]
    for given, code in (image, "unsupported_parameter"), ("word " * 3000, "context_length_exceeded"):
        assert refusal(server.http.post("/responses", json={**server.asking, "input": given}))["code"] == code
