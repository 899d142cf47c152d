"""Faults that the cases do not show. Each is made by damaging an exact stream."""

import json

import openai
import pytest

import tokenwire
from tests.wire.responses.streams import (
    USAGE,
    answer,
    assert_exact,
    call,
    event,
    findings,
    item_events,
    message,
    outcome,
    parsed,
    reasoning,
    repaired,
    response,
    said,
    stream,
    through_the_sdk,
)
from tokenwire.wire.blocks.sinks import Writer
from tokenwire.wire.frame import Options, Output
from tokenwire.wire.responses.reader import ResponsesReader

ITEMS = [reasoning("so"), message("Hi"), call(), call('{"b":2}', 2)]
ERROR = {"type": "error", "error": {"type": "server_error", "code": "busy", "message": "Gone.", "param": None}}
FAILED = event("failed", response=response("failed", error={"code": "server_error", "message": "Gone."}))


def of(events, ending):
    return [each for each in events if each["type"].endswith(ending)]


def items(events, kind=None):
    """Every copy of every item, or of those of one type."""
    copies = [each["item"] for each in events if "item" in each] + events[-1]["response"]["output"]
    return [item for item in copies if kind in (None, item["type"])]


def change(holders, **fields):
    for holder in holders:
        holder.update(fields)


def remove(holders, *keys):
    for holder in holders:
        for key in keys:
            holder.pop(key, None)


def drop(events, *endings):
    events[:] = [each for each in events if not each["type"].endswith(endings)]


def added(events, kind):
    return [each["item"] for each in of(events, "item.added") if each["item"]["type"] == kind]


def one_id_for_all(events):
    change(items(events), id="same")
    change([each for each in events if "item_id" in each], item_id="same")


def arguments_only_in_added(events):
    for item, whole in zip(added(events, "function_call"), ITEMS[2:], strict=True):
        item["arguments"] = whole["arguments"]
    drop(events, "arguments.delta")


def only_the_last_has_arguments(events):
    drop(events, "arguments.delta")
    change(of(events, "arguments.done"), arguments="")
    events[:] = [each for each in events if each.get("item", {}).get("status") != "completed" or "role" in each["item"]]


def object_arguments(events):
    for item in items(events, "function_call"):
        item["arguments"] = json.loads(item["arguments"] or "{}")


def chat_usage(events):
    events[-1]["response"]["usage"] = {"prompt_tokens": "9", "completion_tokens": 6.0, "prompt_tokens_details": {}}


def empty_done_events(events):
    change(of(events, "text.done"), text="")
    change(of(events, "arguments.done"), arguments="")
    change(items(events, "message"), content=[])
    change(items(events, "function_call"), arguments="")


def counting_content_index(events):
    for number, each in enumerate(of(events, ("output_text.delta", "output_text.done", "content_part.done"))):
        each["content_index"] = number


def call_done_early(events):
    first = of(events, "arguments.delta")[0]
    events.insert(events.index(first), event("output_item.done", output_index=2, item=call("")))


def text_done_early(events):
    (done,) = of(events, "output_text.done")
    events.insert(events.index(done) - 1, events.pop(events.index(done)))


def calls_named_only_at_the_end(events):
    events[:] = [each for each in events if each.get("item", {}).get("type") != "function_call"]
    drop(events, "arguments.done")


def usage_in_a_second_last_event(events):
    events.append(json.loads(json.dumps(events[-1])))
    events[-2]["response"]["usage"] = None


