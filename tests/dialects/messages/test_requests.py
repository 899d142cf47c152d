import copy
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dialects.messages.scripted import ASK
from tests.support.strategies import json_values
from tokenwire.core.errors import ApiError
from tokenwire.core.request import FilePart, ImagePart, Message, TextPart, ToolCall
from tokenwire.dialects.base import Options
from tokenwire.dialects.messages.parse import parse
from tokenwire.server.http.body import make_strict

LOOK = {"name": "look", "input_schema": {"type": "object"}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
FORMAT = {"type": "json_schema", "schema": {"type": "object"}}


def text(words):
    return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}


def cached(words):
    return TextPart(words, {"cache_control": {"type": "ephemeral"}})


def said(role, *blocks, **fields):
    return {"role": role, "content": list(blocks), **fields}


def request(**fields):
    return parse(ASK | fields, Options()).request


AGENT = {
    "system": [text("x-anthropic-billing-header: cc_version=2; cch=1a2b3;"), text("Be brief."), text("Be kind.")],
    "messages": [
        said("user", text("Look.")),
        said("system", text("It is late.")),
        said(
            "assistant",
            {"type": "redacted_thinking", "data": "AA=="},
            {"type": "thinking", "thinking": "Hm.", "signature": "AA=="},
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
            {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
            text("Looking."),
            {"type": "tool_use", "id": "a", "name": "look", "input": {"at": "é"}},
            {"type": "tool_use", "id": "b", "name": "look", "input": {}},
        ),
        said("user", {"type": "tool_result", "tool_use_id": "a", "content": "Dark", "is_error": True}, text("Go on.")),
        said("user", {"type": "tool_result", "tool_use_id": "b", "content": [text("A cat"), IMAGE]}),
    ],
    "tools": [LOOK, SEARCH],
    "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
    "thinking": {"type": "adaptive"},
    "output_config": {"effort": "high", "format": FORMAT},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "metadata": {"user_id": "u"},
}


def test_an_agents_request():
    conversation = request(**AGENT).input
    calls = [ToolCall("a", "look", '{"at": "é"}'), ToolCall("b", "look", "{}")]
    assert conversation.messages == [
        Message("system", [cached("Be brief.\n\nBe kind.")]),
        Message("user", [cached("Look.")]),
        Message("system", [cached("It is late.")]),
        Message("assistant", [cached("Looking.")], tool_calls=calls, reasoning="Hm."),
        Message("tool", "Error: Dark", tool_call_id="a"),
        Message("tool", [cached("A cat"), ImagePart("data:image/png;base64,AA==")], tool_call_id="b"),
        Message("user", [cached("Go on.")]),
    ]
    assert [tool.name for tool in conversation.tools] == ["look"]
    assert (conversation.reasoning_effort, conversation.parallel_calls) == ("high", False)
    assert conversation.answer_format.schema == FORMAT["schema"]


def test_a_dropped_tool_is_logged_once(caplog):
    for _ in range(2):
        request(tools=[{"type": "logged_20250101", "name": "logged"}])
    assert caplog.text.count("logged_20250101") == 1


def test_only_the_billing_line_leaves_a_system_string():
    assert request(system="x-anthropic-billing-header: cch=1;\nBe brief.").input.messages[0].content == "Be brief."


def test_only_the_sampling_that_was_sent_is_stated():
    found = request(temperature=0, top_k=5, top_p=None, seed=3)
    assert (found.stated, found.sampling.temperature, found.sampling.top_k) == ({"temperature", "top_k", "seed"}, 0, 5)


@pytest.mark.parametrize(
    ("fields", "effort"),
    [
        ({}, None),
        ({"thinking": {"type": "adaptive"}}, None),
        ({"thinking": {"type": "between_tools"}}, "none"),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "max"}}, "none"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "low"),
        ({"thinking": {"type": "enabled", "budget_tokens": 10000}}, "medium"),
        ({"thinking": {"type": "enabled", "budget_tokens": 31999}}, "high"),
        ({"messages": [*ASK["messages"], {"role": "system", "output_config": {"effort": "low"}}]}, "low"),
    ],
)
def test_thinking_becomes_an_effort(fields, effort):
    assert request(**fields).input.reasoning_effort == effort


def test_documents():
    plain = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Milk."}}
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AA=="}}
    (message,) = request(messages=[said("user", plain, pdf)]).input.messages
    file = FilePart("data:application/pdf;base64,AA==", "document.pdf", param="messages[0].content[1]")
    assert message.parts == [TextPart("Notes\n\nMilk."), file]


def test_a_system_turn_can_expire():
    hint = said("system", text("Hint"), clear_at="next_user_message")
    messages = [said("user", text("a")), hint, said("assistant", text("b")), said("user", text("c")), hint]
    assert [message.text for message in request(messages=messages).input.messages] == ["a", "b", "c", "Hint"]


def test_a_system_turn_can_change_the_tools():
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": LOOK | {"name": "peek"}}}
    removed = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "look"}}
    found = request(tools=[LOOK], messages=[*ASK["messages"], said("system", added, removed)])
    assert [tool.name for tool in found.input.tools] == ["peek"]


def test_an_empty_prefill_is_none():
    conversation = request(messages=[*ASK["messages"], said("assistant")]).input
    assert (conversation.messages, conversation.continue_last) == ([Message("user", "Hi")], None)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [said("user", {"type": "text"})]}, "messages[0].content[0].text"),
        ({"messages": [said("user", {"type": "audio"})]}, "messages[0].content[0]"),
        ({"messages": [said("assistant", text("{"))], "output_format": FORMAT}, "messages"),
        ({"system": [{"type": "text"}]}, "system[0].text"),
        ({"tools": [{"name": "look"}]}, "tools[0]"),
        ({"tools": [LOOK, SEARCH], "tool_choice": {"type": "tool", "name": "web_search"}}, "tools[1]"),
        ({"tools": [SEARCH], "tool_choice": {"type": "any"}}, "tool_choice"),
        ({"tools": [LOOK], "tool_choice": {"type": "tool"}}, "tool_choice.name"),
        ({"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "thread"),
        ({"compaction": {}}, "compaction"),
    ],
)
def test_bad_input_is_named(fields, param):
    with pytest.raises(ApiError) as caught:
        request(**fields)
    assert (caught.value.status, caught.value.param) == (400, param)
    assert param in caught.value.message or "tool_choice" in caught.value.message


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=400)
@given(st.data(), json_values)
def test_any_value_anywhere_is_read_or_refused(data, value):
    body = copy.deepcopy(AGENT)
    found = list(places(body))
    holder, key = found[data.draw(st.integers(0, len(found) - 1))]
    holder[key] = value
    with suppress(ApiError):
        make_strict(body)
        assert parse(ASK | body, Options()).request.input.messages
