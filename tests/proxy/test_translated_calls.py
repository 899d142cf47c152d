"""Calls that a model gets wrong, and histories that chat completions would refuse."""

import json

import pytest

from tests.support.upstream import DONE, Reply, call_chunk, chunk, exact_stream

CUSTOM = [{"type": "custom", "name": "f"}]


def calling(*arguments, finish="tool_calls"):
    """Calls of `f`, one character at a time."""
    steps = [chunk("", role="assistant")]
    for index, text in enumerate(arguments):
        steps += [call_chunk(index, name="f"), *(call_chunk(index, character) for character in text)]
    return Reply([*steps, chunk(finish=finish), DONE])


def events_of(proxy, caller, **fields):
    lines = proxy.http.post(caller.route, json=caller.body(stream=True, **fields)).text.split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]


@pytest.mark.parametrize("after", [[], ["{}"]])
@pytest.mark.parametrize("arguments", ['{"a":1,"b":"hal', "[1]", '{"a":1}{"a":2}'])
def test_a_message_with_a_bad_call_fails_streamed_or_not(proxy, upstream, messages, arguments, after):
    upstream.answer(calling(arguments, *after))
    for ask in messages.streamed, messages.whole:
        with pytest.raises(messages.error, match="not a JSON object"):
            ask()
    kinds = [event["type"] for event in events_of(proxy, messages)]
    assert kinds[-1] == "error"
    assert not {"content_block_stop", "message_delta", "message_stop"} & set(kinds)


def test_a_message_whose_calls_are_cut_ends_in_max_tokens(proxy, upstream, messages):
    upstream.answer(calling('{"a":', '{"a":', finish="length"))
    events = events_of(proxy, messages)
    assert [event["index"] for event in events if event["type"] == "content_block_stop"] == [0, 1]
    assert (events[-2]["delta"]["stop_reason"], events[-1]["type"]) == ("max_tokens", "message_stop")


@pytest.mark.parametrize(("arguments", "right"), [(" ", {}), ('\n {"a": " "}', {"a": " "})])
def test_white_space_before_the_arguments(upstream, caller, arguments, right):
    upstream.answer(calling(arguments))
    assert caller.streamed().calls == caller.whole().calls == [("call_0", "f", right)]


@pytest.mark.parametrize("after", [[], ['{"input":"x"}']])
@pytest.mark.parametrize("arguments", ['{"input":"rm -r /tmp', '{"input":"echo "hi""}'])
def test_part_of_a_custom_input_is_never_handed_over(proxy, upstream, responses, arguments, after):
    upstream.answer(calling(arguments, *after))
    assert proxy.http.post("/responses", json=responses.body(tools=CUSTOM)).status_code == 502
    events = events_of(proxy, responses, tools=CUSTOM)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events[-2:]] == ["error", "response.failed"]
    assert not [event for event in events if event["type"].endswith(".done")]


@pytest.mark.parametrize(
    ("arguments", "finish", "status"),
    [('{"input":"ls', "length", "incomplete"), ('{"input":"ls" ,"why":"x"}', "tool_calls", "completed")],
)
def test_a_custom_input_that_is_not_broken(proxy, upstream, responses, arguments, finish, status):
    upstream.answer(calling(arguments, finish=finish))
    response = events_of(proxy, responses, tools=CUSTOM)[-1]["response"]
    assert response["status"] == status
    assert [(item["status"], item["input"]) for item in response["output"]] == [(status, "ls")]


def test_outputs_go_straight_after_their_calls(upstream, responses):
    upstream.answer(calling("{}", "{}"), Reply(exact_stream("Hi")))
    first = responses.client.responses.create(model="m", input="Go")
    outputs = [{"type": "function_call_output", "call_id": call.call_id, "output": "ok"} for call in first.output]
    items = [{"role": "developer", "content": "Approved"}, outputs[0], {"role": "user", "content": "Look"}, outputs[1]]
    responses.client.responses.create(model="m", previous_response_id=first.id, input=items)
    sent = [message.get("tool_call_id", message["role"]) for message in upstream.last.json["messages"]]
    assert sent == ["user", "assistant", "call_0", "call_1", "system", "user"]
