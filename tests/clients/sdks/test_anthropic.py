import anthropic
import pytest

from tests.clients.sdks import faulty
from tests.support.process import STARTER
from tests.support.tools import WEATHER

TOOL = {
    "name": "get_weather",
    "description": WEATHER["function"]["description"],
    "input_schema": WEATHER["function"]["parameters"],
}


def connect(url):
    return anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="unused", max_retries=0)


def ask(text="Name three colours.", **fields):
    messages = [{"role": "user", "content": text}]
    return {"model": STARTER, "messages": messages, "max_tokens": 8, "extra_body": {"temperature": 0}, **fields}


def weather():
    return ask("What is the weather in Paris?", tools=[TOOL], max_tokens=60)


def prompt_tokens(usage):
    return usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)


def essence(message):
    blocks = [block.text if block.type == "text" else (block.name, block.input) for block in message.content]
    return message.role, message.stop_reason, blocks, prompt_tokens(message.usage), message.usage.output_tokens


def accumulated(url, body):
    with connect(url) as client, client.messages.stream(**body) as stream:
        text, message = "".join(stream.text_stream), stream.get_final_message()
        assert essence(message) == essence(client.messages.create(**body))
    assert text == "".join(block.text for block in message.content if block.type == "text")
    assert message.role == "assistant"
    assert prompt_tokens(message.usage) > 0 < message.usage.output_tokens
    return message


def test_text(url):
    (block,) = accumulated(url, ask()).content
    assert block.text


def test_a_tool_loop(url):
    body = weather()
    message = accumulated(url, body | {"tool_choice": {"type": "any"}})
    (call,) = message.content
    assert (message.stop_reason, call.name, call.input) == ("tool_use", "get_weather", {"city": "Paris"})

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Sunny, 23 degrees"}
    body["messages"] += [{"role": "assistant", "content": message.content}, {"role": "user", "content": [result]}]
    message = accumulated(url, body)
    assert message.stop_reason == "end_turn"
    assert "23" in message.content[0].text


def test_counted_tokens_are_the_tokens_used(server):
    body = weather()
    with connect(server.url) as client:
        counted = client.messages.count_tokens(model=STARTER, messages=body["messages"], tools=body["tools"])
        assert counted.input_tokens == prompt_tokens(client.messages.create(**body | {"max_tokens": 1}).usage)


def test_repair_keeps_the_text_and_the_usage(repaired):
    assert essence(accumulated(repaired.url, ask())) == ("assistant", "end_turn", ["".join(faulty.TEXTS[0])], 11, 3)


def test_interleaved_calls(repaired, upstream):
    upstream.answer(faulty.calling("Paris", "Zürich", interleaved=True))
    calls = accumulated(repaired.url, weather()).content
    assert [call.input for call in calls] == [{"city": "Paris"}, {"city": "Zürich"}]
    assert calls[0].id != calls[1].id


def test_an_upstream_that_dies_is_an_error(repaired, upstream):
    upstream.answer(faulty.dying())
    with (
        connect(repaired.url) as client,
        client.messages.stream(**ask()) as stream,
        pytest.raises(anthropic.APIStatusError, match=r"(?i)upstream"),
    ):
        stream.until_done()
