import json
import re

import jsonschema
import pytest

from tests.support.api import CHAT, USAGE, ask, refusal, streamed, whole
from tests.support.exact import finish, texts
from tests.support.process import STARTER, running
from tests.support.tools import ADD, WEATHER, named, tool
from tokenwire.markup.families import FAMILIES


def weather(**fields):
    """The call is forced, because the starter was not trained to make one."""
    asked = {"tools": [WEATHER], "tool_choice": "required", "max_tokens": 80, **fields}
    return ask("What is the weather in Paris?", **asked)


def call_entries(chunks, index=0):
    deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
    assert all(len(delta["tool_calls"]) == 1 for delta in deltas if "tool_calls" in delta)
    return [delta["tool_calls"][0] for delta in deltas if "tool_calls" in delta]


@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_loop_calls_and_then_answers_from_the_result(server, stream):
    def turn(messages):
        asked = weather(messages=messages, tool_choice="auto" if messages[1:] else "required")
        if not stream:
            return server.client.chat.completions.create(**asked)
        with server.client.chat.completions.stream(**asked, **USAGE) as events:
            return events.get_final_completion()

    messages = weather()["messages"]
    first = turn(messages)
    message = first.choices[0].message
    (call,) = message.tool_calls
    assert (first.choices[0].finish_reason, message.role, message.content) == ("tool_calls", "assistant", None)
    assert (call.type, call.function.name) == ("function", "get_weather")
    assert json.loads(call.function.arguments) == {"city": "Paris"}

    second = turn([*messages, message, {"role": "tool", "tool_call_id": call.id, "content": "Sunny, 23 degrees"}])
    assert (second.choices[0].finish_reason, second.choices[0].message.tool_calls) == ("stop", None)
    assert "23" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens


@pytest.fixture(scope="module")
def smollm2(model_path):
    """The starter in the format of its 1.7B sibling."""
    with running("serve", STARTER, "--context", 1024, "--parallel", 2, "--tool-format", "smollm2") as started:
        yield started


