"""Streams that contradict themselves or their request."""

import json

import pytest

import tokenwire
from tests.support import cases
from tests.wire.streams import (
    DONE,
    HEAD,
    ROLE,
    USAGE,
    assert_exact,
    call,
    calls,
    chunk,
    fired,
    message,
    outcome,
    repaired,
    stream,
    text,
    through_the_sdk,
)
from tokenwire.wire.chat.answer import repair_answer

CALLED = chunk(finish="tool_calls")
STOP = chunk(finish="stop")


def asking(*names, history=(), **fields):
    tools = [{"type": "function", "function": {"name": name, "parameters": {"required": ["a"]}}} for name in names]
    past = [{"role": "tool", "tool_call_id": each, "content": ""} for each in history]
    return {"messages": [{"role": "user", "content": "Hi"}, *past], "tools": tools, **fields}


def calling(*names, arguments='{"a":1}', end=(CALLED,)):
    entries = [each for n, name in enumerate(names) for each in (call("", name, f"c{n}", n), call(arguments, index=n))]
    return stream(chunk(ROLE), *entries, *end, DONE)


def found(data, request=None):
    return {(finding.rule, finding.event) for finding in tokenwire.check([data], request)}


def finish(data, request=None):
    return tokenwire.accumulate([data], request)["choices"][0]["finish_reason"]


@pytest.mark.parametrize("name", cases.AGENTS)
def test_case(name):
    data, expected = cases.load(name)
    options = {"request": expected.get("request"), "parse_markup": expected.get("parse_markup", False)}
    cases.assert_right(tokenwire.accumulate([data], **options), expected)
    exact = b"".join(tokenwire.repair([data], **options))
    assert b"".join(tokenwire.repair([exact], **options)) == exact
    by_sdk = through_the_sdk(assert_exact(exact))
    by_sdk["choices"][0]["message"]["content"] = by_sdk["choices"][0]["message"]["content"] or None
    cases.assert_right(by_sdk, expected)
    assert fired(data, options["request"]) and not fired(exact, options["request"])


@pytest.mark.parametrize(
    ("data", "request_", "rule", "event"),
    [
        (calling("g"), asking("f"), "tool-not-offered", 2),
        (calling("f"), asking(), "tool-not-offered", 2),
        (calling("GET"), asking("get", "Get"), "tool-not-offered", 2),
        (calling("get"), asking("get_time"), "tool-not-offered", 2),
        (calling("other.f"), asking("f"), "tool-not-offered", 2),
        (calling("f"), asking("f", tool_choice="none"), "tool-choice-ignored", 2),
        (calling("f"), asking("f", "g", tool_choice={"function": {"name": "g"}}), "tool-choice-ignored", 2),
        (stream(chunk(ROLE), text("No."), STOP, DONE), asking("f", tool_choice="required"), "tool-choice-ignored", 3),
        (calling("f", "f"), asking("f", parallel_tool_calls=False), "tool-calls-parallel", 4),
        (calling("f", arguments='{"b":1}'), asking("f"), "tool-arguments-unfit", 3),
        (calling("f", arguments=json.dumps('{"a":1}')), None, "tool-arguments-unfit", 3),
        (stream(chunk(ROLE), STOP, DONE), asking(), "answer-empty", 2),
        (stream(chunk({**ROLE, "reasoning": "Hm."}), STOP, DONE), None, "answer-empty", 2),
        (stream(chunk(ROLE), text("Four "), text("socks"), text("Four socks"), STOP, DONE), None, "text-repeated", 4),
        (stream(chunk(ROLE), text("Hm.</think>"), text("\n\nHi"), STOP, DONE), None, "thinking-unopened", 2),
    ],
)
def test_what_is_ambiguous_is_reported_and_left_alone(data, request_, rule, event):
    assert found(data, request_) == {(rule, event)}
    assert repaired(data, request_) == data


@pytest.mark.parametrize(
    ("data", "request_"),
    [
        (calling("f"), asking("f", tool_choice="required", parallel_tool_calls=False, history=["other"])),
        (calling("functions.f"), asking("f", "functions.f")),
        (calling("search"), {**asking(), "tools": [{"type": "web_search"}]}),
        (stream(chunk(ROLE), text("I"), chunk(finish="length"), DONE), asking("f", tool_choice="required")),
        (stream(chunk({**ROLE, "reasoning": "Hm"}), chunk(finish="length"), DONE), asking()),
        (stream(chunk({**ROLE, "images": [{"url": "x"}]}), STOP, DONE), asking()),
        (stream(chunk(ROLE), *map(text, ("18", "3", "183")), STOP, DONE), None),
        (stream(chunk(ROLE), *map(text, ("ha", "ha", "haha")), STOP, DONE), None),
        (stream(chunk(ROLE), *map(text, (" knock", " knock")), STOP, DONE), None),
        (stream(chunk(ROLE), text("Close it with `</think>`."), STOP, DONE), None),
    ],
)
def test_what_only_looks_wrong_is_exact(data, request_):
    assert (fired(data, request_), repaired(data, request_)) == (set(), data)


