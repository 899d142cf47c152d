import re

import openai
import pytest

from tests.support.api import CHAT, ask, complete, refusal, route
from tests.support.process import STARTER

IMAGE = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"model": STARTER}, "messages"),
        (ask(messages=[]), "messages"),
        (ask(messages="hi"), "messages"),
        (ask(messages=[{"content": "hi"}]), "messages[0].role"),
        (ask(messages=[{"role": "wizard", "content": "hi"}]), "messages[0].role"),
        (ask(None), "messages[0].content"),
        (ask(7), "messages[0].content"),
        (ask(IMAGE), "messages[0].content[1]"),
        (ask(temperature="hot"), "temperature"),
        (ask(temperature=2.5), "temperature"),
        (ask(temperature=10**400), "temperature"),
        (ask(top_p=-0.1), "top_p"),
        (ask(n=0), "n"),
        (ask(n=129), "n"),
        (ask(n=True), "n"),
        (ask(max_tokens=0), "max_tokens"),
        (ask(max_tokens=1.5), "max_tokens"),
        (ask(stop=[1]), "stop[0]"),
        (ask(stop=["x"] * 65), "stop"),
        (ask(stream="yes"), "stream"),
        (ask(stream_options={"include_usage": 1}), "stream_options.include_usage"),
        (ask(top_logprobs=2), "top_logprobs"),
        (ask(logprobs=True, top_logprobs=21), "top_logprobs"),
        (ask(logit_bias={"word": 1}), "logit_bias"),
        (ask(logit_bias={"5": 101}), "logit_bias"),
        (ask(logit_bias={"49152": 1}), "logit_bias"),
        (ask(modalities=["text", "audio"]), "modalities"),
        (ask(mirostat=2), "mirostat"),
        (complete([]), "prompt"),
        (complete([[]]), "prompt[0]"),
        (complete(["a", 1]), "prompt[1]"),
        (complete([-1]), "prompt[0]"),
        (complete([10**30]), "prompt"),
        (complete(["a"] * 65, n=2), "prompt"),
        (complete(suffix="end"), "suffix"),
        (complete(best_of=3), "best_of"),
        (ask(best_of=3), "best_of"),
    ],
)
def test_a_bad_field_is_named_before_any_stream(server, body, param):
    error = refusal(server.http.post(route(body), json={"stream": True, **body}))
    assert (error["param"], error["type"]) == (param, "invalid_request_error")


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"\xff\xfe\xfd",
        b'{"temperature": NaN}',
        b'{"a": 1e999}',
        b"[" * 200 + b"]" * 200,
        b"[" * 10**6,
    ],
    ids=lambda body: repr(body[:12]),
)
def test_broken_json(server, body):
    assert "request body" in refusal(server.http.post(CHAT, content=body))["message"]


@pytest.mark.parametrize("words", [3000, 2_000_000])
def test_a_prompt_past_the_context_gives_both_counts(server, words):
    error = refusal(server.http.post(CHAT, json=ask("word " * words, stream=True)))
    limit, count = map(int, re.findall(r"\d+", error["message"]))
    assert (error["code"], error["param"], limit) == ("context_length_exceeded", "messages", 2048)
    assert count == pytest.approx(words, rel=0.02)


def test_an_unknown_model_lists_what_is_served(server):
    with pytest.raises(openai.NotFoundError, match=STARTER) as caught:
        server.client.chat.completions.create(**ask(model="gpt-4"))
    assert caught.value.code == "model_not_found"
    assert refusal(server.http.get("/models/gpt-4"), 404)["code"] == "model_not_found"


def test_a_body_past_the_limit(server):
    large = b" " * (16 * 2**20 + 1)
    assert "16 MiB" in refusal(server.http.post(CHAT, content=large), 413)["message"]
    assert "16 MiB" in refusal(server.http.post(CHAT, content=iter([large])), 413)["message"]


def test_wrong_routes_use_the_envelope(server):
    refusal(server.http.get("/nothing"), 404)
    refusal(server.http.get(CHAT), 405)
