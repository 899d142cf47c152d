"""Running the parser, and the recorded outputs of the `canitoolcall` package."""

import json
from importlib.resources import files

from tokenwire.core.request import Tool
from tokenwire.local.formats.families import FAMILIES
from tokenwire.local.formats.parser import Arguments, CallClosed, CallOpened, OutputParser, Span, open_thinking

# The first whose text is in a fixture's reference model or family names its row.
_ROWS = {
    "DeepSeek-V3-0324": "deepseek-v3", "DeepSeek-V3.1": "deepseek-v3.1", "DeepSeek-V3.2": "deepseek-v3.2",
    "DeepSeek-V4.1": "deepseek-v4.1", "DeepSeek-V4": "deepseek-v4", "Kimi-K3": "kimi-k3", "Kimi-K2": "kimi-k2",
    "Llama-4": "llama4", "Llama-3": "llama3", "Mistral-7B": "mistral-list", "qwen3-hermes": "hermes",
    "qwen3-xml": "qwen-xml", "mistral": "mistral", "glm": "glm", "gemma4": "gemma4", "gpt-oss": "gpt-oss",
}  # fmt: skip


def read(parser, pieces):
    """Text, reasoning, and the calls that finished."""
    found = {"text": "", "reasoning": "", "calls": []}
    for item in [item for piece in pieces for item in parser.feed(piece)] + parser.end():
        match item:
            case Span(kind, text):
                found[kind] += text
            case CallOpened(name):
                arguments = ""
            case Arguments(text):
                arguments += text
            case CallClosed(True):
                found["calls"].append({"name": name, "arguments": json.loads(arguments)})
    return found


def fixtures():
    for folder in sorted((files("canitoolcall") / "_data" / "fixtures").glob("*/family.json")):
        about = json.loads(folder.read_text())
        for path in sorted(folder.parent.glob("*.jsonl")):
            for line in path.read_text().split("\n"):
                if line:
                    yield json.loads(line), about


def parser_for(fixture, about):
    model = fixture["models"][0]
    family = FAMILIES[next(row for text, row in _ROWS.items() if text in f"{model} {fixture['family']}")]
    reference = next((each for each in about["reference_models"] if each["repo"] == model), {})
    prompt = fixture.get("generation_prompt") or reference.get("default_generation_prompt") or ""
    functions = [tool["function"] for tool in fixture["tools"]]
    tools = {each["name"]: Tool(each["name"], parameters=each.get("parameters") or {}) for each in functions}
    return OutputParser(family, tools, thinking_until=open_thinking(family, prompt))


def is_right(fixture, found):
    if "expected_error" in fixture:
        return not found["calls"]
    expected = fixture["expected"]
    wanted = {"text": expected["content"] or "", "reasoning": expected["reasoning_content"] or ""}
    return found == {**wanted, "calls": expected["tool_calls"]}
