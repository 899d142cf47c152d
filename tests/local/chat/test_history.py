"""Conversations with tools, through every real template."""

import json
import re

import pytest

from tests.local.chat.real_templates import (
    ASK,
    FAMILY,
    NATIVE,
    NOT_FOR_CHAT,
    TOOLS,
    assert_once_in_order,
    call,
    calling,
    prompt,
    render,
    renderer,
    request,
    result,
    said,
    tool,
)
from tests.markup.reading import read
from tests.support.llama_source import llama_models, template_source
from tokenwire.core.errors import ApiError
from tokenwire.local.chat.render import ChatRenderer
from tokenwire.local.chat.template import ChatTemplate
from tokenwire.markup.families import FAMILIES
from tokenwire.markup.parser import OutputParser

every_template = pytest.mark.parametrize("name", FAMILY)
native_templates = pytest.mark.parametrize("name", NATIVE)

LOOP = [
    said("system", "Rule1"),
    ASK,
    calling("City1", "City2", content="Aside1", reasoning_content="Thought1"),
    result("City1", "Result1"),
    result("City2", "Result2"),
    calling("City3"),
    result("City3", "Result3"),
    said("assistant", "Answer1"),
    said("user", "Ask2"),
    calling("City4", content="Aside2"),
    result("City4", "Result4"),
]


def test_every_template_is_listed():
    assert {path.stem for path in llama_models().glob("*.jinja")} == {*FAMILY, *NOT_FOR_CHAT}


@every_template
def test_the_family_is_recognised(name):
    assert renderer(name).family.name == FAMILY[name]


@pytest.mark.parametrize("name", NOT_FOR_CHAT)
def test_a_template_for_speech_or_translation_gives_a_clear_error(name):
    with pytest.raises(ApiError, match="template rejects"):
        prompt(name, LOOP, tools=TOOLS)


@every_template
@pytest.mark.parametrize("fields", [{"tools": TOOLS}, {"tools": TOOLS, "tool_choice": "none"}], ids=["auto", "none"])
def test_an_agent_loop_is_in_the_prompt_once_and_in_order(name, fields):
    text = prompt(name, LOOP, **fields)
    assert_once_in_order(text, "Ask1 Aside1 City1 City2 Result2 City3 Result3 Answer1 Ask2 Aside2 City4 Result4")
    assert_once_in_order(text, "City1 Result1 Result2")
    assert (text.count("Rule1"), text.count("Purpose1")) == (1, "tool_choice" not in fields)
    assert not re.search(r"None|\\\"city|'City1'|[\ud800-\udfff]", text[text.find("Ask1") :])


@native_templates
def test_the_parser_reads_back_the_calls_that_a_template_writes(name):
    given = {
        "text": 'a "b" \\ <é🙂>\n  c',
        "digits": "12",
        "count": 3,
        "on": True,
        "list": ["x", 1.5],
        "map": {"k": "v"},
    }
    if name == "LFM2.5-VL":
        given["text"] = "a <é🙂> c"  # It escapes nothing.
    kinds = dict(zip(given, ["string", "string", "integer", "boolean", "array", "object"], strict=True))
    tools = [tool("put", {"type": "object", "properties": {key: {"type": kind} for key, kind in kinds.items()}})]
    family = renderer(name).family
    wanted = [given, {}, {"count": 4}] if family.again else [given]
    calls = [call(str(number), json.dumps(arguments), "put") for number, arguments in enumerate(wanted)]
    results = [said("tool", "Result9", tool_call_id=each["id"]) for each in calls]
    # In a later round, since some templates get only the first right.
    text, turn = render(name, [*LOOP[:9], said("assistant", None, tool_calls=calls), *results], tools=tools)
    written = text[text.find("Ask2") : text.find("Result9")]
    leads = [lead.partition("№")[0] for lead in family.leads]
    start = min(written.find(lead) for lead in leads if lead in written)
    assert read(OutputParser(family, turn.tools), [written[start:]])["calls"] == [
        {"name": "put", "arguments": arguments} for arguments in wanted
    ]


@every_template
def test_the_forms_that_clients_send_give_one_prompt(name):
    def sent(arguments, **fields):
        message = {"role": "assistant", "tool_calls": [call("call_1", arguments)], **fields}
        return prompt(name, [ASK, message, result("1", "Result1")], tools=TOOLS)

    text = '{"city":"Z\\u00fcrich"}'
    forms = [
        sent(text),
        sent({"city": "Zürich"}, content=None),
        sent(json.dumps(text), content=""),
        sent(text, content=[]),
    ]
    assert len(set(forms)) == 1
    assert len(re.findall(r"Z(ü|\\u00fc)rich", forms[0])) == 1


