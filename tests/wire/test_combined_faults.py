"""Faults that come together, and spellings that the cases lack."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenwire
from tests.support.strategies import cut_up
from tests.wire.streams import (
    DONE,
    HEAD,
    ROLE,
    USAGE,
    assert_exact,
    assert_failed,
    call,
    calls,
    chunk,
    fired,
    legacy,
    message,
    outcome,
    repaired,
    stream,
    text,
)

OPEN, STOP, CALLED = chunk(ROLE), chunk(finish="stop"), chunk(finish="tool_calls")
A1, A2 = '{"a":1}', '{"a":2}'
BLANK = {"index": 1, "id": "", "type": "function", "function": {"name": None, "arguments": ""}}
UNLABELLED = chunk({"tool_calls": [{"function": {"name": "f", "arguments": A1}}]})


def assert_calls(entries, right, request=None):
    data = stream(OPEN, *entries, CALLED, DONE)
    exact = repaired(data, request)
    assert_exact(exact)
    assert calls(data, request) == calls(exact, request) == right
    assert fired(exact, request) == set()
    accumulator = tokenwire.Accumulator(request)
    updates = [update for each in (OPEN, *entries, CALLED) for update in accumulator.add(each)] + accumulator.end()
    assert [(update.name, update.arguments) for update in updates if update.type == "tool_call.finished"] == right


CALLS = {
    "twice at index 0 with no ids": ([call("", "f"), call(A1), call("", "f"), call(A2)], [("f", A1), ("f", A2)]),
    "twice under one id": (
        [call("", "f", "c"), call(A1), call("", "f", "c"), call('{"a":'), call("1}")],
        [("f", A1), ("f", A1)],
    ),
    "an opening echoed at the end": ([call(A1, "f", "c"), call("", "f", "c")], [("f", A1)]),
    "a new id and the name on every entry": (
        [call("", "f", "a"), call('{"a"', "f", "b"), call(":1}", "f", "c"), call("", "f", "d")],
        [("f", A1)],
    ),
    "indexes count named fragments": (
        [call("", "f", "c"), call('{"a"', "f", "c", 1), call(":1}", "f", "c", 2)],
        [("f", A1)],
    ),
    "only openings are numbered": (
        [call("", "f", "a"), call(A1), call("", "g", "b", 1), call('{"a"'), call(":2}")],
        [("f", A1), ("g", A2)],
    ),
    "sent again with other spacing": ([call('{"a":', "f", "c"), call("1}"), call('{"a": 1}', "f", "c")], [("f", A1)]),
    "like calls with no index or id": ([UNLABELLED, UNLABELLED], [("f", A1), ("f", A1)]),
    "a blank entry": ([call(A1, "f", "c"), chunk({"tool_calls": [BLANK]})], [("f", A1)]),
    "null arguments": ([call("null", "f", "c")], [("f", "{}")]),
    "a real null": ([call('{"a":', "f", "c"), call("null"), call("}")], [("f", '{"a":null}')]),
    "blank arguments": ([call(" ", "f", "c")], [("f", " {}")]),
}


@pytest.mark.parametrize("name", CALLS)
def test_tool_calls(name):
    assert_calls(*CALLS[name])


@pytest.mark.parametrize(
    ("pieces", "right"),
    [
        (["get", "get_ti", "get_time"], ["get_time"]),
        (["get_", "time", "time"], ["get_time"]),
        (["go_", "go_", "x"], ["go_go_x"]),
        (["re", "read"], ["reread"]),
        (["get_time", "read"], ["get_time", "read"]),
    ],
)
def test_the_offered_tools_settle_names(pieces, right):
    tools = [{"function": {"name": name}} for name in ("get_time", "go_go_x", "read", "reread")]
    assert_calls([call("", piece) for piece in pieces], [(name, "{}") for name in right], {"tools": tools})


@pytest.mark.parametrize(
    "fields", [{"tool_calls": [BLANK]}, {"tool_calls": [{}]}, {"function_call": {"name": "", "arguments": ""}}]
)
def test_an_empty_struct_is_no_call(fields):
    data = stream(OPEN, chunk({"content": "Hi", **fields}), STOP, DONE)
    assert repaired(data) == stream(OPEN, text("Hi"), STOP, DONE)


def test_an_empty_struct_is_no_error():
    empty = {"code": 0, "message": ""}
    data = stream(OPEN, text("Hi", error=empty), STOP, DONE)
    assert repaired(data) == stream(OPEN, text("Hi", native_error=empty), STOP, DONE)


@pytest.mark.parametrize("empty", [{}, {"code": 0, "message": ""}])
@pytest.mark.parametrize("asked", [None, {"messages": []}])
def test_an_empty_struct_beside_the_usage_is_no_error(empty, asked):
    data = stream(OPEN, text("Hi"), STOP, {**HEAD, "choices": [], "usage": USAGE, "error": empty}, DONE)
    exact = repaired(data, asked)
    assert exact.endswith(b"[DONE]\n\n")
    assert b'"error"' not in exact


@pytest.mark.parametrize("field", ["system_fingerprint", "service_tier"])
def test_a_field_of_a_dropped_chunk_is_repaired_before_it_moves(field):
    data = stream(OPEN, {**HEAD, "choices": [], field: 7}, text("Hi"), STOP, DONE)
    assert repaired(data) == stream(OPEN, text("Hi", **{f"native_{field}": 7}), STOP, DONE)


def test_an_error_is_seen_in_a_choice_that_is_not_in_a_list():
    assert_failed(repaired(stream(OPEN, {**HEAD, "choices": {"error": "Out of memory"}}, STOP, DONE)))


def test_a_call_with_fragments_of_its_own_takes_no_other_calls():
    opening = [OPEN, call("", "f", "c1"), call('{"a":1}'), call("", "g", "c2", 1), call("", index=1)]
    assert calls(stream(*opening, call('{"a":'), call("{}", index=1), CALLED, DONE))[1] == ("g", "{}")


@pytest.mark.parametrize(
    ("event", "said"),
    [
        ({"error_code": 336, "error_msg": "boom"}, "boom"),
        ({"errorMessage": "boom", "errorType": "Timeout"}, "boom"),
        ({"Error": {"Message": "boom"}}, "boom"),
        ({"internalServerException": {"message": "boom"}}, "boom"),
        ({"status": 503, "title": "boom"}, "boom"),
        ({"choices": None, "base_resp": {"status_code": 1002, "status_msg": "boom"}}, "boom"),
        (chunk(finish="stop", x_vendor={"error": "boom"}), "boom"),
        (chunk({"error": {"message": "boom"}}), "boom"),
        ([{"error": {"message": "boom"}}], "boom"),
        ({"error": {}}, "The server reported an error and gave no reason."),
    ],
    ids=range(10),
)
def test_done_does_not_hide_an_error_of_any_spelling(event, said):
    data = stream(OPEN, text("Hi"), event, DONE)
    partial, error = outcome([data])
    assert (partial["choices"][0]["message"]["content"], error["message"]) == ("Hi", said)
    assert_failed(repaired(data))


@pytest.mark.parametrize(
    "event",
    [
        {**HEAD, "choices": [], "base_resp": {"status_code": 0, "status_msg": ""}},
        {"error_code": 0, "status": 200},
        text("", content_filter_results={"error": {"message": "The contents are not filtered"}}),
    ],
)
def test_a_vendors_status_is_no_failure(event):
    assert message(stream(OPEN, text("Hi"), event, STOP, DONE))["content"] == "Hi"


@pytest.mark.parametrize(
    "entry", [{"delta": {"finish_reason": "length"}}, {"finishReason": "LENGTH"}, {"stop_reason": "max_tokens"}]
)
def test_a_misplaced_length_does_not_become_stop(entry):
    data = stream(OPEN, text("Hi"), {**HEAD, "choices": [{"index": 0, **entry}]}, DONE)
    assert assert_exact(repaired(data))[-1]["choices"][0]["finish_reason"] == "length"


def test_tool_calls_do_not_finish_as_a_function_call():
    entries = [OPEN, call("", "f", "c"), call(A1)]
    assert repaired(stream(*entries, chunk(finish="function_call"), DONE)) == stream(*entries, CALLED, DONE)


def test_usage_in_camel_case():
    data = stream(OPEN, chunk(finish="stop", usage={"promptTokens": 3, "completionTokens": 2}), DONE)
    assert tokenwire.accumulate([data])["usage"].items() >= USAGE.items()


def test_characters_are_joined_in_nested_text():
    def half(piece):
        return chunk({"reasoning_details": [{"index": 0, "text": piece}], "function_call": {"arguments": piece}})

    whole = message(repaired(stream(OPEN, half("a\ud83d"), half("\udc22"), STOP, DONE)))
    assert whole["reasoning_details"][0]["text"] == whole["function_call"]["arguments"] == "a🐢"


def test_a_custom_tool_finishes_with_its_name_and_input():
    opening = {"index": 0, "id": "c", "type": "custom", "custom": {"name": "shell", "input": "l"}}
    accumulator = tokenwire.Accumulator()
    for entry in (opening, {"index": 0, "custom": {"input": "s"}}):
        accumulator.add(chunk({"tool_calls": [entry]}))
    assert accumulator.add(CALLED) == [tokenwire.ToolCallFinished(0, 0, "c", "shell", "ls")]


CLEAN = stream(OPEN, text("Hi"), STOP, DONE)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(b"data:", b"\xef\xbb\xbfdata:"),
        CLEAN.replace(b"data:", b"[12:00:01] INFO data:"),
        CLEAN.replace(b"data:", b"Data :"),
        b"  % Total\n\r100  1 --:--:--  0" + CLEAN,
        b"* Connected\n} [9 bytes data]\n< HTTP/1.1 200 OK\n< \n{ [5 bytes data]\n" + CLEAN + b"* Closing\n",
        CLEAN.replace(b"\n\n", b'\n\nevent: ping\ndata: {"message":"alive"}\n\nevent: ping\ndata: 17\n\n'),
        CLEAN.replace(b"\n\n", b'\nmetadata: {"error":"none"}\n\n'),
    ],
    ids=range(7),
)
def test_noise_around_events_loses_no_text(saved):
    assert repaired(saved) == CLEAN


def test_a_prompt_after_an_answer_with_no_newline():
    answer = {"choices": [{"message": {"content": "Hi"}}]}
    assert message(json.dumps(answer).encode() + b"me@host:~$ ")["content"] == "Hi"


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        (b"event: error\n\n" + stream(DONE), "no reason"),
        (b'event: stream_error\ndata: {"reason":"boom"}\n\n' + stream(DONE), "boom"),
        (b'data: {"reason":"boom"}\nevent: error\n\n' + stream(DONE), "boom"),
        (stream(STOP) + b"event: error\ndata: boom", "boom"),
    ],
    ids=range(4),
)
def test_an_event_named_error_fails_the_stream(ending, said):
    data = stream(OPEN, text("Hi")) + ending
    assert said in outcome([data])[1]["message"]
    assert_failed(repaired(data))


def test_a_saved_refusal_names_its_status():
    assert "502 Bad Gateway" in outcome([b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>"])[1]["message"]


def test_a_failed_stream_keeps_usage_that_came_with_no_text():
    exact = repaired(stream(legacy("", "length"), {**legacy(""), "choices": [], "usage": USAGE}, {"error": "x"}))
    assert (repaired(exact), outcome([exact])[0]["usage"]) == (exact, USAGE)


@given(st.data(), st.text("aé語🐢💩", min_size=1))
def test_characters_cut_across_events_are_joined(data, whole):
    as_bytes = [stream(text("@")).replace(b"@", piece) for piece in data.draw(cut_up(whole.encode()))]
    units = whole.encode("utf-16-be")
    as_halves = [stream(text(chr(int.from_bytes(units[at : at + 2])))) for at in range(0, len(units), 2)]
    for events in (as_bytes, as_halves):
        assert message(repaired(stream(OPEN) + b"".join(events) + stream(STOP, DONE)))["content"] == whole


def test_bytes_that_make_no_character_are_replaced_in_every_field():
    data = stream(OPEN, chunk({"content": "@a@", "note": "@"}), STOP, DONE).replace(b"@", b"\xe8")
    assert (message(data)["content"], message(data)["note"]) == ("\ufffda\ufffd", "\ufffd")
