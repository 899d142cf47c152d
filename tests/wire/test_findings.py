"""A finding points at the event at fault, and quotes only what the server sent there."""

import json

import pytest
from hypothesis import given, settings

import tokenwire
from tests.support import cases
from tests.support.shared import needs_shared
from tests.wire import test_recordings
from tests.wire.streams import DONE, HEAD, ROLE, USAGE, call, chunk, stream, text
from tests.wire.test_properties import damaged_chunks, requests
from tokenwire.wire.values import dumps

# What is missing shows only where the stream ends.
ABSENCES = {"finish-missing", "done-missing", "truncated", "usage-missing", "choices-fewer", "unreadable"}
# These quote the arguments or the text as a whole, of which the event has the start.
JOINED = {"tool-arguments-invalid", "tool-arguments-unfit", "tool-arguments-cumulative", "surrogate-split"}


def holds(event, quoted):
    """Whether some part of an event is `quoted`, or is an object with all its fields."""
    if event == quoted:
        return True
    if (
        isinstance(event, dict)
        and isinstance(quoted, dict)
        and quoted
        and all(i in event.items() for i in quoted.items())
    ):
        return True
    inner = event.values() if isinstance(event, dict) else event if isinstance(event, list) else ()
    return any(holds(each, quoted) for each in inner)


def assert_trustworthy(data, request=None):
    events = [line[5:].strip() for line in data.splitlines() if line.startswith(b"data:")]
    for finding in tokenwire.check([data], request):
        if finding.rule in ABSENCES or finding.rule.startswith(("sse-", "not-a-stream")):
            continue
        event = events[finding.event - 1]
        assert event != b"[DONE]", finding
        try:
            quoted, sent = json.loads(finding.actual), json.loads(dumps(json.loads(event)))
        except ValueError:
            continue  # A description, or an excerpt that is cut short.
        if isinstance(quoted, dict | list) and finding.rule not in {*JOINED, "stream-failed"}:
            assert holds(sent, quoted), finding


@pytest.mark.parametrize(
    "name", [name for name in cases.NAMES + cases.AGENTS if not name.startswith(("sse", "error-sse"))]
)
def test_a_case(name):
    data, expected = cases.load(name)
    assert_trustworthy(data, expected.get("request"))


@needs_shared
@pytest.mark.parametrize("name", test_recordings.NAMES)
def test_a_recording(name):
    assert_trustworthy((test_recordings.FOLDER / name).read_bytes())


@settings(max_examples=400)
@given(damaged_chunks(), requests)
def test_any_damage(chunks, request):
    assert_trustworthy(stream(*map(json.dumps, chunks), DONE), request)


CALLED = chunk(finish="tool_calls")
VENDOR = {"input_tokens": 3, "output_tokens": 2}


@pytest.mark.parametrize(
    ("events", "rule", "event", "actual"),
    [
        ([call("{}", "f", "c"), chunk(finish="end_turn")], "finish-stop-after-call", 3, '{"finish_reason":"end_turn"}'),
        ([text("a"), chunk(finish="tool_use")], "finish-without-call", 3, '{"finish_reason":"tool_use"}'),
        ([call("", "f", "c"), CALLED], "tool-arguments-empty", 2, "no arguments for f"),
        ([call("", "f", "c"), call("{a"), call("}"), CALLED], "tool-arguments-invalid", 3, "{a}"),
        ([call('{"a":', "f", "c"), call('{"a":1}'), CALLED], "tool-arguments-cumulative", 3, '{"a":1}'),
        ([call("{}", id="c"), CALLED], "tool-name-missing", 2, "The stream ended with a tool call that has no name."),
        ([text("a", x={"usage": VENDOR}), text("b")], "usage-vendor-field", 2, '{"input_tokens":3,"output_tokens":2}'),
        ([text("a", "stop"), text("b</s>", "length")], "marker-leaked", 3, "text that ends in ab</s>"),
        ([text("\n"), text("<th"), text("ink>a"), text("</think>b")], "markup-in-text", 3, "<think>"),
    ],
)
def test_a_fault_that_shows_late_points_back(events, rule, event, actual):
    findings = tokenwire.check([stream(chunk(ROLE), *events, DONE)])
    assert [(each.event, each.actual) for each in findings if each.rule == rule] == [(event, actual)]


def test_a_finish_that_repair_made_up_is_not_blamed_on_the_server():
    data = stream(chunk(ROLE), call("", "f", "c"), call("{}"), {**HEAD, "choices": [], "usage": USAGE}, DONE)
    assert [finding.rule for finding in tokenwire.check([data])] == ["finish-missing"]
    assert tokenwire.accumulate([data])["choices"][0]["finish_reason"] == "tool_calls"
