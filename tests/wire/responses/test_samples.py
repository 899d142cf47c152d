"""The faulty streams in cases/responses (model-labelled), and real providers' streams."""

import json

import openai
import pytest

import tokenwire
from tests.support import cases
from tests.support.shared import SHARED, needs_shared
from tests.wire.responses.streams import assert_exact, findings, outcome, parsed, repaired, said, through_the_sdk

CASES = sorted((cases.FOLDER / "responses").glob("*.sse"))
RECORDINGS = sorted((SHARED / "recordings").glob("*-responses/*.sse"))
# One is resumed, and so has no start. The other leaves an item open.
OPENAI_SLIPS = ("background", "mcp-item-never-done")


def assert_right(whole, right):
    wanted = [
        ("call", part["id"], part["name"], part["arguments"])
        if part["type"] == "call"
        else ({"text": "message"}.get(part["type"], part["type"]), part["text"])
        for part in right["parts"]
    ]
    assert [(*part[:3], json.loads(part[3])) if part[0] == "call" else part for part in said(whole)] == wanted
    assert [item.get("encrypted_content") for item in whole["output"]] == [p.get("signature") for p in right["parts"]]
    usage = whole["usage"] and [whole["usage"]["input_tokens"], whole["usage"]["output_tokens"]]
    assert (whole["status"], usage) == (right["end"], right["usage"])


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path):
    data, right = path.read_bytes(), json.loads(path.with_suffix(".json").read_bytes())
    exact, (whole, error) = repaired(data), outcome([data])
    events = assert_exact(exact)
    assert (exact == data) == (not findings(data)) == bool(right.get("exact"))
    assert repaired(exact) == exact
    assert not [finding for finding in findings(exact).values() if finding.repaired]
    if right.get("error"):
        assert said(whole) == [("message", right["partial_text"])]
        assert not [each for each in events if each["type"].endswith(".done")]
        with pytest.raises(openai.APIError, match=error["message"]):
            through_the_sdk(exact)
        return
    accumulator = tokenwire.Accumulator(api="responses")
    for each in parsed(data):
        accumulator.add(each)
    for result in (whole, through_the_sdk(exact), accumulator.result()):
        assert_right(result, right)
    assert whole["id"] == "resp_k7"


def values(value):
    """Every string in a JSON value, but for ids and types."""
    if isinstance(value, dict):
        return values([item for key, item in value.items() if key not in ("id", "item_id", "type")])
    return set().union(*map(values, value)) if isinstance(value, list) else {value} if isinstance(value, str) else set()


@needs_shared
@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_recording(path):
    data = path.read_bytes()
    sent, exact, (whole, error) = parsed(data), repaired(data), outcome([data])
    assert error is None
    assert values(sent) <= values(assert_exact(exact))
    assert (repaired(exact), outcome([exact])) == (exact, (whole, None))
    done = sorted((each["output_index"], each["item"]) for each in sent if each["type"] == "response.output_item.done")
    assert said(whole) == said(through_the_sdk(exact)) == said({"output": [item for _, item in done]})
    assert whole["usage"] == sent[-1]["response"]["usage"]
    if path.parent.name in ("openai-responses", "azure-responses"):
        assert not [finding for finding in findings(data).values() if finding.severity == "error"]
        assert exact == data or path.stem in OPENAI_SLIPS
        assert whole == sent[-1]["response"]
