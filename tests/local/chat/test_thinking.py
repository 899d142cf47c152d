"""Reasoning, template variables and continued messages, through real templates."""

import pytest

from tests.local.chat.real_templates import (
    ASK,
    FAMILY,
    TOOLS,
    assert_once_in_order,
    calling,
    prompt,
    render,
    renderer,
    result,
    said,
)
from tests.markup.reading import read
from tokenwire.core.errors import ApiError

QWEN3, GPT_OSS, MINISTRAL = "Qwen-Qwen3-0.6B", "openai-gpt-oss-120b", "mistralai-Ministral-3-14B-Reasoning-2512"
OPEN_THE_TAG = [
    "Qwen3.5-4B", "Qwen-QwQ-32B", "StepFun3.5-Flash", "GLM-4.7-Flash", "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
    "deepseek-ai-DeepSeek-V3.1", "deepseek-ai-DeepSeek-V3.2", "deepseek-ai-DeepSeek-V4", "Kimi-K3",
    "MiniMax-M2", "Cohere2MoE", "NVIDIA-Nemotron-Nano-v2",
]  # fmt: skip


def reasoning_and_text(turn, output):
    found = read(turn.parser(), output)
    return found["reasoning"], found["text"]


@pytest.mark.parametrize(
    "name",
    [
        QWEN3,
        GPT_OSS,
        MINISTRAL,
        "Qwen3.5-4B",
        "GLM-4.6",
        "google-gemma-4-31B-it",
        "deepseek-ai-DeepSeek-V3.2",
        "Kimi-K2-Thinking",
        "Kimi-K3",
    ],
)
@pytest.mark.parametrize(
    "fields",
    [
        {"content": "Aside1", "reasoning_content": "Thought1"},
        {"content": "Aside1", "reasoning": "Thought1"},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Thought1"}]}, "Aside1"]},
    ],
    ids=["reasoning_content", "reasoning", "parts"],
)
def test_reasoning_sent_back_precedes_its_call(name, fields):
    messages = [ASK, calling("City1", **fields), result("City1", "Result1")]
    assert_once_in_order(prompt(name, messages, tools=TOOLS, reasoning_effort="high"), "Thought1 Aside1 City1 Result1")


@pytest.mark.parametrize("name", OPEN_THE_TAG)
def test_output_is_reasoning_when_the_prompt_opened_the_tag(name):
    _, turn = render(name, [ASK], reasoning_effort="high")
    output = f"Hmm{turn.family.thinking[0][1]}{turn.family.answer[0]}Yes"
    assert reasoning_and_text(turn, output) == ("Hmm", "Yes")


@pytest.mark.parametrize(
    "name", [*OPEN_THE_TAG, QWEN3, "GLM-4.6", "google-gemma-4-31B-it", "ByteDance-Seed-OSS", "MiniMax-M3"]
)
@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"thinking": False}},
        {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "high"},
    ],
    ids=["effort", "thinking", "enable_thinking"],
)
def test_thinking_can_be_switched_off(name, fields):
    text, turn = render(name, [ASK], **fields)
    assert text.rstrip().endswith(tuple(filter(None, (turn.family.answer[0], turn.family.thinking[0][1]))))
    assert reasoning_and_text(turn, "Yes") == ("", "Yes")


@pytest.mark.parametrize("name", FAMILY)
def test_every_effort_is_accepted(name):
    for effort in ("none", "minimal", "low", "medium", "high", "xhigh", "max"):
        assert "Ask1" in prompt(name, [ASK], reasoning_effort=effort)


@pytest.mark.parametrize(("effort", "level"), [(None, "medium"), ("minimal", "low"), ("high", "high"), ("max", "high")])
def test_the_effort_reaches_the_template(effort, level):
    assert f"Reasoning: {level}\n" in prompt(GPT_OSS, [ASK], reasoning_effort=effort)


def test_the_effort_reaches_kimi_under_its_own_name():
    assert "thinking_effort=low" in prompt("Kimi-K3", [ASK], reasoning_effort="low")


def test_template_variables():
    assert "Identity1" in prompt(GPT_OSS, [ASK], chat_template_kwargs={"model_identity": "Identity1", "self": 1})
    with pytest.raises(ApiError, match="cannot set 'messages'"):
        prompt(GPT_OSS, [ASK], chat_template_kwargs={"messages": []})


@pytest.mark.parametrize("name", FAMILY)
def test_a_last_assistant_message_is_continued(name):
    messages = [said("system", "Rule1"), ASK, calling("City1"), result("City1", "Result1"), said("assistant", "It is ")]
    text, turn = render(name, messages, tools=TOOLS)
    assert text.endswith("It is ")
    assert_once_in_order(text, "Rule1 Ask1 City1 Result1")
    assert read(turn.parser(), " warm")["text"] == " warm"


def test_continuing_can_be_declined():
    text = prompt("Qwen-Qwen2.5-7B-Instruct", [ASK, said("assistant", "It is")], continue_final_message=False)
    assert text.endswith("It is<|im_end|>\n<|im_start|>assistant\n")


def test_a_message_with_calls_cannot_be_continued():
    with pytest.raises(ApiError, match="can be continued"):
        prompt(QWEN3, [ASK, calling("City1")], continue_final_message=True)


@pytest.mark.parametrize("name", [*OPEN_THE_TAG, QWEN3, GPT_OSS, MINISTRAL, "GLM-4.6", "google-gemma-4-31B-it"])
@pytest.mark.parametrize("field", ["content", "reasoning_content"])
def test_a_message_is_continued_inside_its_thinking(name, field):
    opening, close = (family := renderer(name).family).thinking[0]
    last = {"role": "assistant", field: opening * (field == "content") + "Let me"}
    text, turn = render(name, [ASK, last])
    before, _, thought = text.partition("Ask1")[2].partition(opening)
    assert thought.strip() == "Let me"
    assert close not in before.removeprefix("<|end|>")  # Which also ends gpt-oss's question.
    assert reasoning_and_text(turn, f" see{close}{family.next_message}{family.answer[0]}Yes") == (" see", "Yes")