@native_templates
@pytest.mark.parametrize(
    "arguments",
    ['{"city": "City1', '["City1"]', '{"a": "City1\\udfff"}', '{"a":' * 400 + '"City1"' + "}" * 400],
    ids=["cut short", "no object", "lone surrogate", "deep"],
)
def test_broken_arguments_are_kept(name, arguments):
    text = prompt(name, [ASK, said("assistant", None, tool_calls=[call("call_1", arguments)]), result("1", "Result1")])
    assert_once_in_order(text.encode().decode(), "City1 Result1")


SAME_ID = [call("call_0", '{"city": "City1"}'), call("call_0", '{"city": "City2"}')]
ODD_HISTORIES = {
    "results out of order": (
        [ASK, calling("City1", "City2"), result("City2", "Result2"), result("City1", "Result1")],
        "City1 Result1 Result2",
    ),
    "one id for every call": (
        [ASK, said("assistant", None, tool_calls=SAME_ID), result("0", "Result1"), result("0", "Result2"),
         said("assistant", None, tool_calls=[call("call_0", '{"city": "City3"}')]), result("0", "Result3")],
        "City1 Result1 Result2 City3 Result3",
    ),
    "a message for each call": (
        [ASK, calling("City1"), calling("City2"), result("City1", "Result1"), result("City2", "Result2")],
        "City1 Result1 City2 Result2",
    ),
    "the call was trimmed away": ([ASK, result("City1", "Result1")], "Ask1 Result1"),
    "a call without a result": ([ASK, calling("City1"), said("user", "Ask2")], "Ask1 City1 Ask2"),
    "the user interrupts": (
        [ASK, calling("City1"), result("City1", "Result1"), said("user", "Ask2")],
        "City1 Result1 Ask2",
    ),
    "the older functions": (
        [ASK, said("assistant", None, function_call={"name": "weather", "arguments": '{"city": "City1"}'}),
         said("function", "Result1", name="weather")],
        "City1 Result1",
    ),
    "the assistant greets": ([said("assistant", "Answer1"), ASK], "Answer1 Ask1"),
    "roles repeat": (
        [ASK, said("user", "Ask2"), said("assistant", "Answer1"), said("assistant", "Answer2"), said("user", "Ask3")],
        "Ask1 Ask2 Answer1 Answer2 Ask3",
    ),
    "the same question twice": ([ASK, said("assistant", "Answer1"), ASK], "Answer1"),
    "two system messages": ([said("system", "Rule1"), said("developer", "Rule2"), ASK], "Rule1 Rule2 Ask1"),
    "a late system message": (
        [ASK, said("assistant", "Answer1"), said("system", "Rule2"), said("user", "Ask2")],
        "Ask1 Answer1 Rule2 Ask2",
    ),
    "a system message before a result": (
        [ASK, calling("City1"), said("system", "Rule2"), result("City1", "Result1")],
        "City1 Result1 Rule2",
    ),
    "only a system message": ([said("system", "Rule1")], "Rule1"),
}  # fmt: skip


@every_template
def test_odd_histories_lose_nothing(name):
    for messages, words in ODD_HISTORIES.values():
        text = prompt(name, messages, tools=TOOLS)
        assert_once_in_order(text, words)
        assert text.count("Purpose1") == 1


@pytest.mark.parametrize("name", ["Mistral-Small-3.2-24B-Instruct-2506", "mistralai-Mistral-Nemo-Instruct-2407"])
def test_mistral_gets_ids_of_nine_characters(name):
    ids = re.findall(r'(?:\[CALL_ID\]|\[TOOL_RESULTS\]|id": ")(\w+)', prompt(name, LOOP, tools=TOOLS))
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", each) for each in ids)
    assert [ids.count(each) for each in set(ids)] == [2] * 4


@pytest.mark.parametrize("name", [name for name in NATIVE if FAMILY[name] == "kimi-k2"])
def test_kimi_results_name_their_calls(name):
    text = prompt(name, LOOP, tools=TOOLS)
    calls = re.findall(r"<\|tool_call_begin\|>(functions.weather:\d)", text)
    assert len(calls) == 4
    assert re.findall(r"## Return of (functions.weather:\d)", text) == calls


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("google-gemma-4-31B-it", "<|turn>model\nAside2<|tool_call>call:weather{"),
        (
            "openai-gpt-oss-120b",
            "assistant<|channel|>commentary<|message|>Aside2<|end|><|start|>assistant to=functions.",
        ),
        ("mistralai-Mistral-Nemo-Instruct-2407", '[/INST]Aside2[TOOL_CALLS][{"name": "weather"'),
        (
            "meta-llama-Llama-3.1-8B-Instruct",
            'Aside2<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n{"name"',
        ),
    ],
)
def test_text_before_a_call_stands_where_the_model_wrote_it(name, written):
    assert written in prompt(name, LOOP, tools=TOOLS)