@pytest.mark.parametrize(
    "name", ["functions.get", "GET", " get\n", "get<|channel|>commentary", "functions.get:0", "get</arg_value>"]
)
def test_a_name_that_can_mean_one_tool_becomes_it(name):
    request = asking("get", "get_all")
    assert found(calling(name), request) == {("tool-name-altered", 2)}
    assert repaired(calling(name), request) == calling("get")
    again = stream(call('{"a"', name, "c"), call(":1}", name, "c"), call('{"a":2}', name, "d", 1), CALLED, DONE)
    assert calls(again, request) == [("get", '{"a":1}'), ("get", '{"a":2}')]


def test_a_name_in_pieces_is_judged_whole():
    pieces = [call("", "functions.get", "c"), call("", "_all"), call('{"a":1}')]
    assert calls(stream(*pieces, CALLED, DONE), asking("get", "get_all")) == [("get_all", '{"a":1}')]


def test_an_id_from_the_history_is_replaced_in_every_turn():
    data, history = stream(call('{"a"', "f", "c0"), call(":1}", "f", "c0"), CALLED, DONE), ["c0"]
    for _ in range(3):
        (made,) = message(data, asking("f", history=history))["tool_calls"]
        assert made["id"] not in history and made["function"]["arguments"] == '{"a":1}'
        history.append(made["id"])


def test_a_call_cut_at_the_token_limit_finishes_with_length():
    data = calling("f", arguments='{"a":"lo', end=(CALLED, {**HEAD, "choices": [], "usage": USAGE}))
    assert finish(data, asking("f", max_tokens=2)) == "length"
    assert ("finish-hides-length", 4) in found(data, asking("f", max_tokens=2))
    assert finish(data, asking("f", max_tokens=3)) == "tool_calls"


@pytest.mark.parametrize(
    ("delta", "given", "true"),
    [
        ({"reasoning": "Hm"}, "stop", "length"),
        ({"content": "I"}, "tool_calls", "length"),
        ({"content": "I"}, "stop", "stop"),
    ],
)
def test_an_answer_that_breaks_off_at_the_token_limit_finishes_with_length(delta, given, true):
    data = stream(chunk(ROLE | delta), chunk(finish=given), {**HEAD, "choices": [], "usage": USAGE}, DONE)
    assert finish(data, asking("f", max_tokens=2)) == true


def test_a_whole_answer_meets_the_same_rules():
    whole = tokenwire.accumulate([calling("F")])
    body, findings, _ = repair_answer(json.dumps(whole).encode(), asking("f", history=["c0"]))
    (made,) = json.loads(body)["choices"][0]["message"]["tool_calls"]
    assert made["function"]["name"] == "f" and made["id"] != "c0"
    assert {finding.rule for finding in findings} == {"tool-id-reused", "tool-name-altered"}


@pytest.mark.parametrize(
    "ping",
    [
        {"message": "ping"},
        {"type": "ping", "message": "The model is loading."},
        {"type": "keep_alive", "error": None},
        {"event": "heartbeat", "ts": 1},
        {"object": "keep-alive", "choices": []},
        {"status": "processing", "message": "Please wait."},
        {"detail": "ping - 2025-04-12T01:35:43Z"},
        {"keepalive": True},
        json.dumps(": OPENROUTER PROCESSING"),
        {**text(""), "id": "chatcmpl-keepalive", "model": "keepalive"},
    ],
    ids=str,
)
def test_a_keep_alive_is_dropped(ping):
    clean = [chunk(ROLE), text("Hi"), STOP]
    data = stream(*(item for each in clean for item in (ping, each)), DONE)
    assert (repaired(data), fired(data)) == (stream(*clean, DONE), {"event-not-a-chunk"})


@pytest.mark.parametrize(
    "failure",
    [
        {"message": "ping timed out"},
        {"type": "ping", "error": "lost"},
        {"message": "ping", "code": 503},
        {"status": "failed", "message": "processing"},
        {"message": "Error processing"},
    ],
    ids=str,
)
def test_a_failure_that_speaks_of_pings_is_a_failure(failure):
    assert outcome([stream(chunk(ROLE), text("Hi"), failure, STOP, DONE)])[1]
