"""Kinds of fault beyond the cases, each with its right result."""

import json

import pytest

import tokenwire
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
from tokenwire.wire.chat.answer import repair_answer
from tokenwire.wire.repair import Repairer

OPEN, STOP, CALLED = chunk(ROLE), chunk(finish="stop"), chunk(finish="tool_calls")
CLEAN = stream(OPEN, text("Hi"), text(" there"), STOP, DONE)
USAGE_CHUNK = {**HEAD, "choices": [], "usage": USAGE}
ASKS, SILENT = {"messages": [], "stream_options": {"include_usage": True}}, {"messages": []}


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.rstrip(),
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\ndata: a header\r\nerror: another\r\n\r\n" + CLEAN,
        b"\n\n$ curl -N localhost\n" + CLEAN.replace(b"data:", b"  data:").replace(b"\n", b" \n"),
        CLEAN.replace(b"data: ", b"").replace(b"\n\n", b"\n"),
        CLEAN.replace(b"data: [DONE]", b"").replace(b"data: ", b"").strip(),
        CLEAN.replace(b"\n\n", b""),
        CLEAN.replace(b"data:", b"id: 1\nevent: message\ndata:"),
        json.dumps([OPEN, text("Hi"), text(" there"), STOP], indent=2).encode(),
        stream(OPEN, "ping", text("Hi"), "", {"type": "ping"}, text(" there"), STOP) + b"data: [DO",
    ],
    ids=range(11),
)
def test_captures_as_people_save_them(saved):
    assert repaired(saved) == CLEAN


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        (b"", "before its finish"),
        (stream(text(" more"))[:-20], "before its finish"),
        (stream({"object": "error", "message": "oom", "code": 500}, DONE), "oom"),
        (stream({"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}), "busy"),
        (stream({"detail": "bad gateway"}, STOP, DONE), "bad gateway"),
        (stream({"code": 429, "message": "slow down"}), "slow down"),
        (stream({**HEAD, "choices": [{"index": 0, "delta": {}, "error": {"message": "lost"}}]}, DONE), "lost"),
        (stream(STOP, {"error": "late"}, DONE), "late"),
        (stream(chunk(finish="abort"), DONE), "abort"),
        (stream("Internal Server Error", STOP, DONE), "Internal Server Error"),
        (stream('{"choices":[{"delta":{"content":"cut', STOP, DONE), "not JSON"),
        (b"event: error\ndata: it broke\n\n" + stream(DONE), "it broke"),
        (b'{"error": {"message": "bare"}}', "bare"),
        (stream(call('{"a":', "f", "c1"), DONE), "middle of a tool call"),
        (stream(call("{}", id="c1"), CALLED, DONE), "no name"),
        (stream("[" * 100_000 + "]" * 100_000), "nested"),
        (stream('{"a":' * 200 + "1" + "}" * 200), "nested"),
    ],
    ids=range(17),
)
def test_a_failure_never_looks_like_success(ending, said):
    data = stream(OPEN, text("Hi")) + ending
    partial, error = outcome([data])
    assert said in error["message"]
    assert partial["choices"][0]["message"]["content"] == "Hi"
    assert_failed(repaired(data))


def test_an_iterator_that_raises_keeps_the_partial_answer():
    def dying():
        yield stream(OPEN, text("Hi"))
        raise ConnectionResetError("peer left")

    with pytest.raises(tokenwire.StreamError, match="peer left") as caught:
        tokenwire.accumulate(dying())
    assert caught.value.partial["choices"][0]["message"]["content"] == "Hi"
    assert isinstance(caught.value.__cause__, ConnectionResetError)


def test_an_endless_line_is_refused_at_the_limit():
    def endless():
        yield b"data: "
        while True:
            yield b"x" * 2**20

    assert "larger than" in outcome(endless())[1]["message"]


@pytest.mark.parametrize(
    ("reasons", "right"),
    [
        (["length", "stop"], "length"),
        (["stop", "length"], "length"),
        (["MAX_TOKENS"], "length"),
        (["", None], "stop"),
        (["SAFETY"], "content_filter"),
        (["end_turn"], "stop"),
    ],
)
def test_finish_reasons(reasons, right):
    data = stream(OPEN, *(text("a", reason) for reason in reasons), DONE)
    assert assert_exact(repaired(data))[-1]["choices"][0]["finish_reason"] == right


@pytest.mark.parametrize(
    ("entries", "right"),
    [
        # Real nesting that looks like a snapshot.
        ([call('{"a":', "f", "c1"), call('{"a":'), call('{"a":1}}}')], [("f", '{"a":{"a":{"a":1}}}')]),
        ([call('{"a":', "f", "c1"), call('{"a":1}')], [("f", '{"a":1}')]),
        ([call('{"n":18', "f", "c1"), call("3"), call("3"), call("}")], [("f", '{"n":1833}')]),
        ([call('{"a"', "f", "c1"), call(":1}"), call('{"a":1}', "f", "c1")], [("f", '{"a":1}')]),
        ([call("{}", "f", "c1"), call('{"a"'), call(":1}")], [("f", '{"a":1}')]),
        ([call('{"a":1}', "f", "c1"), call("{}")], [("f", '{"a":1}')]),
        ([call("", "f", "c1"), call("", "g", "c2", 1), call("{}", index=1)], [("f", "{}"), ("g", "{}")]),
        ([call('{"a":1}', "f"), call('{"a":2}', "f")], [("f", '{"a":1}'), ("f", '{"a":2}')]),
        ([call("{}", "f", "same"), call("{}", "f", "same", 1)], [("f", "{}"), ("f", "{}")]),
        (
            [call("{", "f", "c1"), call("{", "g", "c2"), call("}", id="c1"), call("}", id="c2")],
            [("f", "{}"), ("g", "{}")],
        ),
        ([call("", "f", "c1"), call('{"a"', index=1), call(":1}", index=2)], [("f", '{"a":1}')]),
        ([call('{"a"', "f", "c1"), call(":1}", "f", "c2")], [("f", '{"a":1}')]),
        ([call('{"a"', id="c1"), call(":1}", "f")], [("f", '{"a":1}')]),
        ([call("{}", "f", "c1", 10**9)], [("f", "{}")]),
        ([call('{"a":"\ud83d', "f", "c1"), call('\udc22"}')], [("f", '{"a":"🐢"}')]),
    ],
    ids=range(15),
)
def test_tool_calls(entries, right):
    data = stream(OPEN, *entries, CALLED, DONE)
    assert calls(data) == calls(repaired(data)) == right
    assert len({each["id"] for each in message(data)["tool_calls"]}) == len(right)
    indexes = [
        entry["index"]
        for each in assert_exact(repaired(data))
        for entry in each["choices"][0]["delta"].get("tool_calls", ())
    ]
    assert indexes == sorted(indexes)


def test_a_thought_signature_survives_on_its_call():
    extra = {"google": {"thought_signature": "abc"}}
    data = stream(call("{}", "f", "c1", finish="stop", extra_content=extra), DONE)
    assert message(repaired(data))["tool_calls"][0]["extra_content"] == extra


def test_a_named_tool_keeps_its_stop():
    data = stream(OPEN, call("", "f", "c1"), call("{}"), STOP, DONE)
    assert repaired(data, {"tool_choice": {"type": "function", "function": {"name": "f"}}}) == data


@pytest.mark.parametrize(
    ("entries", "right"),
    [
        ([text("a", index=0), text("b", index=1), text("c", "stop", 2)], ["abc"]),
        ([chunk({**ROLE, "content": str(n)}, index=n) for n in range(1, 12)], ["1234567891011"]),
        ([text("a", index=10**9), text("b", "stop", 10**9)], ["ab"]),
        ([text("a"), text("x", index=1), text("b", "stop"), text("y", "stop", 1)], ["ab", "xy"]),
        ([text("x", index=1), text("a"), text("b", "stop"), text("y", "stop", 1)], ["ab", "xy"]),
        ([text("a", "stop"), text("x", "stop", 1)], ["a", "x"]),
    ],
    ids=range(6),
)
def test_choices_are_told_from_token_counters(entries, right):
    exact = repaired(stream(*entries, DONE))
    assert_exact(exact)
    assert [choice["message"]["content"] for choice in tokenwire.accumulate([exact])["choices"]] == right


def test_a_choice_that_never_came_is_a_truncation_unless_done_says_otherwise():
    assert "1 of 2" in outcome([stream(OPEN, STOP)], {"n": 2})[1]["message"]
    assert fired(stream(OPEN, STOP, DONE), {"n": 2}) == {"choices-fewer"}


def test_usage_follows_the_request():
    data = stream(OPEN, text("Hi", "stop", usage=USAGE), DONE)
    assert [each["usage"] for each in assert_exact(repaired(data, ASKS))] == [None, None, None, USAGE]
    assert b"usage" not in repaired(data, SILENT)
    assert tokenwire.accumulate([data], SILENT)["usage"] == USAGE
    on_finish = Repairer(SILENT, usage_on_finish=True).feed(stream(OPEN, STOP, USAGE_CHUNK, DONE))
    assert on_finish == stream(OPEN, {**STOP, "usage": USAGE}, DONE)


def test_usage_is_never_invented():
    zeros = dict.fromkeys(USAGE, 0)
    data = stream(*({**each, "usage": zeros} for each in (OPEN, text("Hi"), STOP)), DONE)
    assert {"usage-zero", "usage-repeated"} <= fired(data)
    assert "usage" not in tokenwire.accumulate([data])
    assert "usage" not in tokenwire.accumulate([stream(OPEN, chunk(finish="stop", usage={"prompt_tokens": 3}), DONE)])


def test_legacy_streams():
    exact = stream(legacy("a"), legacy("b", "length"), DONE)
    assert repaired(exact) == exact
    assert repaired(stream(legacy("a", "length"), legacy("b", "length"))) == stream(
        legacy("a"), legacy("b"), legacy("", "length"), DONE
    )
    assert repaired(stream(legacy("a", "stop"))) == stream(legacy("a"), legacy("", "stop"), DONE)
    assert outcome([repaired(stream(legacy("a", "length"), {"error": "x"}))])[0]["choices"][0]["text"] == "a"


def test_an_infinite_logprob_becomes_json():
    entry = {"index": 0, "delta": {"content": "a"}, "logprobs": {"content": [{"token": "a", "logprob": float("-inf")}]}}
    chunks = assert_exact(repaired(stream({**HEAD, "choices": [entry]}, DONE)))
    token = {"token": "a", "logprob": -9999.0, "bytes": None, "top_logprobs": []}
    assert chunks[0]["choices"][0]["logprobs"] == {"content": [token], "refusal": None}


def test_padded_audio_joins_as_audio():
    pieces = [chunk({"audio": {"id": "a1", "data": data, "transcript": "la"}}) for data in ("YQ==", "Yg==")]
    assert message(stream(*pieces, DONE))["audio"] == {"id": "a1", "data": "YWI=", "transcript": "lala"}


def test_text_leaves_as_it_comes_and_only_the_finish_waits():
    repairer = Repairer(SILENT)
    assert repairer.feed(stream(OPEN)) == stream(OPEN)
    assert repairer.feed(stream(text("Hi", "stop"))) == stream(text("Hi"))
    assert repairer.end() == stream(STOP, DONE)


def test_a_call_opens_at_once_when_the_request_vouches_for_its_name():
    tools = [{"function": {"name": "f", "parameters": {"required": ["a"]}}}]
    opening = stream(OPEN, call("", "f", "c1"))
    assert Repairer({**SILENT, "tools": tools}).feed(opening) == opening


def test_findings_are_folded_and_placed():
    data = stream(OPEN, text("a b"), *[chunk({**ROLE, "content": "ab"})] * 3, STOP, DONE)
    (finding,) = tokenwire.check([data])
    assert (finding.rule, finding.severity, finding.event, finding.count) == ("role-repeated", "error", 3, 3)
    assert (finding.actual, finding.breaks, finding.repaired) == ('{"role":"assistant"}', ("openai-python",), True)


@pytest.mark.parametrize(
    ("pieces", "rules"),
    [
        ("Hello there", {"character-at-a-time"}),
        ("12345678901234567890", set()),
        ("你好世界你好世界你好世界", set()),
        (["Bye", "<|im_", "end|>", "\n"], {"marker-leaked"}),
        (["The", " </s>", " tag"], set()),
    ],
)
def test_faults_of_the_text_itself(pieces, rules):
    assert fired(stream(OPEN, *map(text, pieces), STOP, DONE)) == rules


def test_whole_answers_are_repaired_or_left_alone():
    choice = {
        "index": 0,
        "message": {**ROLE, "content": "Hi", "refusal": None},
        "logprobs": None,
        "finish_reason": "stop",
    }
    good = json.dumps({**HEAD, "object": "chat.completion", "choices": [choice], "usage": USAGE}, indent=1).encode()
    assert repair_answer(good, SILENT)[:2] == (good, [])
    assert json.loads(repair_answer(stream(OPEN, text("Hi"), STOP, USAGE_CHUNK, DONE), SILENT)[0]) == json.loads(good)
    called = {"message": {"content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}] * 2}}
    exact, (finding,), _ = repair_answer(json.dumps({"choices": [called], "vendor": 1}).encode(), SILENT)
    (choice,) = json.loads(exact)["choices"]
    assert [each["function"]["arguments"] for each in choice["message"]["tool_calls"]] == ['{"a":1}'] * 2
    assert (choice["finish_reason"], choice["message"]["content"], finding.rule) == ("tool_calls", None, "answer-shape")
    with pytest.raises(tokenwire.StreamError, match="no such model"):
        repair_answer(b'{"error": "no such model"}', SILENT)


@pytest.mark.parametrize("field", ["id", "model"])
def test_a_huge_name_is_not_copied_into_every_chunk(field):
    data = stream(chunk(ROLE, **{field: "x" * 100_000}), *[text("a")] * 100, chunk(finish="stop"), DONE)
    exact = b"".join(tokenwire.repair(data))
    assert_exact(exact)
    assert len(exact) < len(data)


def test_an_error_keeps_its_position_behind_chunks_that_were_held():
    data = stream(text("a", index=0), text("b", index=1), {"error": {"message": "Gone."}})
    assert {finding.rule: finding.event for finding in tokenwire.check(data)}["stream-failed"] == 3
