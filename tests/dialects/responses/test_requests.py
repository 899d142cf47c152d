from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dialects.responses.scripted import PATCH, WEATHER, answer, part
from tests.support.api import refusal
from tokenwire.core.errors import ApiError
from tokenwire.core.request import FilePart, ImagePart, Message, TextPart, ToolCall
from tokenwire.dialects.base import Options
from tokenwire.dialects.responses.parse import Recalled, parse

USER = {"role": "user", "content": "Hi"}
CRM = {"type": "namespace", "name": "crm", "description": "Customers.", "tools": [WEATHER, PATCH]}


def test_an_agents_history_becomes_messages(api):
    items = [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
        USER,
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm"}], "content": None},
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"role": "assistant", "phase": "commentary", "content": [{"type": "output_text", "text": "On it"}]},
        {"type": "function_call", "call_id": "a", "name": "get_weather", "namespace": "crm", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "b", "name": "apply_patch", "input": 'é"'},
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_text", "text": "Sun"}]},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Done"},
    ]
    calls = [ToolCall("a", "crm__get_weather", "{}"), ToolCall("b", "apply_patch", '{"input": "é\\""}')]
    assert api.conversation(instructions="Help.", input=items).messages == [
        Message("system", "Help."),
        Message("system", "Be brief."),
        Message("user", "Hi"),
        Message("assistant", "On it", tool_calls=calls, reasoning="Hm"),
        Message("tool", "Sun", tool_call_id="a"),
        Message("tool", "Done", tool_call_id="b"),
    ]


def test_reasoning_comes_back_through_encrypted_content_alone(api):
    api.backend.script = answer(part("reasoning", "Hé"), part("text", "Yes"))
    thought, said = api.whole(store=False, include=["reasoning.encrypted_content"])["output"]
    for opaque, reasoning in [(thought["encrypted_content"], "Hé"), ("gAAAA", None), ("tokenwire1.é", None)]:
        items = [USER, {"type": "reasoning", "summary": [], "encrypted_content": opaque}, said, USER]
        assert api.conversation(input=items).messages[1] == Message("assistant", "Yes", reasoning=reasoning)


def test_images_and_files_become_parts(api):
    image = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}
    file = {"type": "input_file", "filename": "a.pdf", "file_data": "AA==", "file_id": None}
    (message,) = api.conversation(input=[{"role": "user", "content": [image, file]}]).messages
    assert message.parts == [
        ImagePart(image["image_url"], "auto", param="input[0].content[0]"),
        FilePart("AA==", "a.pdf", param="input[0].content[1]"),
    ]


def test_items_in_the_stores_first_format_are_read():
    picture = {"type": "input_image", "image_url": "https://example.com/a.png", "detail": "auto"}
    stored = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "See"}, picture]},
        {"type": "reasoning", "summary": [], "encrypted_content": "tokenwire1.SG0="},
        {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No"}]},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "ok"},
    ]
    recalled = Recalled([item | {"id": f"item_{index}"} for index, item in enumerate(stored)], {})
    body = {"model": "m", "input": "Hi", "previous_response_id": "resp_1"}
    assert parse(body, Options(), recalled).request.input.messages == [
        Message("user", [TextPart("See"), ImagePart(picture["image_url"], "auto")]),
        Message("assistant", "No", tool_calls=[ToolCall("a", "f", "{}")], reasoning="Hm"),
        Message("tool", "ok", tool_call_id="a"),
        Message("user", "Hi"),
    ]


def test_settings_reach_the_backend_and_are_repeated(api):
    text = {"format": {"type": "json_schema", "name": "a", "schema": {"type": "object"}, "strict": True}}
    repeated = {"temperature": 0.5, "max_output_tokens": 9, "parallel_tool_calls": False, "metadata": {"a": "b"}}
    response = api.whole(
        **repeated, text=text, top_p=None, reasoning={"effort": "low"}, include=["message.output_text.logprobs"]
    )
    request = api.backend.requests[-1]
    assert (request.stated, request.sampling.temperature, request.max_tokens) == ({"temperature"}, 0.5, 9)
    assert (request.top_logprobs, request.input.reasoning_effort, request.input.parallel_calls) == (0, "low", False)
    assert request.input.answer_format.schema == {"type": "object"}
    assert response == response | repeated
    assert response["text"]["format"] == text["format"]


def test_hosted_tools_are_dropped_and_logged(api, caplog):
    response = api.whole(tools=[{"type": "web_search_2025_08_26"}, WEATHER], text={"verbosity": "low"})
    assert response["tools"] == [{**WEATHER, "strict": False}]
    assert [tool.name for tool in api.backend.requests[-1].input.tools] == ["get_weather"]
    assert "'web_search_2025_08_26'" in caplog.text


