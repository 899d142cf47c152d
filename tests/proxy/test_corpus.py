"""Every case and recording, through the proxy and the official SDK."""

import csv
import json
import re
from pathlib import Path

import openai
import pytest

from tests.support.api import CHAT, USAGE, ask
from tests.support.exact import events, exact_chunks, texts
from tests.support.shared import HAS_SPEC, SHARED, needs_shared, validate
from tests.support.upstream import canned

CASES = sorted((Path(__file__).parents[1] / "wire" / "cases").glob("*.sse"))
RECORDINGS = SHARED / "recordings"
each_case = pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)


def recordings(endpoint):
    rows = csv.DictReader((RECORDINGS / "index.tsv").read_text().splitlines(), delimiter="\t") if HAS_SPEC else []
    return [row["file"] for row in rows if row["endpoint"] == endpoint]


def with_the_helper(client, **fields):
    with client.chat.completions.stream(**ask(**USAGE, **fields)) as stream:
        return stream.until_done().current_completion_snapshot.to_dict(warnings=False)


def assert_right(answer, expected):
    for choice, right in zip(answer["choices"], expected["choices"], strict=True):
        message = choice["message"]
        assert message["role"] == "assistant"
        assert (message.get("content") or None) == (right["content"] or None)
        assert (message.get("reasoning_content") or message.get("reasoning")) == right["reasoning"]
        assert choice["finish_reason"] == right["finish_reason"]
        for call, right_call in zip(message.get("tool_calls") or [], right["tool_calls"], strict=True):
            assert call["id"]
            assert call["id"] == (right_call["id"] or call["id"])
            assert (call["type"], call["function"]["name"]) == ("function", right_call["name"])
            assert json.loads(call["function"]["arguments"]) == right_call["arguments"]
    usage = answer.get("usage")
    assert (usage and {key: usage[key] for key in expected["usage"]}) == expected["usage"]


def test_the_cases_are_there():
    assert len(CASES) >= 40


@each_case
def test_a_case_streamed(proxy, upstream, case):
    expected = json.loads(case.with_suffix(".json").read_bytes())
    upstream.answer(canned(case.read_bytes(), cut=61))
    body = proxy.http.post(CHAT, json=ask(stream=True, **USAGE)).content
    if expected.get("error"):
        (*chunks, last), done = events(body)
        assert not done
        validate(last, "ErrorResponse")
        assert "".join(texts(chunks)) == expected["partial_content"]
        assert not any(choice["finish_reason"] for chunk in chunks for choice in chunk["choices"])
        with pytest.raises(openai.APIError):
            with_the_helper(proxy.client)
    else:
        exact_chunks(re.sub(rb"(?m)^:.*\n", b"", body))  # The upstream's comments pass through.
        assert_right(with_the_helper(proxy.client), expected)


@each_case
def test_a_case_that_was_not_asked_to_stream(proxy, upstream, case):
    expected = json.loads(case.with_suffix(".json").read_bytes())
    upstream.answer(canned(case.read_bytes()))
    response = proxy.http.post(CHAT, json=ask())
    assert response.status_code == (502 if expected.get("error") else 200)
    validate(response.json(), "ErrorResponse" if expected.get("error") else "CreateChatCompletionResponse")
    if response.is_success:
        assert_right(response.json(), expected)


def recorded_choices(body):
    lines = [line.removeprefix(b"data:") for line in body.splitlines() if line.startswith((b"data: {", b"data:{"))]
    return [choice for line in lines for choice in json.loads(line).get("choices") or []]


def recorded_text(choices, index):
    pieces = [choice.get("delta", {}).get("content") for choice in choices if choice.get("index", 0) == index]
    parts = [part for piece in pieces if piece for part in ([{"text": piece}] if isinstance(piece, str) else piece)]
    return "".join(part.get("text", "") for part in parts)


@needs_shared
@pytest.mark.parametrize("name", recordings("/v1/chat/completions"))
def test_a_chat_recording(proxy, upstream, name):
    body = (RECORDINGS / name).read_bytes()
    upstream.answer(canned(body, cut=1500))
    n = 1 + max((choice.get("index", 0) for choice in recorded_choices(body)), default=0)
    if "/error" in name or not recorded_choices(body):
        with pytest.raises(openai.APIError) as failure:
            with_the_helper(proxy.client)
        assert failure.value.body["message"]
        return
    answer = with_the_helper(proxy.client, n=n)
    sent = recorded_choices(body)
    assert len(answer["choices"]) == n
    for index, choice in enumerate(answer["choices"]):
        assert choice["message"]["role"] == "assistant"
        assert choice["finish_reason"] in ("stop", "length", "tool_calls")
        assert (choice["message"].get("content") or "") == recorded_text(sent, index)
    calls = [call for choice in answer["choices"] for call in choice["message"].get("tool_calls") or []]
    entries = [entry for choice in sent for entry in choice.get("delta", {}).get("tool_calls") or []]
    assert {call["function"]["name"] for call in calls} == {e["function"].get("name") for e in entries} - {None, ""}
    for call in calls:
        assert call["id"]
        assert call["type"] == "function"
    arguments = "".join(entry["function"].get("arguments") or "" for entry in entries)
    assert "".join(call["function"]["arguments"] for call in calls).replace("{}", "") == arguments.replace("{}", "")


@needs_shared
@pytest.mark.filterwarnings("ignore:deprecated")
@pytest.mark.parametrize("name", recordings("/v1/completions"))
def test_a_legacy_recording(proxy, upstream, name):
    body = (RECORDINGS / name).read_bytes()
    upstream.answer(canned(body, cut=200))
    sent = recorded_choices(body)
    n = 1 + max(choice["index"] for choice in sent)
    chunks = proxy.client.completions.create(model="m", prompt="Hi", n=n, stream=True, **USAGE)
    choices = [choice for chunk in chunks for choice in chunk.choices]
    for index in range(n):
        own = [choice for choice in choices if choice.index == index]
        assert "".join(choice.text for choice in own) == "".join(c["text"] for c in sent if c["index"] == index)
        assert [bool(choice.finish_reason) for choice in own] == [False] * (len(own) - 1) + [True]
