import json
from itertools import groupby

import openai
import pytest

from tests.dialects.responses.scripted import PATCH, WEATHER, answer, kinds, part, text_of, without_ids
from tests.support.api import refusal
from tests.support.shared import SHARED, needs_shared
from tokenwire.core import events
from tokenwire.core.errors import ApiError

CALL = part("tool_call", '{"city":', '"Paris"}', name="get_weather")
SUMMARY = {"reasoning": {"summary": "auto"}}


def scored(text):
    return events.PartDelta(0, text, [events.TokenLogprob(text.encode(), -0.5, [(b"\xff", -2.0)], 0)])


def recorded(name):
    lines = (SHARED / "recordings" / "openai-responses" / f"{name}.sse").read_text().split("\n")
    return [json.loads(line[5:]) for line in lines if line.startswith("data:")]


def runs(stream):
    return [kind for kind, _ in groupby(kinds(stream))]


@needs_shared
@pytest.mark.parametrize(
    ("name", "script"),
    [("function", answer(CALL, finish="tool_calls")), ("incomplete", answer(part("text", "a", "b"), finish="length"))],
)
def test_the_events_and_their_fields_are_those_of_a_real_stream(api, name, script):
    api.backend.script = script
    ours, theirs = api.streamed(tools=[WEATHER]), recorded(name)
    assert runs(ours) == runs(theirs)
    by_type = {event["type"]: event for event in ours}
    for real in theirs:
        event = by_type[real["type"]]
        assert set(real) <= set(event)
        for key in {"item", "part", "response"} & set(real):
            assert set(real[key]) - {"user"} <= set(event[key])  # The schema forbids OpenAI's null there.
            assert real[key].get("status") == event[key].get("status")


@needs_shared
def test_a_summary_streams_as_a_real_one_does(api):
    api.backend.script = answer(part("reasoning", "Hm", "m"), part("text", "Yes"))
    assert runs(api.streamed(**SUMMARY))[:9] == runs(recorded("code-summary"))[:9]


@pytest.mark.parametrize("fields", [{}, SUMMARY | {"include": ["reasoning.encrypted_content"]}])
@pytest.mark.parametrize("finish", ["tool_calls", "length"])
def test_the_last_event_and_the_stored_response_equal_the_whole_one(api, fields, finish):
    patch = part("tool_call", '{"input": "a\\', 'nb"}', name="apply_patch", call_id="call_2")
    parts = part("reasoning", "Hm", "m"), part("text", "é", "\u2028"), part("refusal", "No"), CALL, patch
    api.backend.script = answer(*parts, finish=finish)
    final = api.streamed(tools=[WEATHER, PATCH], **fields)[-1]["response"]
    assert without_ids(final) == without_ids(api.whole(tools=[WEATHER, PATCH], **fields))
    assert api.http.get(f"/responses/{final['id']}").json() == final
    assert [(item["type"], text_of(item)) for item in final["output"]] == [
        ("reasoning", "Hmm"),
        ("message", "é\u2028"),
        ("message", "No"),
        ("function_call", '{"city":"Paris"}'),
        ("custom_tool_call", "a\nb"),
    ]
    last = "incomplete" if finish == "length" else "completed"
    assert [item["status"] for item in final["output"]] == ["completed"] * 4 + [last]
    usage = final["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["total_tokens"]) == (7, 5, 12)
    assert (usage["input_tokens_details"]["cached_tokens"], usage["output_tokens_details"]["reasoning_tokens"]) == (
        3,
        2,
    )


@pytest.mark.parametrize(("finish", "reason"), [("length", "max_output_tokens"), ("content_filter", "content_filter")])
def test_an_answer_cut_short_says_why(api, finish, reason):
    api.backend.script = answer(part("reasoning", "Hm"), finish=finish)
    final = api.streamed()[-1]["response"]
    assert (final["status"], final["incomplete_details"]) == ("incomplete", {"reason": reason})
    assert [item["type"] for item in final["output"]] == ["reasoning"]


def test_an_empty_answer_is_an_empty_message_and_empty_arguments_are_an_object(api):
    api.backend.script = answer()
    assert [text_of(item) for item in api.streamed()[-1]["response"]["output"]] == [""]
    api.backend.script = answer(part("tool_call", name="get_weather"), finish="tool_calls")
    assert [text_of(item) for item in api.streamed(tools=[WEATHER])[-1]["response"]["output"]] == ["{}"]


@pytest.mark.parametrize("thought", ["Hm", scored("Hm")])
def test_each_text_has_its_own_logprobs(api, thought):
    call = part("tool_call", scored("{}"), name="get_weather")
    parts = part("reasoning", thought), part("text", scored("a"), scored("b")), call, part("text", scored("c")), call
    api.backend.script = answer(*parts)
    stream = api.streamed(top_logprobs=1)
    whole = api.whole(top_logprobs=1)
    assert without_ids(stream[-1]["response"]) == without_ids(whole)
    texts = [item["content"][0]["logprobs"] for item in whole["output"] if item["type"] == "message"]
    assert [[entry["token"] for entry in text] for text in texts] == [["a", "b"], ["c"]]
    assert texts[1][0]["top_logprobs"] == [{"token": "\\xff", "logprob": -2.0, "bytes": [255]}]
    deltas = [event for event in stream if event["type"] == "response.output_text.delta"]
    assert [entry for event in deltas for entry in event["logprobs"]] == texts[0] + texts[1]


def test_a_failure_is_an_error_then_a_failed_response_and_half_a_call_is_never_done(api):
    api.backend.script = [events.Started(7), *CALL[:2], events.Failed(ApiError("It broke.", status=502))]
    stream = api.streamed(tools=[WEATHER])
    assert kinds(stream)[2:] == ["output_item.added", "function_call_arguments.delta", "error", "failed"]
    final = stream[-1]["response"]
    assert final["error"] == {"code": "server_error", "message": "It broke."}
    assert final["output"][0]["status"] == "incomplete"
    assert api.client.responses.retrieve(final["id"]).status == "failed"
    with pytest.raises(openai.APIError, match="It broke"):
        list(api.client.responses.create(model="scripted", input="Hi", stream=True))
    assert refusal(api.post(), 502)["message"] == "It broke."


def test_a_backend_that_crashes_fails_the_response(api):
    api.backend.meanwhile = lambda: 1 / 0
    assert kinds(api.streamed())[-2:] == ["error", "failed"]


def test_the_sdk_accumulates_every_kind_of_item(api):
    patch = part("tool_call", '{"input":"x"}', name="apply_patch", call_id="call_2")
    api.backend.script = answer(part("reasoning", "Hm"), part("text", "On ", "it"), CALL, patch, finish="tool_calls")
    with api.client.responses.stream(model="scripted", input="Hi", tools=[WEATHER, PATCH]) as stream:
        snapshots = [event.snapshot for event in stream if hasattr(event, "snapshot")]
        final = stream.get_final_response()
    assert snapshots == ["On ", "On it", '{"city":', '{"city":"Paris"}']
    assert (final.output[0].content[0].text, final.output_text, final.output[3].input) == ("Hm", "On it", "x")
