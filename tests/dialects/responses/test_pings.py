"""A silent Responses stream, kept alive with events that clients count."""

import json

import openai
import pytest

from tests.dialects.responses.scripted import PATCH, WEATHER, answer, kinds, part, text_of
from tests.support.shared import validate
from tests.support.upstream import Reply, scripted
from tokenwire import sse
from tokenwire.core import events
from tokenwire.core.errors import ApiError, ContextOverflow
from tokenwire.dialects.base import Options
from tokenwire.dialects.responses.parse import parse

ASK = {"model": "m", "input": "Hi", "tools": [WEATHER, PATCH]}
SCRIPT = answer(
    part("reasoning", "Hm", "m"),
    part("text", "On ", "it"),
    part("tool_call", '{"city":', '"Paris"}', name="get_weather"),
    part("tool_call", '{"input":"a', 'b"}', name="apply_patch", call_id="call_2"),
    finish="tool_calls",
)


@pytest.fixture
def encoder():
    return parse(ASK, Options()).encoder("m")


def read(data):
    return [json.loads(line[6:]) for line in data.split(b"\n") if line.startswith(b"data: ")]


def with_silences(encoder):
    """The stream, with a long silence before each event and after the last."""
    for event in SCRIPT:
        yield from (encoder.ping() for _ in range(8))
        yield encoder.stream([event])
    yield from (encoder.ping() for _ in range(8))


def test_the_first_ping_opens_the_stream_and_few_repeat_the_request(encoder):
    pings = [encoder.ping() for _ in range(17)]
    assert [kinds(read(ping)) for ping in pings[::8]] == [["created", "in_progress"], ["in_progress"], ["in_progress"]]
    assert pings.count(sse.KEEP_ALIVE) == 14
    assert encoder.stream([events.Started(1)]) == b""


def test_a_ping_holds_the_output_so_far(encoder):
    stream, texts = read(b"".join(with_silences(encoder))), []
    assert [event["sequence_number"] for event in stream] == list(range(len(stream)))
    assert (kinds(stream).count("in_progress"), kinds(stream)[-1]) == (len(SCRIPT), "completed")
    for event in stream:
        if event["type"] == "response.output_item.added":
            texts.append("")
        elif "delta" in event:
            texts[-1] += event["delta"]
        elif event["type"] == "response.in_progress":
            validate(event, "ResponseInProgressEvent")
            assert [text_of(item) for item in event["response"]["output"]] == texts


def test_the_sdk_reads_through_the_pings(encoder):
    with scripted() as server, openai.OpenAI(base_url=server.url, api_key="unused", max_retries=0) as client:
        server.answer(Reply([data for data in with_silences(encoder) if data]))
        with client.responses.stream(**ASK) as stream:
            snapshots = [event.snapshot for event in stream if hasattr(event, "snapshot")]
            final = stream.get_final_response()
    assert snapshots == ["On ", "On it", '{"city":', '{"city":"Paris"}']
    assert (final.output_text, final.output[3].input) == ("On it", "ab")


def test_a_ping_leaves_a_held_back_ending_alone(encoder):
    sent = encoder.stream(SCRIPT[:-2])
    encoder.stream(SCRIPT[-2:])
    assert encoder.ping() == sse.KEEP_ALIVE
    stream = read(sent + encoder.stream([events.Failed(ApiError("Not stored.", status=500))]))
    assert [event["sequence_number"] for event in stream] == list(range(len(stream)))
    assert kinds(stream)[-3:] == ["output_item.done", "error", "failed"]


def test_a_ping_in_the_middle_of_a_batch_is_a_comment(encoder):
    def batch():
        for event in SCRIPT:
            assert encoder.ping() == sse.KEEP_ALIVE
            yield event

    assert kinds(read(encoder.stream(batch())))[-1] == "completed"


def test_an_overflow_fails_the_response_with_the_code_that_codex_compacts_on(encoder):
    error, failed = read(encoder.stream([events.Failed(ContextOverflow("Full.", limit=1, prompt_tokens=2))]))[-2:]
    assert error["code"] == failed["response"]["error"]["code"] == "context_length_exceeded"
