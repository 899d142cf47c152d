"""LangChain4j, and the JDK's HTTP client that it is built on, each with its default settings."""

import json

import pytest

from tests.clients import silent
from tests.clients.sdks import faulty
from tests.clients.sdks.drivers import ClientError
from tests.support.api import ask
from tests.support.exact import exact_chunks
from tests.support.process import STARTER

WEATHER = {"model": STARTER, "prompt": "What is the weather in Paris?", "result": "Sunny, 23 degrees"}


def test_the_jdk_client_gets_the_same_answer_whole_and_streamed(langchain4j, url):
    whole, streamed = (langchain4j("jdk", f"{url}/chat/completions", ask(stream=each)) for each in (False, True))
    assert (whole["status"], streamed["status"]) == (200, 200)
    choices = [choice for chunk in exact_chunks(streamed["text"].encode()) for choice in chunk["choices"]]
    text = "".join(choice["delta"].get("content") or "" for choice in choices)
    assert text == json.loads(whole["text"])["choices"][0]["message"]["content"] != ""


def test_the_jdk_client_offers_an_upgrade_that_goes_no_further(langchain4j, upstream, repaired):
    for url in (upstream.url, repaired.url):
        langchain4j("jdk", f"{url}/chat/completions", ask(stream=True))
    assert [request.headers["upgrade"] for request in upstream.requests] == ["h2c", None]
    assert upstream.last.json["messages"] == ask()["messages"]


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_a_tool_loop(langchain4j, url, api, stream):
    seen = langchain4j(api, url, WEATHER, stream)
    assert seen["inputs"] == [{"city": "Paris"}]
    call, answer = seen["steps"]
    assert (call["finish"], answer["finish"]) == ("TOOL_EXECUTION", "STOP")
    assert "23" in answer["text"]
    assert min(call["tokens"], answer["tokens"]) > 0
    assert "".join(seen["deltas"]) == (answer["text"] if stream else "")


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_an_upstream_that_dies_is_an_error(langchain4j, repaired, upstream, api):
    upstream.answer(faulty.dying())
    with pytest.raises(ClientError, match=r"(?i)upstream"):
        langchain4j(api, repaired.url, WEATHER)


def test_a_silent_response(langchain4j, pinging):
    seen = langchain4j("responses", pinging.url, WEATHER)
    assert (seen["inputs"], seen["deltas"], seen["steps"][1]["text"]) == (
        [{"city": "Paris"}],
        silent.TEXTS,
        silent.TEXT,
    )
