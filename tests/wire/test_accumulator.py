import json

import pytest
from openai.types.chat import ChatCompletionChunk

import tokenwire
from tests.support import cases
from tests.support.api import USAGE, ask, complete
from tests.wire.streams import ROLE, call, chunk, text
from tokenwire import Accumulator, ContentFinished, ReasoningDelta, RefusalFinished, TextDelta, ToolCallFinished


def finished(*chunks):
    """What finished at each chunk, and then at the end."""
    accumulator = Accumulator()
    steps = [*map(accumulator.add, chunks), accumulator.end()]
    return [[update for update in step if update.type.endswith("finished")] for step in steps]


def test_content_then_parallel_calls():
    steps = finished(
        chunk(ROLE),
        text("On it."),
        call("{", "f", "c1"),
        call("}"),
        call('{"a":1}', "g", "c2", 1),
        chunk(finish="tool_calls"),
    )
    first, second = ToolCallFinished(0, 0, "c1", "f", "{}"), ToolCallFinished(0, 1, "c2", "g", '{"a":1}')
    assert steps == [[], [], [ContentFinished(0, "On it.")], [], [first], [second], []]


def test_a_call_in_the_finish_chunk():
    assert finished(call("", "f", "c1", finish="tool_calls")) == [[ToolCallFinished(0, 0, "c1", "f", "{}")], []]


def test_interleaved_calls_finish_only_when_whole():
    steps = finished(call("{", "f", "c1"), call("{", "g", "c2", 1), call("}"), call("}", index=1), chunk(finish="stop"))
    assert [[update.arguments for update in step] for step in steps] == [[], [], ["{}"], [], ["{}"], []]


def test_a_stop_on_every_chunk_does_not_finish_a_call_early():
    steps = finished(call("", "f", "c1", finish="stop"), call('{"a"', finish="stop"), call(":1}", finish="stop"))
    assert steps == [[], [], [ToolCallFinished(0, 0, "c1", "f", '{"a":1}')], []]


def test_each_choice_finishes_once():
    refusal = chunk({"refusal": "No."}, index=1)
    ends = [chunk(finish="stop", index=index) for index in (1, 0, 0, 1)]
    steps = finished(chunk(ROLE), chunk(ROLE, index=1), text("Yes."), refusal, *ends)
    assert steps[4:] == [[RefusalFinished(1, "No.")], [ContentFinished(0, "Yes.")], [], [], []]


def test_reasoning_under_both_names_counts_once_and_the_chunk_is_untouched():
    given = chunk({"reasoning": "Hm", "reasoning_content": "Hm", "content": "A"})
    before = json.dumps(given)
    assert Accumulator().add(given) == [ReasoningDelta(0, "Hm"), TextDelta(0, "A")]
    assert json.dumps(given) == before


def test_arguments_can_be_read_while_they_stream():
    accumulator = Accumulator()
    pieces = [call("", "f", "c1"), call('{"city":"Pa'), call('ris","days":[1'), call(",2]}")]
    updates = [update for piece in pieces for update in accumulator.add(piece)]
    values = [{"city": "Pa"}, {"city": "Paris", "days": [1]}, {"city": "Paris", "days": [1, 2]}]
    assert [update.parsed for update in updates] == values
    assert updates[0].parsed == values[0]


def test_no_finish_is_a_failure_unless_done_was_seen():
    cut, whole = Accumulator(), Accumulator()
    cut.add(text("Hi")), whole.add(text("Hi"))
    with pytest.raises(tokenwire.StreamError) as caught:
        cut.result()
    assert caught.value.partial["choices"][0]["message"]["content"] == "Hi"
    assert whole.end(done=True) == [ContentFinished(0, "Hi")]


@pytest.mark.parametrize("name", [name for name in cases.NAMES if name.startswith(("tool", "finish", "usage", "surr"))])
def test_the_cases_as_sdk_objects(name):
    data, expected = cases.load(name)
    accumulator = Accumulator()
    chunks = [json.loads(line[5:]) for line in data.splitlines() if line.startswith(b"data: {")]
    updates = [update for each in chunks for update in accumulator.add(ChatCompletionChunk.construct(**each))]
    cases.assert_right(answer := accumulator.result(), expected)
    made = answer["choices"][0]["message"].get("tool_calls", [])
    assert [(u.id, u.name, u.arguments) for u in updates if isinstance(u, ToolCallFinished)] == [
        (each["id"], each["function"]["name"], each["function"]["arguments"]) for each in made
    ]


@pytest.mark.parametrize("body", [ask(logprobs=True, top_logprobs=2), complete(logprobs=1)], ids=["chat", "legacy"])
def test_our_own_stream_is_exact_and_accumulates_to_the_whole_answer(server, body):
    path = "/completions" if "prompt" in body else "/chat/completions"
    data = server.http.post(path, json={**body, "stream": True, **USAGE}).content
    assert (tokenwire.check([data]), b"".join(tokenwire.repair([data]))) == ([], data)
    assert tokenwire.accumulate([data])["choices"] == server.http.post(path, json=body).json()["choices"]
