"""Whatever a client replays reaches an upstream in a form that the strictest one takes."""

import json
import re

import pytest

from tests.dialects.histories import (
    CASES,
    IMAGE,
    MESSAGES,
    PICTURE,
    RESPONSES,
    body,
    calling,
    in_order,
    replayed,
    result,
    said,
    text,
)
from tests.support.upstream import Reply, exact_stream, json_reply

ROUTES = [RESPONSES, MESSAGES]


@pytest.fixture
def sent(proxy, upstream):
    def send(route, fields):
        upstream.answer(Reply(exact_stream("Hi")))
        response = proxy.http.post(route, json=fields)
        assert response.status_code == 200, response.text
        return upstream.last.json

    return send


def assert_strictly_valid(messages):
    waiting = []
    for message in messages:
        assert message.keys() <= {"role", "content", "tool_calls", "tool_call_id", "reasoning_content"}
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
            assert isinstance(message["content"], str)
            continue
        assert not waiting
        assert message["role"] in ("system", "user", "assistant")
        assert message["content"] or message["tool_calls"]
        for call in message.get("tool_calls", []):
            assert call["id"] not in ("", *waiting)
            assert re.fullmatch(r"[\w.-]+", call["function"]["name"])
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            waiting.append(call["id"])
    assert not waiting


def flattened(messages):
    """Every text and image address, in order."""
    contents = [message["content"] for message in messages if message["content"]]
    parts = [part for content in contents for part in ([text(content)] if isinstance(content, str) else content)]
    return [part["text"] if part["type"] == "text" else part["image_url"]["url"] for part in parts]


@pytest.mark.parametrize(("route", "name"), [(route, name) for route in ROUTES for name in replayed(route)])
def test_a_replayed_history(sent, route, name):
    history, words = replayed(route)[name]
    messages = sent(route, body(route, history))["messages"]
    assert_strictly_valid(messages)
    assert in_order(words, json.dumps(messages)), messages


@pytest.mark.parametrize("route", ROUTES)
def test_text_and_images_keep_their_order(sent, route):
    mixed = [text("Before"), IMAGE[route], text("Between"), IMAGE[route], text("After")]
    right = ["Before", PICTURE, "Between", PICTURE, "After"]
    assert flattened(sent(route, body(route, [said("user", mixed)]))["messages"]) == right
    history = [said("user", "Look"), *calling(route, ("a", "f", {})), result(route, "a", mixed)]
    messages = sent(route, body(route, history))["messages"]
    assert_strictly_valid(messages)
    assert flattened(messages) == ["Look", "Before", "Attached to the result of a:", *right[1:]]


def test_cache_markers_stay_here(sent):
    marked = [block | {"cache_control": {"type": "ephemeral"}} for block in (text("See"), IMAGE[MESSAGES])]
    fields = body(MESSAGES, [said("user", marked)]) | {"system": marked[:1]}
    assert "cache_control" not in json.dumps(sent(MESSAGES, fields))


@pytest.mark.parametrize("route", ROUTES)
def test_minus_one_is_no_limit(sent, route):
    assert "max_tokens" not in sent(route, body(route, [said("user", "Hi")], limit=-1))


@pytest.mark.parametrize(
    ("name", "role", "last"),
    [
        ("codex-agent-message", "user", "Your task:\nName one vegetable."),
        ("codex-output-without-call-id", "user", "Ten minutes have passed. Check the oven."),
        ("image-in-old-tool-result", "user", "Forget the picture. Say hello."),
        ("system-mid-conversation", "system", "Answer in one word."),
    ],
)
def test_a_reported_request(sent, name, role, last):
    messages = sent(CASES[name]["path"].removeprefix("/v1"), CASES[name]["body"])["messages"]
    assert_strictly_valid(messages)
    assert messages[-1]["role"] == role
    assert flattened(messages)[-1].endswith(last)


def test_an_image_that_was_refused_can_be_left_behind_with_the_next_message(proxy, upstream):
    refusal = json_reply({"error": {"message": "This model takes no image."}}, 400)
    history = [said("user", [IMAGE[MESSAGES]])]
    upstream.answer(refusal)
    assert proxy.http.post(MESSAGES, json=body(MESSAGES, history)).status_code == 400
    upstream.answer(refusal, Reply(exact_stream("Hi")))
    assert proxy.http.post(MESSAGES, json=body(MESSAGES, [*history, said("user", "Forget it")])).status_code == 200
    assert flattened(upstream.last.json["messages"]) == ["[image omitted: the model cannot read it]\n\nForget it"]


def test_a_relayed_minus_one_becomes_null_once_it_is_refused(proxy, upstream):
    upstream.answer(json_reply({"error": {"message": "max_tokens must be at least 1"}}, 400), Reply(exact_stream("Hi")))
    fields = {"model": "m", "messages": [said("user", "Hi")], "max_tokens": -1}
    assert proxy.http.post("/chat/completions", json=fields).status_code == 200
    assert [request.json["max_tokens"] for request in upstream.requests[-2:]] == [-1, None]


@pytest.mark.parametrize(("entry", "kept"), [(None, []), ({"type": "item_reference"}, []), ("Earlier", ["Earlier"])])
def test_only_the_last_input_item_must_be_well_formed(sent, proxy, entry, kept):
    assert flattened(sent(RESPONSES, body(RESPONSES, [entry, said("user", "Hi")]))["messages"]) == [*kept, "Hi"]
    refused = proxy.http.post(RESPONSES, json=body(RESPONSES, [said("user", "Hi"), entry]))
    assert refused.status_code == 400 and refused.json()["error"]["param"].startswith("input[1]")
