import pytest

from tests.clients import silent
from tests.clients.sdks import faulty
from tests.clients.sdks.drivers import ClientError
from tests.support.process import STARTER

pytestmark = pytest.mark.parametrize("provider", ["compatible", "chat", "responses"])


def weather(provider):
    prompt = "What is the weather in Paris?"
    return {"provider": provider, "model": STARTER, "prompt": prompt, "result": "Sunny, 23 degrees"}


@pytest.mark.parametrize("stream", [True, False], ids=["streamText", "generateText"])
def test_a_tool_loop(node, url, provider, stream):
    seen = node("vercel", url, weather(provider), stream)
    assert seen["inputs"] == [{"city": "Paris"}]
    assert [step["finishReason"] for step in seen["steps"]] == ["tool-calls", "stop"]
    assert "23" in seen["steps"][1]["text"]
    assert all(step["usage"]["inputTokens"] > 0 < step["usage"]["outputTokens"] for step in seen["steps"])


def test_interleaved_calls(node, repaired, upstream, provider):
    upstream.answer(faulty.calling("Paris", "Zürich", interleaved=True), faulty.model)
    assert node("vercel", repaired.url, weather(provider))["inputs"] == [{"city": "Paris"}, {"city": "Zürich"}]
    results = [message for message in upstream.last.json["messages"] if message["role"] == "tool"]
    assert [result["tool_call_id"] for result in results] == ["call_1", "call_2"]


def test_an_upstream_that_dies_is_an_error(node, repaired, upstream, provider):
    upstream.answer(faulty.dying())
    with pytest.raises(ClientError, match=r"(?i)upstream"):
        node("vercel", repaired.url, weather(provider))


def test_a_silent_stream(node, pinging, provider):
    seen = node("vercel", pinging.url, weather(provider))
    assert (seen["inputs"], [step["text"] for step in seen["steps"]]) == ([{"city": "Paris"}], ["", silent.TEXT])
