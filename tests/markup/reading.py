"""Running the parser, and the recorded outputs of the `canitoolcall` package. Run it for the figures.

A fixture is right when its text and reasoning match to the character, and its finished calls match as JSON values.
One that expects an error is right when no call finishes. canitoolcall's own scoring also fails any unfinished call.
"""

import json
from collections import Counter
from importlib.resources import files

from tokenwire.core.request import Tool
from tokenwire.markup.calls import Arguments, CallClosed, CallOpened
from tokenwire.markup.families import FAMILIES
from tokenwire.markup.parser import OutputParser, Span, open_thinking

# The first whose text is in a fixture's reference model or family names its row.
_ROWS = {
    "DeepSeek-V3-0324": "deepseek-v3", "DeepSeek-V3.1": "deepseek-v3.1", "DeepSeek-V3.2": "deepseek-v3.2",
    "DeepSeek-V4.1": "deepseek-v4.1", "DeepSeek-V4": "deepseek-v4", "Kimi-K3": "kimi-k3", "Kimi-K2": "kimi-k2",
    "Llama-4": "llama4", "Llama-3": "llama3", "Mistral-7B": "mistral-list", "qwen3-hermes": "hermes",
    "qwen3-xml": "qwen-xml", "mistral": "mistral", "glm": "glm", "gemma4": "gemma4", "gpt-oss": "gpt-oss",
}  # fmt: skip


def read(parser, pieces):
    """Text, reasoning, the calls that finished, and what was sent of those that did not."""
    found = {"text": "", "reasoning": "", "calls": [], "unfinished": []}
    name, output = None, "".join(pieces)
    for item in [item for piece in pieces for item in parser.feed(piece)] + parser.end():
        assert (name is not None) == isinstance(item, Arguments | CallClosed), "Parts overlap."
        match item:
            case Span(kind, text, end):
                assert output[end - len(text) : end] == text
                found[kind] += text
            case CallOpened(name):
                arguments = ""
            case Arguments(text):
                arguments += text
            case CallClosed(True):
                found["calls"].append({"name": name, "arguments": json.loads(arguments.encode())})
                name = None
            case CallClosed(False):
                found["unfinished"].append((name, arguments))
                name = None
    assert name is None, "A call was left open."
    return found


def cut(text, random):
    pieces, start = [], 0
    while start < len(text):
        pieces.append(text[start : start + random.choice((1, 1, 2, 3, 5, 8, 30))])
        start += len(pieces[-1])
    return pieces


def canonical(value):
    """For comparing JSON values: `1` is `1.0`, but is not `true` as it is in Python."""
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)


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
    prompt = fixture.get("generation_prompt", reference.get("default_generation_prompt")) or ""
    functions = [tool["function"] for tool in fixture["tools"]]
    tools = {each["name"]: Tool(each["name"], parameters=each.get("parameters") or {}) for each in functions}
    return OutputParser(family, tools, thinking_until=open_thinking(family, prompt))


def is_right(fixture, found):
    """Exactly, spaces included. A call that is closed as unfinished is no call."""
    if "expected_error" in fixture:
        return "no_tool_calls" in fixture["expected_error"]["accept"] and not found["calls"]
    expected = fixture["expected"]
    wanted = (expected["content"] or "", expected["reasoning_content"] or "", canonical(expected["tool_calls"]))
    return (found["text"], found["reasoning"], canonical(found["calls"])) == wanted


def report():
    total, right, begun = Counter(), Counter(), Counter()
    for fixture, about in fixtures():
        found = read(parser_for(fixture, about), [fixture["raw_output"]])
        rows = (fixture["family"], "all")
        total.update(rows)
        if is_right(fixture, found):
            right.update(rows)
            begun.update(rows if found["unfinished"] else ())
        else:
            print("miss:", fixture["id"])
    for row in sorted(total, key=lambda row: row == "all"):
        print(f"{row}: {right[row]} of {total[row]} right, {begun[row]} of them with an unfinished call")


if __name__ == "__main__":
    report()
