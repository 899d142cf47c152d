"""The Messages API on the starter model, through Anthropic's SDK."""

import json

import anthropic
import pytest

from tests.dialects.messages.scripted import sdk, without_id
from tests.support.process import STARTER
from tests.support.tools import WEATHER

TOOL = {
    "name": "get_weather",
    "description": WEATHER["function"]["description"],
    "input_schema": WEATHER["function"]["parameters"],
}
GREEDY = {"extra_body": {"temperature": 0}}


@pytest.fixture(scope="module")
def client(server):
    with sdk(None, server.url.removesuffix("/v1")) as opened:
        yield opened


def ask(text="Name three colours.", **fields):
    return {"model": STARTER, "messages": [{"role": "user", "content": text}], "max_tokens": 16, **GREEDY, **fields}


def streamed(messages, asked):
    with messages.stream(**asked) as stream:
        return stream.get_final_message()


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_a_stream_equals_the_whole_answer_and_the_count(client):
    whole, stream = client.messages.create(**ask()), streamed(client.messages, ask())
    assert whole.content[0].text
    assert without_id(stream) | {"usage": None} == without_id(whole) | {"usage": None}
    counted = client.messages.count_tokens(model=STARTER, messages=ask()["messages"]).input_tokens
    assert prompt_tokens(whole) == prompt_tokens(stream) == counted


def test_a_prefill_goes_on_to_the_stop_sequence_that_matches(client):
    asked = ask("Count to ten.", stop_sequences=["zebra", "6"])
    asked["messages"].append({"role": "assistant", "content": "1, 2, 3, 4,"})
    message = streamed(client.messages, asked)
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == (" 5, ", "stop_sequence", "6")


def test_an_agent_loop(client):
    asked = ask("What is the weather in Paris?", tools=[TOOL], max_tokens=60)
    first = streamed(client.messages, asked | {"tool_choice": {"type": "any"}})
    (call,) = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "get_weather", {"city": "Paris"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": "Sunny, 23 degrees"}]}
    asked["messages"] += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = streamed(client.messages, asked)
    assert second.stop_reason == "end_turn"
    assert "23" in second.content[0].text


def test_a_call_that_the_limit_cuts(client):
    asked = ask("What is the weather in Paris?", tools=[TOOL], tool_choice={"type": "any"}, max_tokens=60)
    asked["max_tokens"] = client.messages.create(**asked).usage.output_tokens - 9
    for message in (streamed(client.messages, asked), client.messages.create(**asked)):
        assert (message.stop_reason, message.content[-1].type, message.content[-1].input) == (
            "max_tokens",
            "tool_use",
            {},
        )


def test_a_changing_billing_header_keeps_the_cache(client):
    def answer(nonce):
        texts = [f"x-anthropic-billing-header: cc_version=2; cch={nonce};", "You are terse. " * 10]
        system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in texts]
        return streamed(client.beta.messages, ask(system=system, max_tokens=1, thinking={"type": "adaptive"}))

    first, second = answer("1a2b3"), answer("99999f")
    assert (second.usage.input_tokens, prompt_tokens(second)) == (1, prompt_tokens(first))


def test_no_tokens_at_all_only_warm_the_cache(client):
    message = streamed(client.messages, ask(max_tokens=0))
    assert (message.content, message.stop_reason, message.usage.output_tokens) == ([], "max_tokens", 0)


def test_an_output_format(client):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    output = {"effort": "high", "format": {"type": "json_schema", "schema": schema | {"additionalProperties": False}}}
    message = streamed(client.messages, ask(output_config=output, max_tokens=40))
    assert json.loads(message.content[0].text) in ({"ok": True}, {"ok": False})


def test_an_overflow_can_still_be_counted(client):
    asked = ask("word " * 3000)
    count = client.messages.count_tokens(model=STARTER, messages=asked["messages"]).input_tokens
    with pytest.raises(anthropic.BadRequestError) as caught:
        streamed(client.messages, asked)
    assert caught.value.body["error"]["message"] == f"prompt is too long: {count} tokens > 2048 maximum"


@pytest.mark.parametrize("path", ["/messages", "/messages/count_tokens"])
@pytest.mark.parametrize(
    ("fields", "status", "kind"),
    [
        ({"model": "absent"}, 404, "not_found_error"),
        ({"messages": "Hi"}, 400, "invalid_request_error"),
        (
            ask([{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}]),
            400,
            "invalid_request_error",
        ),
    ],
)
def test_errors_have_anthropics_envelope(server, path, fields, status, kind):
    response = server.http.post(path, json=ask() | fields)
    assert (response.status_code, response.json()["type"], response.json()["error"]["type"]) == (status, "error", kind)
