"""llama.cpp's chat templates, and conversations to put through them."""

import json
from functools import cache

from tests.support.llama_source import template_source
from tokenwire.dialects.base import Options
from tokenwire.dialects.chat.parse import parse
from tokenwire.local.chat.capabilities import TemplateCapabilities
from tokenwire.local.chat.render import ChatRenderer
from tokenwire.local.chat.template import ChatTemplate
from tokenwire.markup.signs import recognise

_BY_FAMILY = {
    "hermes": """Qwen-Qwen2.5-7B-Instruct Qwen-Qwen3-0.6B Qwen-QwQ-32B NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use
        NousResearch-Hermes-3-Llama-3.1-8B-tool_use Bielik-11B-v3.0-Instruct MiMo-VL Reka-Edge ibm-granite-granite-4.0
        ibm-granite-granite-4.1""",
    "qwen-xml": "Qwen3-Coder Qwen3.5-4B LFM3 NVIDIA-Nemotron-3-Nano-30B-A3B-BF16 StepFun3.5-Flash",
    "llama3": "meta-llama-Llama-3.1-8B-Instruct meta-llama-Llama-3.2-3B-Instruct meta-llama-Llama-3.3-70B-Instruct",
    "mistral": """Mistral-Small-3.2-24B-Instruct-2506 mistralai-Ministral-3-14B-Reasoning-2512
        unsloth-mistral-Devstral-Small-2507""",
    "mistral-list": "mistralai-Mistral-Nemo-Instruct-2407",
    "gpt-oss": "openai-gpt-oss-120b llm-jp-llm-jp-4.1-8b-thinking",
    "gemma4": "google-gemma-4-31B-it",
    "glm": """GLM-4.6 GLM-4.7-Flash Spark2.5 inclusionai-ling-3.0-flash poolside-Laguna-S-2.1 poolside-Laguna-XS-2.1
        poolside-Laguna-XS.2""",
    "deepseek-v3": """deepseek-ai-DeepSeek-R1-Distill-Llama-8B deepseek-ai-DeepSeek-R1-Distill-Qwen-32B
        llama-cpp-deepseek-r1""",
    "deepseek-v3.1": "deepseek-ai-DeepSeek-V3.1",
    "deepseek-v3.2": "deepseek-ai-DeepSeek-V3.2",
    "deepseek-v4": "deepseek-ai-DeepSeek-V4 deepseek-ai-DeepSeek-V4-Flash-0731",
    "kimi-k2": "Kimi-K2-Instruct Kimi-K2-Thinking moonshotai-Kimi-K2",
    "kimi-k3": "Kimi-K3",
    "seed-oss": "ByteDance-Seed-OSS",
    "minimax-m1": "MiniMax-M1",
    "minimax-m2": "MiniMax-M2",
    "minimax-m3": "MiniMax-M3",
    "command-r": "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
    "cohere2-moe": "Cohere2MoE",
    "lfm2": "LFM2-8B-A1B LFM2.5-8B-A1B LFM2.5-Instruct LFM2.5-VL",
    "nemotron-v2": "NVIDIA-Nemotron-Nano-v2",
    "granite-3": "ibm-granite-granite-3.3-2B-Instruct",
    "built-in": """Apertus-8B-Instruct Apriel-1.6-15b-Thinker-fixed CohereForAI-c4ai-command-r-plus-tool_use
        GigaChat3-10B-A1.8B GigaChat3.1-10B-A1.8B HuggingFaceTB-SmolLM3-3B IFM-K2-Horizon Qwen3-ASR
        fireworks-ai-llama-3-firefunction-v2 google-gemma-2-2b-it llama-cpp-rwkv-world meetkai-functionary-medium-v3.1
        meetkai-functionary-medium-v3.2 microsoft-Phi-3.5-mini-instruct muse-glimmer muse-spark openbmb-MiniCPM5-1B
        tencent-Hy3 thinkingmachines-Inkling thinkingmachines-Inkling-2-Small unsloth-Apriel-1.5
        upstage-Solar-Open-100B""",
}
FAMILY = {name: family for family, names in _BY_FAMILY.items() for name in names.split()}
NATIVE = [name for name, family in FAMILY.items() if family != "built-in"]
NOT_FOR_CHAT = [
    "MiniMaxAI-MiniMax-Music3-tts",
    "Zyphra-ZONOS3-Mini-tts",
    "google-translategemma-4b-it",
    "hexgrad-Kokoro-82M-tts",
    "n4ze3m-tiny-voca-tts",
]


@cache
def renderer(name):
    template = ChatTemplate(template_source(name), bos_token="<s>", eos_token="</s>")
    return ChatRenderer(template, recognise(template.source, TemplateCapabilities.of(template).written_call), str)


def request(messages, **fields):
    return parse({"model": "m", "messages": messages, **fields}, Options()).request


def render(name, messages, **fields):
    return renderer(name).render(request(messages, **fields).input)


def prompt(name, messages, **fields):
    return render(name, messages, **fields)[0]


def tool(name, parameters=None, description=None):
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(call_id, arguments, name="weather"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*cities, content=None, **fields):
    """A call for each city, whose id is `call_CITY`."""
    return said("assistant", content, tool_calls=[call(f"call_{c}", json.dumps({"city": c})) for c in cities], **fields)


def result(city, content):
    return said("tool", content, tool_call_id=f"call_{city}")


def assert_once_in_order(text, words):
    words = words.split()
    assert {word: text.count(word) for word in words} == dict.fromkeys(words, 1), text
    assert sorted(words, key=text.find) == words, text


TOOLS = [tool("weather", {"type": "object", "properties": {"city": {"type": "string"}}}, "Purpose1")]
ASK = said("user", "Ask1")
