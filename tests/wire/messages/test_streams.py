"""Faulty cases, real recordings and our own server's streams, against Anthropic's SDK."""

import asyncio
import json

import anthropic
import pytest

import tokenwire
from tests.dialects.messages.scripted import ASK, Scripted, part, turn
from tests.support import cases
from tests.support.shared import SHARED, needs_shared
from tests.wire.messages.events import CASES, assert_exact, parsed, sdk_stream, through_the_sdk
from tests.wire.streams import fired, outcome, repaired

RECORDINGS = sorted((SHARED / "recordings" / "anthropic-messages").glob("*.sse"))


def as_part(block):
    if block["type"] == "tool_use":
        return {"type": "call", "id": block["id"], "name": block["name"], "arguments": block["input"]}
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    signed = {"signature": block["signature"]} if block["signature"] else {}
    return {"type": "reasoning", "text": block["thinking"], **signed}


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    data, expected = cases.load(f"messages/{name}")
    answer, error = outcome([data])
    exact = repaired(data)
    assert_exact(exact)
    assert repaired(exact) == exact
    assert (exact == data) == (not fired(data)) == expected.get("exact", False)
    assert outcome([bytes([byte]) for byte in data]) == (answer, error)
    if expected.get("error"):
        assert error and answer["stop_reason"] is None
        assert "".join(block.get("text", "") for block in answer["content"]) == expected["partial_text"]
        assert fired(exact) == {"stream-failed"}
        with pytest.raises(anthropic.APIStatusError):
            through_the_sdk(exact)
        return
    assert not fired(exact)
    for message in (answer, tokenwire.accumulate(exact), through_the_sdk(exact)):
        assert list(map(as_part, message["content"])) == expected["parts"]
        assert message["stop_reason"] == expected["end"]
        assert [message["usage"]["input_tokens"], message["usage"]["output_tokens"]] == expected["usage"]
    anthropic.types.Message.model_validate(answer)


def test_an_error_in_a_string_is_unwrapped():
    assert outcome([cases.load("messages/error-as-string")[0]])[1]["message"] == "The worker went away."


def test_the_async_functions_agree():
    data = cases.load("messages/index-skips")[0]

    async def pieces():
        for start in range(0, len(data), 7):
            yield data[start : start + 7]

    async def read():
        exact = b"".join([piece async for piece in tokenwire.arepair(pieces())])
        return await tokenwire.aaccumulate(pieces()), exact, await tokenwire.acheck(pieces())

    assert asyncio.run(read()) == (tokenwire.accumulate([data]), repaired(data), tokenwire.check([data]))


@needs_shared
@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_recording(path):
    data = path.read_bytes()
    assert (repaired(data), fired(data)) == (data, set())
    answer = tokenwire.accumulate(data)
    assert without_nulls(answer) == without_nulls(through_the_sdk(data, beta=True))
    assert tokenwire.accumulate(json.dumps(answer).encode()) == answer
    assert tokenwire.accumulate("\n".join(map(json.dumps, parsed(data))).encode()) == answer
    accumulator = tokenwire.Accumulator()
    with sdk_stream(data, beta=True) as events:
        for event in events:  # The helper's own events come between the API's.
            accumulator.add(event)
    assert accumulator.result() == answer


@pytest.mark.parametrize(
    "script",
    [
        turn(part("reasoning", "Hm", "m."), part("text", "A", "b"), part("tool_call", '{"a":', "1}")),
        turn(part("tool_call"), part("tool_call", "{}", call_id="call_2")),
        turn(part("tool_call", '{"a":'), reason="length"),
        turn(part("refusal", "No.")),
        turn(stop="END"),
    ],
)
def test_our_own_server_is_exact(script):
    http, ask = Scripted(script).http, {**ASK, "thinking": {"type": "adaptive"}}
    data, whole = (http.post("/v1/messages", json={**ask, "stream": stream}) for stream in (True, False))
    assert (repaired(data.content), fired(data.content)) == (data.content, set())
    assert tokenwire.accumulate(data.content) | {"id": None} == whole.json() | {"id": None}