def test_text_and_calls_in_two_messages_are_one_turn():
    apart = [ASK, said("assistant", "Aside1"), calling("City1"), result("City1", "Result1")]
    together = [ASK, calling("City1", content="Aside1"), result("City1", "Result1")]
    assert prompt("google-gemma-4-31B-it", apart, tools=TOOLS) == prompt("google-gemma-4-31B-it", together, tools=TOOLS)


def test_a_greeting_stays_the_assistants():
    text = prompt("meta-llama-Llama-3.1-8B-Instruct", [said("assistant", "Answer1"), ASK], tools=TOOLS)
    assert "assistant<|end_header_id|>\n\nAnswer1" in text


def test_the_built_in_format_adds_no_turn():
    text = prompt("microsoft-Phi-3.5-mini-instruct", [ASK], tools=TOOLS)
    assert re.findall(r"<\|(system|user|assistant)\|>", text) == ["system", "user", "assistant"]


def test_an_overridden_format_is_the_only_one_in_the_prompt():
    template = ChatTemplate(template_source("Qwen-Qwen2.5-7B-Instruct"), bos_token="", eos_token="")
    text, _ = ChatRenderer(template, FAMILIES["mistral"], str).render(request(LOOP, tools=TOOLS).input)
    assert '[TOOL_CALLS]weather[ARGS]{"city": "City4"}' in text
    assert "<tool_call>" not in text


SCHEMAS = {
    "no parameters": (None, ""),
    "no type": ({"properties": {"Key1": {}, "Key2": True, "Key3": {"type": "array"}}}, "Key1 Key2 Key3"),
    "unions": (
        {"properties": {"Key1": {"anyOf": [{"enum": ["Choice1"]}, {"type": "null"}]},
                        "Key2": {"type": ["string", "null"]}}},
        "Key1 Choice1 Key2",
    ),
    "references": (
        {"properties": {"Key1": {"$ref": "#/$defs/Node"}},
         "$defs": {"Node": {"type": "object", "properties": {"Key2": {"$ref": "#/$defs/Node"}}}}},
        "Key1 Key2",
    ),
    "a numeric enum": ({"properties": {"Key1": {"type": "integer", "enum": [771, 772], "default": 771}}}, "772"),
    "a name that is a keyword": ({"properties": {"type": {"type": "string", "description": "Note1"}}}, "Note1"),
    "objects in a list": (
        {"properties": {"Key1": {"type": "array", "items": {"type": "object", "properties": {
            f"Inner{number}": {"type": "string"} for number in range(6)}}}}},
        "Key1 Inner5",
    ),
    "null properties": ({"properties": None, "required": None}, ""),
}  # fmt: skip


@native_templates
@pytest.mark.parametrize("case", SCHEMAS)
def test_awkward_schemas_reach_the_model(name, case):
    schema, words = SCHEMAS[case]
    text = prompt(name, [ASK], tools=[tool("Tool1", schema), *TOOLS])
    assert [word for word in ["Tool1", "Purpose1", "city", *words.split()] if word not in text] == []


@pytest.mark.parametrize("name", [name for name in NATIVE if FAMILY[name] != "seed-oss"])  # Which drops an enum.
def test_a_plain_schema_is_left_to_the_template(name):
    schema = {"type": "object", "properties": {"unit": {"type": "string", "enum": ["°C", "F"]}}, "required": ["unit"]}
    assert "Parameters, as JSON Schema" not in prompt(name, [ASK], tools=[tool("weather", schema, "Purpose1")])


# At a new question, these move the tools to it or drop the thinking tags of earlier answers.
REWRITE_EARLIER_TURNS = {
    "Mistral-Small-3.2-24B-Instruct-2506",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "Qwen3.5-4B",
    "StepFun3.5-Flash",
}


@every_template
def test_each_prompt_extends_the_last(name):
    messages = [{key: value for key, value in each.items() if key != "reasoning_content"} for each in LOOP]
    marks = [(2, "Ask1"), (5, "Result2"), (7, "Result3"), (9, "Ask2"), (11, "Result4")]
    prompts = [prompt(name, messages[:length], tools=TOOLS) for length, _ in marks]
    for (_, last), earlier, later in zip(marks, prompts, prompts[1:], strict=False):
        if not (last == "Result3" and name in REWRITE_EARLIER_TURNS):
            assert later.startswith(earlier[: earlier.index(last)] + last)
