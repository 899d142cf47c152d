"""Whatever a server sends, the reader's time and memory stay bounded."""

import sys

import pytest

from tests.wire.responses.streams import answer, call, event, message, outcome, repaired, stream
from tokenwire.wire.blocks import reader
from tokenwire.wire.repair import Repairer

KIB = "x" * 1024
START, IN_TEXT = answer(message())[:3], answer(message(""))[:4]
AT = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
HOARDS = {
    "text": (IN_TEXT, lambda n: event("output_text.delta", **AT, delta=KIB)),
    "logprobs": (IN_TEXT, lambda n: event("output_text.delta", **AT, delta="", logprobs=[KIB])),
    "annotations": (IN_TEXT, lambda n: event("output_text.annotation.added", **AT, annotation={"url": KIB})),
    "parts": (START, lambda n: event("content_part.added", **{**AT, "content_index": n})),
    "items": (START, lambda n: event("output_item.done", output_index=n + 1, item=call(f'"{KIB}"', n))),
    "a nameless call": (START, lambda n: event("function_call_arguments.delta", delta=KIB)),
    "repeated done events": (
        [*answer(call(""))[:3], event("function_call_arguments.delta", delta=KIB * 8)],
        lambda n: event("function_call_arguments.done"),
    ),
    "repeated done items": (
        answer(message(KIB), cut=lambda text: [text])[:-1],
        lambda n: event("output_item.done", item=message()),
    ),
    "events before the start": ([], lambda n: {"type": "response.vendor.note", "text": KIB}),
}


@pytest.mark.parametrize("name", HOARDS)
def test_what_is_held_has_a_limit(name, monkeypatch):
    monkeypatch.setattr(reader, "MAX_HELD_BYTES", 2**17)
    first, repeated = HOARDS[name]
    repairer = Repairer(api="responses")
    repairer.feed(stream([*first, *map(repeated, range(400))]))
    assert "event-too-large" in [finding.rule for finding in repairer.findings]


def test_logprobs_are_held_as_compactly_as_they_came(monkeypatch):
    monkeypatch.setattr(reader, "MAX_HELD_BYTES", 2**18)
    entry = {"token": "a", "logprob": -1.5, "bytes": [97]}
    item = message("a" * 100)
    item["content"][0]["logprobs"] = [{**entry, "top_logprobs": [entry] * 20}] * 100
    events = answer(item)
    events[3]["part"]["logprobs"] = []
    assert repaired(stream(events)) == stream(events)


def test_too_many_items_are_refused():
    events = answer(*(call("{}", number) for number in range(1025)), cut=lambda text: [text])
    for data in (stream(events), stream(events[-1:])):
        assert "1,024 output items" in outcome([data])[1]["message"]


def steps(data):
    """The calls that repairing takes, which stand for its time."""
    count = 0

    def profile(*_):
        nonlocal count
        count += 1

    sys.setprofile(profile)
    try:
        repaired(data)
    finally:
        sys.setprofile(None)
    return count


def renamed(events):
    for item in events[-1]["response"]["output"]:
        item["id"] += "b"
    return events


GROWING = {
    "deltas": lambda n: answer(message("a" * n))[2:],
    "parts": lambda n: answer(message(*"a" * n)),
    "items": lambda n: renamed(answer(*(message("a", name=f"msg_{number}") for number in range(n)))),
    "open calls": lambda n: [e for e in answer(*(call("{}", k) for k in range(n))) if "done" not in e["type"]],
}


@pytest.mark.parametrize("name", GROWING)
def test_work_grows_with_the_stream_and_no_faster(name):
    assert steps(stream(GROWING[name](200))) < 4.4 * steps(stream(GROWING[name](50)))
