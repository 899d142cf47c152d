import json

import pytest

from tests.clients.sdks import faulty
from tests.clients.sdks.drivers import ClientError
from tests.support.api import USAGE, ask, complete
from tests.support.tools import WEATHER

COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")


def weather():
    return ask("What is the weather in Paris?", tools=[WEATHER], max_tokens=60)


def choices(answer):
    """Without call ids, which are new in each answer. Go has no null string."""
    return [
        {
            "index": choice["index"],
            "finish": choice["finish_reason"],
            "role": choice["message"]["role"],
            "content": choice["message"].get("content") or "",
            "calls": [
                (call["type"], call["function"]["name"], call["function"]["arguments"])
                for call in choice["message"].get("tool_calls") or []
            ],
        }
        for choice in answer["choices"]
    ]


def counts(answer):
    return {name: answer["usage"][name] for name in COUNTS}


def call_ids(answer):
    return [call["id"] for call in answer["choices"][0]["message"]["tool_calls"]]


def accumulated(sdk, url, body):
    """A stream that the SDK's accumulator and hooks read as it reads the non-streamed answer."""
    seen, whole = sdk("chat", url, body | USAGE), sdk("chat", url, body, stream=False)["answer"]
    answer = seen["answer"]
    assert choices(answer) == choices(whole)
    assert {choice["role"] for choice in choices(answer)} == {"assistant"}
    assert answer["id"].startswith("chatcmpl-")
    assert answer["model"] == whole["model"]
    assert counts(answer) == counts(whole)
    assert 0 < answer["usage"]["completion_tokens"] < answer["usage"]["total_tokens"]
    if "texts" in seen:
        assert sorted(filter(None, seen["texts"])) == sorted(filter(None, (c["content"] for c in choices(answer))))
        calls = [("function", call["name"], call["arguments"]) for call in seen["calls"]]
        assert calls == choices(answer)[0]["calls"]
    return seen


def test_text(sdk, url):
    (choice,) = choices(accumulated(sdk, url, ask(max_tokens=8))["answer"])
    assert choice["content"]


def test_two_choices(sdk, url):
    first, second = choices(accumulated(sdk, url, ask(n=2, temperature=1, seed=3, max_tokens=8))["answer"])
    assert (first["index"], second["index"]) == (0, 1)
    assert "" != first["content"] != second["content"] != ""


def test_a_stream_without_usage(sdk, url):
    streamed, whole = (sdk("chat", url, ask(max_tokens=4), stream)["answer"] for stream in (True, False))
    assert choices(streamed) == choices(whole)


def test_a_tool_loop(sdk, url):
    body = weather()
    seen = accumulated(sdk, url, body | {"tool_choice": "required"})
    (choice,) = choices(seen["answer"])
    ((kind, name, arguments),) = choice["calls"]
    assert (choice["finish"], kind, name) == ("tool_calls", "function", "get_weather")
    assert json.loads(arguments) == {"city": "Paris"}
    (call_id,) = call_ids(seen["answer"])
    assert call_id.startswith("call_")

    body["messages"] += [*seen["replay"], {"role": "tool", "tool_call_id": call_id, "content": "Sunny, 23 degrees"}]
    (choice,) = choices(sdk("chat", url, body)["answer"])
    assert (choice["finish"], choice["calls"]) == ("stop", [])
    assert "23" in choice["content"]


def test_repair_keeps_the_text_and_the_usage(sdk, repaired):
    answer = accumulated(sdk, repaired.url, ask(n=2))["answer"]
    assert [(c["content"], c["finish"]) for c in choices(answer)] == [("".join(t), "stop") for t in faulty.TEXTS]
    assert counts(answer) == faulty.USAGE


def test_parallel_calls(sdk, repaired, upstream):
    upstream.answer(faulty.calling("Paris", "Zürich"))
    answer = accumulated(sdk, repaired.url, weather())["answer"]
    assert [json.loads(call[2])["city"] for call in choices(answer)[0]["calls"]] == ["Paris", "Zürich"]
    assert call_ids(answer) == ["call_1", "call_2"]


@pytest.mark.parametrize("body", [ask(), weather()], ids=["text", "call"])
def test_the_faulty_upstream_breaks_the_sdk_without_the_proxy(sdk, upstream, repaired, body):
    right = choices(sdk("chat", repaired.url, body)["answer"])
    with pytest.raises((ClientError, AssertionError, KeyError)):
        assert choices(sdk("chat", upstream.url, body)["answer"]) == right


def test_an_upstream_that_dies_is_an_error(sdk, repaired, upstream):
    upstream.answer(faulty.dying())
    with pytest.raises(ClientError, match=r"(?i)upstream"):
        sdk("chat", repaired.url, ask())


def test_a_refusal_reaches_the_caller(sdk, server):
    with pytest.raises(ClientError, match="temperature"):
        sdk("chat", server.url, ask(temperature=-1))


def test_each_raw_read_of_a_legacy_completion_parses_alone_in_node(node, url):
    body = complete(max_tokens=12)
    events = []
    for read in node("legacy", url, body)["reads"]:
        assert read.endswith("\n")
        events += [line.removeprefix("data: ") for line in read.split("\n") if line and not line.startswith(":")]
    assert events.pop() == "[DONE]"
    text = "".join(json.loads(event)["choices"][0]["text"] for event in events)
    assert text == node("legacy", url, body, stream=False)["answer"]["choices"][0]["text"] != ""