def test_a_custom_tool_is_a_function_of_one_string_that_is_told_its_grammar(api):
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "x"'}
    choice = {"type": "custom", "name": "apply_patch"}
    conversation = api.conversation(tools=[PATCH | {"format": grammar}], tool_choice=choice)
    (tool,) = conversation.tools
    assert (conversation.tool_choice, conversation.named_tool) == ("required", "apply_patch")
    assert tool.parameters["required"] == ["input"]
    assert tool.description.endswith('start: "x"')


@pytest.mark.parametrize("namespace", ["crm", "mcp__crm__", "n" * 100])
def test_a_namespaced_call_comes_back_under_its_own_name(api, namespace):
    tools = [WEATHER, CRM | {"name": namespace}]
    plain, inner, _ = (tool.name for tool in api.conversation(tools=tools).tools)
    assert len(inner) <= 64
    names = plain, inner, "apply_patch"
    api.backend.script = answer(*(part("tool_call", "{}", name=name) for name in names), finish="tool_calls")
    output = api.streamed(tools=tools)[-1]["response"]["output"]
    assert [(item["type"], item["name"], item.get("namespace")) for item in output] == [
        ("function_call", "get_weather", None),
        ("function_call", "get_weather", namespace),
        ("custom_tool_call", "apply_patch", namespace),
    ]


def test_allowed_tools_narrow_the_offer_and_input_items_widen_it(api):
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "custom", "name": "apply_patch"}]}
    conversation = api.conversation(tools=[WEATHER, PATCH], tool_choice=allowed)
    assert ([tool.name for tool in conversation.tools], conversation.tool_choice) == (["apply_patch"], "required")
    more = {"type": "additional_tools", "role": "developer", "tools": [WEATHER, PATCH]}
    conversation = api.conversation(tools=[WEATHER], input=[more, more, USER])
    assert [tool.name for tool in conversation.tools] == ["get_weather", "apply_patch"]


BAD = [
    ({"model": None}, "model"),
    ({"input": None}, "input"),
    ({"input": []}, "input"),
    ({"input": [3]}, "input[0]"),
    ({"input": [{"role": "robot", "content": "a"}]}, "input[0].role"),
    ({"input": [{"role": "user"}]}, "input[0].content"),
    ({"input": [{"role": "user", "content": [{"type": "input_text"}]}]}, "input[0].content[0].text"),
    ({"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]}, "input[0].content[0]"),
    ({"input": [{"role": "user", "content": 7}]}, "input[0].content"),
    ({"input": [USER, {"type": "compaction_trigger"}]}, "input[1].type"),
    ({"background": True, "store": False}, "background"),
    ({"conversation": "conv_1"}, "conversation"),
    ({"prompt": {"id": "p"}}, "prompt"),
    ({"max_tokens": 5}, "max_tokens"),
    ({"n": 2}, "n"),
    ({"max_output_tokens": 0}, "max_output_tokens"),
    ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "text.format.schema"),
    ({"tools": [{"type": "function", "function": {"name": "a"}}]}, "tools[0].name"),
    ({"tools": [{"type": "functon", "name": "a"}]}, "tools[0].type"),
    ({"tools": [WEATHER, WEATHER]}, "tools[1].name"),
    ({"tools": [WEATHER], "tool_choice": {"type": "function", "name": "b"}}, "tool_choice"),
    ({"tools": [WEATHER, {"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice"),
    ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
    ({"previous_response_id": "resp_0"}, "previous_response_id"),
]


def test_bad_input_names_its_parameter_before_anything_is_generated(api):
    assert [refusal(api.post(stream=True, **fields))["param"] for fields, _ in BAD] == [param for _, param in BAD]
    assert api.backend.requests == []


_KEYS = "type role content id call_id name namespace arguments input output summary text tools image_url mode"
_WORDS = """message user assistant reasoning function_call function_call_output custom_tool_call custom function
namespace item_reference additional_tools allowed_tools input_text input_image input_file refusal a"""
_VALUES = st.recursive(
    st.none() | st.integers(0, 1) | st.sampled_from(_WORDS.split()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=3),
    max_leaves=4,
)
_SOUND = [
    USER,
    WEATHER,
    CRM,
    {"role": "assistant", "content": [{"type": "output_text", "text": "a"}]},
    {"type": "reasoning", "summary": [{"text": "a"}]},
    {"type": "function_call", "call_id": "a", "name": "a"},
    {"type": "function_call_output", "call_id": "a", "output": "a"},
    {"type": "allowed_tools", "tools": [WEATHER]},
]


@settings(max_examples=400)
@given(st.sampled_from(_SOUND), st.dictionaries(st.sampled_from(_KEYS.split()), _VALUES, max_size=2))
def test_a_damaged_item_or_tool_is_read_as_text_or_refused(sound, damage):
    value = sound | damage
    for fields in {"input": [_SOUND[5], value]}, {"tools": [value]}, {"tools": [WEATHER], "tool_choice": value}:
        with suppress(ApiError):
            conversation = parse({"model": "m", "input": "Hi", **fields}, Options()).request.input
            assert all(isinstance(message.text, str) for message in conversation.messages)
