"""Every case and chat recording, as a response and as a message."""

import json

import pytest

from tests.proxy.test_corpus import RECORDINGS, each_case, recorded_choices, recorded_text, recordings
from tests.support.shared import needs_shared
from tests.support.upstream import canned

# Its second call stops in the middle of a number, and yet it finishes with `tool_calls`.
HALF_A_CALL = "together/parallel-reasoning.sse"

both_ways = pytest.mark.parametrize("way", ["streamed", "whole"])


@each_case
@both_ways
def test_a_case(proxy, upstream, caller, case, way):
    expected = json.loads(case.with_suffix(".json").read_bytes())
    upstream.answer(canned(case.read_bytes(), cut=61))
    if expected.get("error"):
        with pytest.raises(caller.error):
            getattr(caller, way)()
        if way == "streamed":
            lines = proxy.http.post(caller.route, json=caller.body(stream=True)).text.split("\n")
            events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
            deltas = [event["delta"] for event in events if event["type"] == "response.output_text.delta"]
            deltas += [event["delta"].get("text", "") for event in events if event["type"] == "content_block_delta"]
            assert "".join(deltas) == expected["partial_content"]
            assert not {"response.completed", "message_stop"} & {event["type"] for event in events}
        return
    turn, (right,) = getattr(caller, way)(), expected["choices"]
    assert (turn.text, turn.reasoning) == (right["content"] or "", right["reasoning"] or "")
    assert turn.cut == (right["finish_reason"] in ("length", "content_filter"))
    for (call_id, *call), right_call in zip(turn.calls, right["tool_calls"], strict=True):
        assert call_id
        assert call_id == (right_call["id"] or call_id)
        assert call == [right_call["name"], right_call["arguments"]]
    usage = expected["usage"] or {}
    assert turn.tokens == (usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0))


def with_one_choice(names):
    """Neither API can ask for more."""
    return [
        name for name in names if not any(c.get("index") for c in recorded_choices((RECORDINGS / name).read_bytes()))
    ]


@needs_shared
@pytest.mark.parametrize("name", sorted({*with_one_choice(recordings("/v1/chat/completions"))} - {HALF_A_CALL}))
def test_a_recording(upstream, caller, name):
    body = (RECORDINGS / name).read_bytes()
    upstream.answer(canned(body, cut=1500))
    sent = recorded_choices(body)
    if "/error" in name or not sent:
        for ask in (caller.streamed, caller.whole):
            with pytest.raises(caller.error):
                ask()
        return
    turn, whole = caller.streamed(), caller.whole()
    assert (turn.text, turn.reasoning, turn.cut, turn.tokens) == (whole.text, whole.reasoning, whole.cut, whole.tokens)
    assert [call[1:] for call in turn.calls] == [call[1:] for call in whole.calls]
    deltas = [choice.get("delta") or {} for choice in sent]
    refusal = "".join(delta.get("refusal") or "" for delta in deltas)
    assert turn.text == recorded_text(sent, 0) + (refusal if caller.route == "/messages" else "")
    if reasoning := "".join(delta.get("reasoning_content") or delta.get("reasoning") or "" for delta in deltas):
        assert turn.reasoning == reasoning
    functions = [entry["function"] for delta in deltas for entry in delta.get("tool_calls") or []]
    entries = [entry for delta in deltas for entry in delta.get("tool_calls") or []]
    names = {(each.get("index"), each.get("id")): name for each in entries if (name := each["function"].get("name"))}
    assert [call[1] for call in turn.calls] == list(names.values())
    rest, arguments = "".join(function.get("arguments") or "" for function in functions), []
    while rest := rest.strip():
        value, end = json.JSONDecoder().raw_decode(rest)
        rest, arguments = rest[end:], [*arguments, value]
    assert [call[2] for call in turn.calls if call[2]] == list(filter(None, arguments))


@needs_shared
def test_arguments_that_are_not_json_are_never_completed(upstream, responses, messages):
    upstream.answer(canned((RECORDINGS / HALF_A_CALL).read_bytes()))
    output = responses.client.responses.create(**responses.body()).output
    arguments = [item.arguments for item in output if item.type == "function_call"]
    assert arguments == ['{"number": 132413}', '{"number": 132']
    with pytest.raises(messages.error, match="not a JSON object"):
        messages.whole()