REPAIRABLE = {
    "content index counts events": ("item-index", counting_content_index),
    "call done before its arguments": ("event-after-done", call_done_early),
    "text done before its last delta": ("event-after-done", text_done_early),
    "calls named only at the end": ("item-not-added", calls_named_only_at_the_end),
    "call replayed": ("event-repeated", lambda events: events.__setitem__(slice(-1, -1), item_events(ITEMS[3], 3))),
    "items listed twice": (
        "response-output",
        lambda events: events[-1]["response"]["output"].extend([call(), message("Hi", name="msg_2")]),
    ),
    "empty delta as a keep-alive": (
        "event-empty",
        lambda events: events.insert(2, event("output_text.delta", item_id="alive", output_index=0, delta="")),
    ),
    "usage in a second last event": ("after-end", usage_in_a_second_last_event),
    "one index for all": (
        "item-index",
        lambda events: change([e for e in events if "output_index" in e], output_index=0),
    ),
    "one id for all": ("item-id", one_id_for_all),
    "no item ids": ("item-id", lambda events: (remove(items(events), "id"), remove(events, "item_id"))),
    "response id changes": ("response-id", lambda events: change([events[-1]["response"]], id="resp_2")),
    "name comes late": ("call-header", lambda events: remove(added(events, "function_call"), "name", "call_id")),
    "arguments in added": ("item-not-empty", arguments_only_in_added),
    "placeholder": ("item-not-empty", lambda events: change(added(events, "function_call"), arguments="{}")),
    "part in added": (
        "item-not-empty",
        lambda events: change(added(events, "message"), content=message("")["content"]),
    ),
    "arguments in the last event": ("deltas-missing", only_the_last_has_arguments),
    "arguments as objects": ("item-field", object_arguments),
    "content as a string": ("item-field", lambda events: change(items(events, "message")[1:], content="Hi")),
    "no role or status": ("item-field", lambda events: remove(items(events), "role", "status")),
    "empty done events": ("done-lacks-text", empty_done_events),
    "chat's usage": ("response-usage", chat_usage),
    "response.done": ("event-misnamed", lambda events: change(events[-1:], type="response.done")),
    "created twice": ("event-repeated", lambda events: events.insert(5, events[0])),
    "completed twice": ("after-end", lambda events: events.append(events[-1])),
    "stale keep-alive": ("response-progress-stale", lambda events: events.insert(5, events[1])),
    "vendor event first": ("response-not-created", lambda events: events.insert(0, {"type": "vendor.limits"})),
    "numbers stand still": ("sequence-number", lambda events: change(events, sequence_number=0)),
    "only the last event": ("item-not-added", lambda events: events.__delitem__(slice(2, -1))),
    "one item in the output": ("response-output", lambda events: change([events[-1]["response"]], output=ITEMS[2:3])),
}


@pytest.mark.parametrize("name", REPAIRABLE)
def test_a_repaired_fault_changes_nothing_of_the_answer(name):
    rule, damage = REPAIRABLE[name]
    damage(events := answer(*ITEMS))
    data = stream(events)
    exact = repaired(data)
    done = [each["item"] for each in of(assert_exact(exact), "item.done")]
    assert findings(data)[rule].repaired
    assert (repaired(exact), [each for each in findings(exact).values() if each.repaired]) == (exact, [])
    for whole in (outcome([data])[0], through_the_sdk(exact), {"output": done, "usage": USAGE}):
        assert said(whole) == said({"output": ITEMS})
        assert whole["usage"]["total_tokens"] == 15
    assert "".join(each["delta"] for each in of(parsed(exact), ".delta")) == 'soHi{"a":1}{"b":2}'