@pytest.mark.parametrize("served", ["server", "smollm2"])
def test_the_prompt_holds_no_turn_that_was_not_sent(request, served):
    server, body = request.getfixturevalue(served), weather()
    call = {"id": "c", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Paris"}'}}
    body["messages"] += [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Sunny"},
    ]
    prompt = server.http.post(server.url.removesuffix("/v1") + "/apply-template", json=body).json()["prompt"]
    assert re.findall(r"<\|im_start\|>(\w+)", prompt) == ["system", "user", "assistant", "tool", "assistant"]
    assert '{"name": "get_weather", "arguments": {"city": "Paris"}}' in prompt


def test_a_call_needs_its_margin_and_then_no_luck(smollm2, vocabulary):
    def opens_a_call(bias):
        biases = {vocabulary.encode_inside("<")[0]: bias, vocabulary.encode_inside("No")[0]: -100}
        body = weather(tool_choice="auto", logit_bias=biases, temperature=1, seed=1, n=12, max_tokens=1)
        return {choice["message"]["content"] == "<" for choice in whole(smollm2, body)["choices"]}

    first = whole(smollm2, weather(tool_choice="auto", max_tokens=1, logprobs=True, top_logprobs=20))["choices"][0]
    logprobs = {each["token"]: each["logprob"] for each in first["logprobs"]["content"][0]["top_logprobs"]}
    call = logprobs.pop("<")
    needed = max(logprobs.values()) - call + FAMILIES["smollm2"].tool_prompt.call_margin
    assert (opens_a_call(needed - 0.5), opens_a_call(needed + 0.5)) == ({False}, {True})


def test_a_call_streams_as_openai_sends_it_and_equals_the_whole_one(server):
    chunks = streamed(server, weather(**USAGE))
    opening, *rest = call_entries(chunks)
    assert opening.pop("id").startswith("call_")
    assert opening == {"index": 0, "type": "function", "function": {"name": "get_weather", "arguments": ""}}
    pieces = [entry["function"]["arguments"] for entry in rest]
    assert rest == [{"index": 0, "function": {"arguments": piece}} for piece in pieces]
    assert len(pieces) > 3
    assert (texts(chunks), finish(chunks)) == ([], "tool_calls")
    answer = whole(server, weather())
    assert "".join(pieces) == answer["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]
    assert chunks[-1]["usage"]["completion_tokens"] == answer["usage"]["completion_tokens"]


def test_fifty_forced_calls_at_temperature_one_are_all_valid(server):
    book = tool(
        "book",
        "Book a table.",
        name={"type": "string", "maxLength": 20},
        guests={"type": "integer", "minimum": 1, "maximum": 8},
        area={"enum": ["inside", "terrace"]},
    )
    body = ask("Tell me a joke.", tools=[WEATHER, book], tool_choice=named("book"), temperature=1, max_tokens=150)
    choices = server.client.chat.completions.create(**body, n=50, seed=1).choices
    calls = [call for choice in choices for call in choice.message.tool_calls]
    assert [choice.finish_reason for choice in choices] == ["stop"] * 50
    assert len(calls) == len({call.id for call in calls}) == 50
    assert len({call.function.arguments for call in calls}) > 10
    for call in calls:
        assert call.function.name == "book"
        jsonschema.validate(json.loads(call.function.arguments), book["function"]["parameters"])


def test_required_calls_even_in_small_talk_and_none_never_does(server):
    required = whole(server, ask("Hello!", tools=[ADD], tool_choice="required", max_tokens=80))["choices"][0]
    assert required["finish_reason"] == "tool_calls"
    assert required["message"]["tool_calls"][0]["function"]["name"] == "add"
    message = whole(server, weather(tool_choice="none"))["choices"][0]["message"]
    assert message["content"] and "tool_calls" not in message


def test_nothing_is_a_call_when_no_tools_were_offered(server):
    start = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Paris"}}\n</tool_call>'
    messages = [{"role": "user", "content": "Again."}, {"role": "assistant", "content": start}] * 3
    message = whole(server, ask(messages=messages[:-1], max_tokens=40))["choices"][0]["message"]
    assert message["content"].startswith(start) and "tool_calls" not in message


def test_the_limit_cuts_a_call_with_length(server):
    full = whole(server, weather())["usage"]["completion_tokens"]
    choice = whole(server, weather(max_tokens=full - 9))["choices"][0]
    assert choice["finish_reason"] == "length"
    assert '{"city": "Paris"}'.startswith(choice["message"]["tool_calls"][0]["function"]["arguments"])


def test_a_stop_string_never_breaks_a_call(server):
    choice = whole(server, weather(stop=["\n", "Paris"]))["choices"][0]
    assert json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"]) == {"city": "Paris"}


def test_logprobs_come_beside_a_call(server):
    choice = whole(server, weather(logprobs=True, top_logprobs=2))["choices"][0]
    entries = choice["logprobs"]["content"]
    assert choice["message"]["tool_calls"][0]["function"]["arguments"] in "".join(entry["token"] for entry in entries)
    assert all(entry["logprob"] <= 0 and len(entry["top_logprobs"]) == 2 for entry in entries)


def test_the_older_functions_api_gets_the_older_answer(server):
    body = weather(tools=None, tool_choice=None, functions=[WEATHER["function"]], function_call={"name": "get_weather"})
    choice = whole(server, body)["choices"][0]
    call = choice["message"]["function_call"]
    assert (choice["finish_reason"], call["name"]) == ("stop", "get_weather")
    deltas = [chunk["choices"][0]["delta"].get("function_call", {}) for chunk in streamed(server, body)]
    assert "".join(delta.get("arguments", "") for delta in deltas) == call["arguments"]
    result = {"role": "function", "name": "get_weather", "content": "Sunny, 23 degrees"}
    answer = whole(server, body | {"function_call": "auto", "messages": [*body["messages"], choice["message"], result]})
    assert "23" in answer["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tool_choice": named("absent")}, "tool_choice"),
        ({"tools": [], "tool_choice": "required"}, "tool_choice"),
        ({"tools": [ADD, ADD]}, "tools[1].function.name"),
        ({"tools": [tool("a b", "")]}, "tools[0].function.name"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        (
            {"tools": [tool("a", "", x={"not": {"const": 1}})], "tool_choice": "required"},
            "tools[0].function.parameters",
        ),
    ],
)
def test_bad_tools_are_refused_before_any_stream(server, fields, param):
    assert refusal(server.http.post(CHAT, json=weather(stream=True, model=STARTER) | fields))["param"] == param
