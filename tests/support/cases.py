"""The faulty streams in cases/, each with its right result (model-labelled, from the public bug report it names)."""

import json
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "wire" / "cases"
NAMES = sorted(path.stem for path in FOLDER.glob("*.sse"))
AGENTS = sorted(f"agents/{path.stem}" for path in FOLDER.glob("agents/*.sse"))
"""Those that contradict themselves or their `request`. Some are read right only with `parse_markup`."""


def load(name):
    return (FOLDER / f"{name}.sse").read_bytes(), json.loads((FOLDER / f"{name}.json").read_bytes())


def assert_right(answer, expected):
    assert len(answer["choices"]) == len(expected["choices"])
    for choice, wanted in zip(answer["choices"], expected["choices"], strict=True):
        message = choice["message"]
        assert (message["role"], choice["finish_reason"]) == ("assistant", wanted["finish_reason"])
        assert message["content"] == wanted["content"]
        assert (message.get("reasoning_content") or message.get("reasoning")) == wanted["reasoning"]
        for call, right in zip(message.get("tool_calls") or [], wanted["tool_calls"], strict=True):
            assert call["id"] == (right["id"] or call["id"]) != ""
            assert (call["type"], call["function"]["name"]) == ("function", right["name"])
            assert json.loads(call["function"]["arguments"]) == right["arguments"]
    usage = answer.get("usage")
    assert (usage and {key: usage[key] for key in expected["usage"]}) == expected["usage"]
