"""Real providers' streams, against a reading that is too naive to share a fault with ours."""

import csv
import json

import pytest

import tokenwire
from tests.support.shared import SHARED, needs_shared
from tests.wire.streams import assert_exact, assert_failed, fired, outcome, repaired, through_the_sdk

pytestmark = needs_shared
FOLDER = SHARED / "recordings"
ROWS = list(csv.DictReader((FOLDER / "index.tsv").read_text().splitlines(), delimiter="\t")) if FOLDER.exists() else []
NAMES = [row["file"] for row in ROWS if row["endpoint"].endswith("/completions")]
# The three with audio in or out come from gpt-audio, which breaks OpenAI's own rules.
EXACT = [name for name in NAMES if name.startswith("openai/") and "audio" not in name and "tools-2" not in name]


def parsed(data):
    return [json.loads(line[5:]) for line in data.splitlines() if line.startswith(b"data: {")]


def naive(chunks, *path):
    """Everything at one path of the first choice, joined."""
    values = [choice for chunk in chunks for choice in chunk.get("choices") or [] if choice["index"] == 0]
    for key in path:
        values = [value.get(key) for value in values if isinstance(value, dict)]
        values = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return "".join(value for value in values if isinstance(value, str))


def keys(value):
    """The names of all fields that hold something."""
    if isinstance(value, list):
        return set().union(*map(keys, value))
    if isinstance(value, dict):
        return {key for key, item in value.items() if item not in (None, "", [], {})} | keys(list(value.values()))
    return set()


@pytest.mark.parametrize("name", NAMES)
def test_recording(name):
    data = (FOLDER / name).read_bytes()
    chunks, exact = parsed(data), repaired(data)
    answer, error = outcome([data])
    assert repaired(exact) == exact
    assert outcome([exact]) == (answer, error)
    assert bool(error) == ("error" in name or name == "huggingface/text.sse")
    if error:
        assert_failed(exact)
        return
    sound = assert_exact(exact)
    assert keys(chunks) - keys(sound) <= {"thinking", "text", "type"}  # Those of content parts.
    assert keys(chunks) - keys(answer) <= {"thinking", "text", "type", "delta", "index", "obfuscation"}
    assert not [finding for finding in tokenwire.check([exact]) if finding.repaired]
    if "legacy" in name:
        assert answer["choices"][0]["text"] == naive(chunks, "text")
        return
    for message in (answer["choices"][0]["message"], through_the_sdk(sound)["choices"][0]["message"]):
        made = message.get("tool_calls") or []
        assert message["role"] == "assistant"
        sent = naive(chunks, "delta", "tool_calls", "function", "arguments")
        assert "".join(call["function"]["arguments"] for call in made) == (sent or "{}" * len(made))
        assert len({call["id"] for call in made}) == len(made)
        if name != "mistral/parts.sse":
            for field in ("content", "reasoning", "reasoning_content", "refusal"):
                assert (message.get(field) or "") == naive(chunks, "delta", field)


@pytest.mark.parametrize("name", EXACT)
def test_openai_passes_byte_for_byte(name):
    data = (FOLDER / name).read_bytes()
    request = {"tool_choice": {"type": "function"}} if "tools-3" in name else None
    assert (repaired(data, request), fired(data, request)) == (data, set())


def test_reasoning_details_merge_by_type_and_index():
    message = tokenwire.accumulate([(FOLDER / "openrouter/logprobs-reasoning.sse").read_bytes()])["choices"][0][
        "message"
    ]
    (details,) = message["reasoning_details"]
    assert (details["text"], details["type"], details["format"]) == (message["reasoning"], "reasoning.text", "unknown")
