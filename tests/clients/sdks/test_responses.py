import json

import pytest

from tests.clients import silent
from tests.clients.sdks import faulty
from tests.clients.sdks.drivers import ClientError
from tests.support.process import STARTER
from tests.support.tools import WEATHER

COUNTS = ("input_tokens", "output_tokens", "total_tokens")


def ask(text="Name three colours.", **fields):
    items = [{"role": "user", "content": text}]
    return {"model": STARTER, "input": items, "temperature": 0, "max_output_tokens": 16, "store": False, **fields}


def weather():
    tool = {"type": "function", **WEATHER["function"], "strict": False}
    return ask("What is the weather in Paris?", tools=[tool], max_output_tokens=60)


def calls(answer):
    return [item for item in answer["output"] if item["type"] == "function_call"]


def text(answer):
    return "".join(part["text"] for item in answer["output"] if item["type"] == "message" for part in item["content"])


def essence(answer):
    items = [[item.get(key) for key in ("type", "status", "role", "name", "arguments")] for item in answer["output"]]
    return answer["status"], items, text(answer), [answer["usage"][name] for name in COUNTS]


def accumulated(sdk, url, body):
    seen = sdk("responses", url, body)
    assert essence(seen["answer"]) == essence(sdk("responses", url, body, stream=False)["answer"])
    assert seen["text"] == text(seen["answer"])
    assert 0 < seen["answer"]["usage"]["output_tokens"] < seen["answer"]["usage"]["total_tokens"]
    return seen


def test_text(sdk, url):
    assert accumulated(sdk, url, ask())["text"]


def test_the_limit_ends_in_incomplete(sdk, server):
    answer = sdk("responses", server.url, ask("Tell a long story."))["answer"]
    assert (answer["status"], answer["incomplete_details"]["reason"]) == ("incomplete", "max_output_tokens")
    assert answer["usage"]["output_tokens"] == 16


def test_a_tool_loop(sdk, url):
    body = weather()
    seen = accumulated(sdk, url, body | {"tool_choice": "required"})
    (call,) = calls(seen["answer"])
    assert (call["name"], json.loads(call["arguments"])) == ("get_weather", {"city": "Paris"})

    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Sunny, 23 degrees"}
    body["input"] += [*seen["replay"], result]
    answer = sdk("responses", url, body)["answer"]
    assert (answer["status"], calls(answer)) == ("completed", [])
    assert "23" in text(answer)


def test_an_answer_goes_back_as_history(sdk, repaired, upstream):
    body = ask()
    body["input"] += [*sdk("responses", repaired.url, body)["replay"], {"role": "user", "content": "Again."}]
    sdk("responses", repaired.url, body)
    said = upstream.last.json["messages"][1]
    assert (said["role"], said["content"]) == ("assistant", "".join(faulty.TEXTS[0]))


def test_interleaved_calls(sdk, repaired, upstream):
    upstream.answer(faulty.calling("Paris", "Zürich", interleaved=True))
    made = calls(accumulated(sdk, repaired.url, weather())["answer"])
    assert [(c["call_id"], json.loads(c["arguments"])["city"]) for c in made] == [
        ("call_1", "Paris"),
        ("call_2", "Zürich"),
    ]


def test_an_upstream_that_dies_is_a_failure(sdk, repaired, upstream):
    upstream.answer(faulty.dying())
    try:
        answer = sdk("responses", repaired.url, ask())["answer"]
    except ClientError as error:  # Some SDKs raise at the `error` event, and the rest read on.
        message = str(error)
    else:
        assert answer["status"] == "failed"
        message = answer["error"]["message"]
    assert "upstream" in message.lower()


@pytest.mark.parametrize("body", [ask(), weather()], ids=["text", "call"])
def test_each_silence_of_the_silent_upstream_has_a_keep_alive_event(pinging, body):
    lines = pinging.http.post("/responses", json={**body, "stream": True}).text.splitlines()
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]
    kept_alive = [event["response"] for event in events[2:] if event["type"] == "response.in_progress"]
    assert {len(response["output"]) for response in kept_alive} == {0, 1}


def test_a_silent_response(sdk, pinging):
    (call,) = calls(sdk("responses", pinging.url, weather())["answer"])
    assert json.loads(call["arguments"]) == {"city": "Paris"}
    seen = sdk("responses", pinging.url, ask())
    assert seen["text"] == text(seen["answer"]) == silent.TEXT