CUT_CALL = answer(message("Hi"), call('{"a":'))
FAILURES = {
    "flat error": [*CUT_CALL[:-3], {"type": "error", "code": "busy", "message": "Gone.", "param": None}],
    "closed, then an error": [*CUT_CALL[:-1], ERROR],
    "closed twice, then an error": [*CUT_CALL[:-1], *CUT_CALL[-3:-1], ERROR],
    "completed, then an error": [*CUT_CALL, ERROR],
    "completed, then failed": [*CUT_CALL, FAILED],
    "an error, then completed": [*CUT_CALL[:-3], ERROR, *CUT_CALL[-3:]],
    "completed with a failed status": [*CUT_CALL[:-3], {**FAILED, "type": "response.completed"}],
    "cancelled": [*CUT_CALL[:-3], event("completed", response=response("cancelled"))],
    "completed in mid-call": [*CUT_CALL[:-3], event("completed", response=response("completed"))],
    "closed, then nothing": CUT_CALL[:-1],
    "another response": [*CUT_CALL[:-3], event("created", response={**response(), "id": "resp_2"}), *CUT_CALL[1:]],
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_ends_as_one_with_the_call_open(name):
    exact = repaired(data := stream(FAILURES[name]))
    events = assert_exact(exact)
    assert [each["item"]["type"] for each in of(events, "item.done")] == ["message"]
    assert (of(events, "arguments.done"), repaired(exact)) == ([], exact)
    partial, error = outcome([data])
    assert (partial["status"], said(partial)) == ("failed", [("message", "Hi"), ("call", "call_1", "f", '{"a":')])
    with pytest.raises(openai.APIError, match=error["message"]):
        through_the_sdk(exact)


@pytest.mark.parametrize("pieces", [['{"a":', '{"a":1', '{"a":1}'], ["{}", '{"a":', "1}"], ['{"a":', "1}", '{"a":1}']])
@pytest.mark.parametrize("done", ['{"a":1}', "joined", None])
def test_arguments_that_repeat_themselves_go_out_once(pieces, done):
    events = answer(call("".join(pieces) if done != '{"a":1}' else done), cut=lambda _: pieces)
    if not done:
        drop(events, ".done")
        events[-1]["response"]["output"] = []
    exact = repaired(stream(events))
    assert "".join(each["delta"] for each in of(assert_exact(exact), ".delta")) == '{"a":1}'
    assert said(through_the_sdk(exact)) == [("call", "call_1", "f", '{"a":1}')]
    assert "call-arguments-cumulative" in findings(stream(events))


@pytest.mark.parametrize("pieces", [["{}"], ['{"a":', '{"a":', "1}}"]])
def test_arguments_that_only_look_repeated_pass(pieces):
    data = stream(answer(call("".join(pieces)), cut=lambda _: pieces))
    assert (repaired(data), findings(data)) == (data, {})


def test_a_retry_after_a_whole_item_is_a_failure():
    first = answer(message("Hi"))[:-1]
    data = stream([*first, event("created", response={**response(), "id": "resp_2"}), *answer(message("Ho"))[1:]])
    partial, error = outcome([data])
    assert (said(partial), findings(data)["second-answer"].event) == ([("message", "Hi")], len(first) + 1) and error


def test_a_second_last_event_that_says_the_answer_was_cut_counts():
    data = stream([*answer(message("Hi")), answer(message("Hi"), status="incomplete")[-1]])
    assert through_the_sdk(repaired(data))["status"] == outcome([data])[0]["status"] == "incomplete"


def test_reasoning_that_is_streamed_in_the_wrong_place_is_kept_once():
    events = answer(reasoning("so"))
    change(of(events, "summary_text.delta"), type="response.reasoning_text.delta")
    assert said(outcome([stream(events)])[0]) == [("reasoning", "so")]
    events = answer(message("Hi"))
    events.insert(4, event("reasoning_summary_text.delta", item_id="msg_1", output_index=0, delta="so"))
    assert said(through_the_sdk(repaired(stream(events)))) == [("message", "Hi"), ("reasoning", "so")]


def test_an_exact_failure_passes_byte_for_byte():
    data = stream([*CUT_CALL[:-3], ERROR, FAILED])
    assert (repaired(data), list(findings(data))) == (data, ["stream-failed"])
    assert findings(data)["stream-failed"].event == len(CUT_CALL) - 2
    assert outcome([data])[1] == ERROR["error"]


def test_a_call_with_no_name_is_a_failure():
    remove(items(events := answer(call())), "name")
    assert findings(stream(events))["call-nameless"].event == len(events) - 1
    assert not of(assert_exact(repaired(stream(events))), "item.added")


def test_calls_get_ids_of_their_own_and_blank_arguments_become_an_object():
    events = answer(call(""), call("", 2))
    change(items(events), call_id="same")
    first, second = said(through_the_sdk(repaired(stream(events))))
    assert (first[1], first[3], second[3]) == ("same", "{}", "{}")
    assert second[1].startswith("call_")


def test_invalid_arguments_are_blamed_where_they_end_unless_the_limit_cut_them():
    assert findings(stream(CUT_CALL))["call-arguments-invalid"].event == len(CUT_CALL) - 1
    events = answer(call('{"a":'), status="incomplete")
    for data in (stream(events), stream([*events[:-3], events[-1]])):
        assert (repaired(data), findings(data)) == (data, {})


def test_a_call_that_the_token_limit_cut_makes_the_response_incomplete():
    for limit, status in ((USAGE["output_tokens"], "incomplete"), (100, "completed")):
        exact = b"".join(tokenwire.repair([stream(CUT_CALL)], {"max_output_tokens": limit}))
        assert assert_exact(exact)[-1]["type"] == f"response.{status}"


def test_unknown_events_items_parts_and_fields_survive_a_repair():
    events = answer(message("Hi"), {"id": "x_1", "type": "vendor_thing", "size": 3})
    picture = {"type": "output_image", "url": "a"}
    at = {"item_id": "msg_1", "output_index": 0, "content_index": 1, "part": picture}
    events[8:8] = [event("content_part.added", **at), event("content_part.done", **at), event("vendor.note", n=1)]
    for item in items(events, "message")[1:]:
        item["content"].append(picture)
    change(events, vendor=True)
    assert repaired(stream(events)) == stream(events)
    assert [(each.rule, each.severity) for each in findings(stream(events)).values()] == [("event-unknown", "warning")]
    sent = assert_exact(repaired(stream(events[1:])))
    assert [{**each, "sequence_number": 0} for each in sent[1:]] == [{**e, "sequence_number": 0} for e in events[1:]]


@pytest.mark.parametrize("closed_again", [False, True])
def test_text_after_its_item_is_done_is_kept_once(closed_again):
    first, whole = answer(message("Hi")), answer(message("Hi!"))
    events = [*first[:-1], whole[6], *(whole[7:] if closed_again else first[-1:])]
    assert said(through_the_sdk(repaired(stream(events)))) == [("message", "Hi"), ("message", "!")]


def test_a_split_character_is_joined():
    data = stream(answer(message("a🐢b"), cut=lambda _: ["a\ud83d", "\udc22", "b"]))
    assert [each["delta"] for each in of(parsed(repaired(data)), ".delta")] == ["a", "🐢", "b"]


@pytest.mark.parametrize("status", ["completed", "incomplete"])
def test_a_whole_answer_becomes_a_stream(status):
    whole = answer(*ITEMS, status=status)[-1]["response"]
    body = json.dumps(whole).encode()
    assert (outcome([body]), list(findings(body))) == ((whole, None), ["not-a-stream"])
    assert said(through_the_sdk(repaired(body))) == said(whole)


def test_the_accumulator_tells_what_each_event_did():
    accumulator = tokenwire.Accumulator(api="responses")
    events = answer(*ITEMS[:3], cut=lambda text: [text[:5], text[5:]])
    updates = [update for each in events for update in accumulator.add(each)]
    assert [(update.type, getattr(update, "text", None)) for update in updates] == [
        ("reasoning.delta", "so"),
        ("text.delta", "Hi"),
        ("content.finished", "Hi"),
        ("arguments.delta", '{"a":'),
        ("arguments.delta", "1}"),
        ("tool_call.finished", None),
    ]
    assert (updates[-2].parsed, updates[-1].id, updates[-1].arguments) == ({"a": 1}, "call_1", '{"a":1}')
    assert (accumulator.end(), accumulator.result()) == ([], events[-1]["response"])


def test_the_accumulator_raises_at_an_error_event():
    accumulator = tokenwire.Accumulator(api="responses")
    for each in CUT_CALL[:5]:
        accumulator.add(each)
    assert said(accumulator.snapshot()) == [("message", "H")]
    with pytest.raises(tokenwire.StreamError, match="Gone"):
        accumulator.add(ERROR)


def test_a_ping_holds_the_output_so_far_and_later_events_follow_its_number():
    output = Output(bytes)
    reader = ResponsesReader(Writer(output, bool), Options())
    head, marker, tail = stream(answer(message("Hello"))).partition(b'"delta": "l"}\n\n')
    assert not reader.ping()
    reader.framer.feed(head + marker)
    assert reader.ping()
    reader.framer.feed(tail)
    reader.framer.end(None)
    events = assert_exact(b"".join(output.events))
    assert said(of(events, "in_progress")[1]["response"]) == [("message", "Hel")]
    assert reader.findings.list() == []
