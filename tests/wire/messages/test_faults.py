import json

import pytest

import tokenwire
from tests.wire import streams as chat
from tests.wire.messages.events import (
    ERROR,
    MESSAGE,
    PING,
    START,
    STOP,
    TEXT,
    THINKING,
    assert_exact,
    block,
    delta,
    ending,
    parsed,
    start,
    stop,
    stream,
    through_the_sdk,
    tool,
)
from tests.wire.streams import fired, outcome, repaired
from tokenwire.wire.messages.rules import MESSAGES_RULES
from tokenwire.wire.repair import Repairer

HI, END, CALLED = block(0, TEXT, "H", "i"), [ending(), STOP], [ending("tool_use"), STOP]
A, B = tool(), tool("toolu_2", "g")
A1, SIGNED = tool(input={"a": 1}), {**THINKING, "thinking": "Hm", "signature": "s"}
SAYS_HI = [{"type": "text", "text": "Hi"}]


def called(call, **arguments):
    return {**call, "input": arguments}


def started(**fields):
    return {**START, "message": MESSAGE | fields}


# The rule, the position that it points at, the events and the content that they mean.
REPAIRED = [
    ("message-start-missing", 1, [*HI, *END], SAYS_HI),
    ("message-start-repeated", 2, [START, START, *HI, *END], SAYS_HI),
    ("message-start-fields", 1, [started(id="", role=None), *HI, *END], SAYS_HI),
    ("message-start-fields", 1, [started(content=SAYS_HI), *END], SAYS_HI),
    ("message-usage-missing", 6, [START, *HI, {**ending(), "usage": None}, STOP], SAYS_HI),
    ("ping-before-start", 1, [PING, START, *HI, *END], SAYS_HI),
    ("block-start-missing", 2, [START, *HI[1:], *END], SAYS_HI),
    ("block-start-repeated", 3, [START, start(0, A), *block(0, A, "{}"), *CALLED], [A]),
    ("block-left-open", 5, [START, *HI[:-1], *END], SAYS_HI),
    (
        "block-left-open", 3,
        [START, start(0, A), start(1, B), delta(1, "input_json", '{"b":'), delta(0, "input_json", '{"a":1}'),
         delta(1, "input_json", "2}"), stop(1), stop(0), *CALLED],
        [called(A, a=1), called(B, b=2)],
    ),
    (
        "block-left-open", 4,
        [START, start(0, THINKING), delta(0, "thinking", "Hm"), *block(1, A), delta(0, "signature", "s"), *CALLED],
        [{**THINKING, "thinking": "Hm", "signature": "s"}, A],
    ),
    ("block-stop-stray", 6, [START, *HI, stop(0), *END], SAYS_HI),
    ("block-index", 6, [START, *HI, *block(0, A), *CALLED], [*SAYS_HI, A]),
    ("block-not-empty", 2, [START, *block(0, {**TEXT, "text": "H"}, "i"), *END], SAYS_HI),
    ("block-not-empty", 2, [START, *block(0, called(A, a=1), '{"a":', "1}"), *CALLED], [called(A, a=1)]),
    (
        "block-delta-type", 4,
        [START, start(0, A), delta(0, "input_json", '{"a":'), delta(0, "text", "Hi"), delta(0, "input_json", "1}"),
         stop(0), *CALLED],
        [called(A, a=1), *SAYS_HI],
    ),
    (
        "signature-early", 4,
        [START, start(0, THINKING), delta(0, "signature", "s"), delta(0, "thinking", "Hm"), stop(0), *END],
        [{**THINKING, "thinking": "Hm", "signature": "s"}],
    ),
    ("block-start-repeated", 3, [START, start(0, TEXT), *HI, *END], SAYS_HI),
    ("block-start-repeated", 3, [START, start(0, A), *block(0, A1), *CALLED], [A1]),
    ("block-start-repeated", 5, [START, *block(0, A, '{"a":'), *block(0, A, "1}"), *CALLED], [A1]),
    ("block-start-repeated", 4, [START, *block(0, A), *block(1, tool("", ""), '{"a":1}'), *CALLED], [A1]),
    ("message-start-repeated", 4, [START, *HI[:2], START, *HI[2:], *END], SAYS_HI),
    (
        "block-delta-late", 6,
        [START, *block(0, THINKING, "Hm"), PING, delta(0, "signature", "s"), *block(1, A), *CALLED], [SIGNED, A],
    ),
    ("block-delta-late", 4, [START, *block(0, A), *block(0, A, '{"a":', "1}")[1:-1], *CALLED], [A1]),
    ("block-index", 7, [START, *HI, start(1, A), delta(0, "input_json", '{"a":1}'), stop(1), *CALLED], [*SAYS_HI, A1]),
    ("tool-input-cumulative", 4, [START, *block(0, A, '{"a":', '{"a":1', '{"a":1}'), *CALLED], [A1]),
    ("tool-input-cumulative", 4, [START, *block(0, A, "{}", '{"a":', "1}"), *CALLED], [A1]),
    ("tool-input-cumulative", 5, [START, *block(0, A, '{"a":', "1}", '{"a": 1}'), *CALLED], [A1]),
    ("tool-input-blank", 3, [START, *block(0, A, "null"), *CALLED], [A]),
    ("stop-reason-foreign", 6, [START, *HI, ending("END_TURN"), STOP], SAYS_HI),
    ("event-empty", 6, [START, *HI, b'data: {"choices": [], "cost": "0"}\n\n', *END], SAYS_HI),
    ("after-end", 8, [START, *HI, *END, *block(1, A), *CALLED], [*SAYS_HI, A]),
    ("tool-input-blank", 3, [START, *block(0, A, " ", "{}"), *CALLED], [A]),
    ("stop-reason-missing", 6, [START, *HI, STOP], SAYS_HI),
    ("stop-reason-foreign", 4, [START, *block(0, A), ending("tool_calls"), STOP], [A]),
    ("stop-reason-belied", 4, [START, *block(0, A), *END], [A]),
    ("stop-reason-belied", 6, [START, *HI, *CALLED], SAYS_HI),
    ("stop-reason-early", 7, [START, *HI, ending(), *block(1, A), *CALLED], [*SAYS_HI, A]),
    ("message-delta-repeated", 7, [START, *HI[:2], ending(None), *HI[2:], *END], SAYS_HI),
    ("message-stop-missing", 6, [START, *HI, ending()], SAYS_HI),
    ("surrogate-split", 3, [START, *block(0, TEXT, "\ud83d", "\udc22"), *END], [{**TEXT, "text": "🐢"}]),
    ("event-type-missing", 7, [START, *HI, ending(), b"event: message_stop\ndata: {\"a\": 1}\n\n"], SAYS_HI),
    ("event-name", 7, [START, *HI, ending(), stream(STOP).replace(b"\n", b"\n\n", 1)], SAYS_HI),
    ("done-sent", 8, [START, *HI, *END, b"data: [DONE]\n\n"], SAYS_HI),
    ("after-end", 8, [START, *HI, *END, START, *HI, *END], SAYS_HI),
]  # fmt: skip
FAILED = [
    ("tool-use-unnamed", [START, *block(0, tool(name="")), *CALLED]),
    ("tool-use-unnamed", [START, delta(0, "input_json", "{}"), *CALLED]),
    ("tool-input-invalid", [START, *block(0, A, '{"a":'), *CALLED]),
    ("tool-input-invalid", [START, *block(0, A, "[1]"), STOP]),
    ("cut-short", [START, *block(0, A, '{"a":')]),
    ("cut-short", [START, *HI, b"data: [DONE]\n\n"]),
    ("cut-short", [START, ending(), *HI]),
    ("cut-short", [START, *HI, ending(None)]),
    ("cut-short", [START, start(0, A), STOP]),
    ("stream-failed", [START, *block(0, A), *CALLED, ERROR]),
    ("stream-failed", [START, *HI, ending("network_error"), STOP]),
    ("stream-failed", [START, *HI, {**ending(), "delta": {"stop_reason": "end_turn", "error": "Busy."}}, STOP]),
    ("second-answer", [START, *HI[:2], START, *HI, *END]),
    ("stream-failed", [START, *HI, ending("error"), STOP]),
    ("stream-failed", [START, start(0, A), *CALLED, b"data: [DONE]\n\n", ERROR]),
    ("error-event-shape", [START, *HI, *END, b'data: {"error": {"message": "Busy."}}\n\n']),
    ("error-event-shape", [START, *HI, b"event: error\ndata: Busy.\n\n"]),
    ("error-event-shape", [START, *HI, b"event: error\n\n", *END]),
    ("json-invalid", [START, HI[0], b"data: {oops}\n\n", *HI[1:], *END]),
    ("json-invalid", [START, HI[0], {**HI[1], "delta": {"type": "text_delta", "content": "Hi"}}, *END]),
]


@pytest.mark.parametrize(("rule", "position", "events", "content"), REPAIRED, ids=[each[0] for each in REPAIRED])
def test_a_fault_is_found_and_repaired(rule, position, events, content):
    data = stream(*events)
    assert {finding.rule: finding.event for finding in tokenwire.check(data)}.get(rule) == position
    exact = repaired(data)
    assert_exact(exact)
    assert repaired(exact) == exact and not [finding for finding in tokenwire.check(exact) if finding.repaired]
    reason = "tool_use" if any("input" in each for each in content) else "end_turn"
    for message in (tokenwire.accumulate(data), through_the_sdk(exact)):
        blocks = [{key: each[key] for key in each.keys() - {"parsed_output"}} for each in message["content"]]
        assert (blocks, message["stop_reason"]) == (content, reason)


@pytest.mark.parametrize(("rule", "events"), FAILED, ids=[each[0] for each in FAILED])
def test_a_failure_ends_in_an_error_and_closes_no_call(rule, events):
    data = stream(*events)
    answer, error = outcome([data])
    assert rule in fired(data) and error["message"] and answer["stop_reason"] is None
    sent = assert_exact(repaired(data))
    assert sent[-1]["error"]["message"] == error["message"]
    assert not (start(0, A) in sent and stop(0) in sent)


def test_every_rule_has_an_example():
    assert MESSAGES_RULES.keys() - {each[0] for each in REPAIRED + FAILED} == {"tool-use-id", "stop-reason-hides-limit"}


def test_each_call_gets_an_id_of_its_own():
    data = stream(START, *block(0, A), *block(1, A), *block(2, tool(id=None)), *CALLED)
    ids = [call["id"] for call in tokenwire.accumulate(data)["content"]]
    assert (fired(data), ids[0], len(set(filter(None, ids)))) == ({"tool-use-id"}, "toolu_1", 3)


BY_CODE = called(tool(caller={"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}), a=1)
NEW = {"type": "hologram", "depth": 3}
EXACT = {
    "cut call": ([START, *block(0, A, '{"a":'), PING, ending("max_tokens"), b": hm\n", STOP], [A]),
    "input that looks cumulative": (
        [START, *block(0, A, '{"a":', '{"a":')[:-1], PING, delta(0, "input_json", "1}}"), stop(0), *CALLED],
        [called(A, a={"a": 1})],
    ),
    "no input, and no signature": (
        [START, *block(0, THINKING), PING, *block(1, A, "{}")[:-1], b": hm\n", stop(1), *block(2, B), PING, *CALLED],
        [THINKING, A, B],
    ),
    "call by code": ([START, *block(0, BY_CODE), *CALLED], [BY_CODE]),
    "call by code in the start": ([started(content=[BY_CODE], stop_reason="tool_use"), STOP], [BY_CODE]),
    "block that is left out": (
        [START, *block(0, A, '{"a":')[:-1], {**stop(0), "incomplete": True}, *HI, *END], SAYS_HI
    ),
    "unknown things": (
        [START, {"type": "weather"}, start(0, NEW), {**HI[1], "delta": {"type": "hologram_delta", "hue": 1}}, stop(0),
         ending("bored"), STOP],
        [{**NEW, "hue": 1}],
    ),
    "empty text, which cannot be sent back": ([START, *block(0, TEXT), *block(1, A), *CALLED], [A]),
}  # fmt: skip


@pytest.mark.parametrize("name", EXACT)
def test_an_odd_but_exact_stream_passes(name):
    data = stream(*EXACT[name][0])
    assert (repaired(data), fired(data), tokenwire.accumulate(data)["content"]) == (data, set(), EXACT[name][1])


def test_a_reason_that_says_the_answer_was_cut_is_never_overwritten():
    assert tokenwire.accumulate(stream(START, *HI, ending("max_tokens"), *END))["stop_reason"] == "max_tokens"


def test_a_call_that_the_token_limit_cut_ends_with_max_tokens():
    data = stream(START, *block(0, A, '{"a":'), *CALLED)
    assert tokenwire.accumulate(data, {"max_tokens": 2})["stop_reason"] == "max_tokens"
    assert [(each.rule, each.event) for each in tokenwire.check(data, {"max_tokens": 2})] == [
        ("stop-reason-hides-limit", 5)
    ]


@pytest.mark.parametrize(
    "end",
    [
        [STOP, ending("max_tokens", 9)],
        [ending("max_tokens", 0), STOP, ending(None, 9)],
        [ending("max_tokens", 9), ending(None, 0), STOP],
        [ending("max_tokens", 9), STOP, START, ending("refusal", 1)],
    ],
)
def test_the_stop_reason_and_the_counts_are_kept_wherever_they_come(end):
    message = through_the_sdk(repaired(stream(START, *HI, *end)))
    assert (message["stop_reason"], message["usage"]["output_tokens"]) == ("max_tokens", 9)


def test_a_signature_that_comes_after_later_text_goes_back_to_its_thought():
    data = stream(START, *block(0, THINKING, "Hm"), *block(1, TEXT, "Hi"), delta(0, "signature", "s"), *END)
    assert tokenwire.accumulate(data)["content"] == [SIGNED, *SAYS_HI]


def test_text_leaves_at_once_and_the_end_waits_for_the_body():
    repairer = Repairer(api="messages", live=True)
    assert repairer.ping() == b": ping\n"
    assert [(repairer.feed(stream(each)) == stream(each), repairer.gave_tokens) for each in (START, *HI)] == [
        (True, False), (True, False), (True, True), (True, True), (True, False),
    ]  # fmt: skip
    assert parsed(repairer.ping()) == [PING]
    assert (repairer.feed(stream(*END)), repairer.holding, repairer.ended) == (b"", True, False)
    assert (repairer.end("The connection broke."), repairer.ended, repairer.error) == (stream(*END), True, None)
    assert (repairer.counts.prompt_tokens, repairer.counts.completion_tokens) == (3, 2)


def test_a_live_stream_that_only_pings_after_its_stop_reason_is_over():
    repairer = Repairer(api="messages", live=True)
    sent = repairer.feed(stream(START, *HI, ending(), *[PING] * 5))
    assert repairer.holding and assert_exact(sent + repairer.end())[-1] == STOP


def test_the_accumulator_gives_the_updates_that_chat_does():
    def updates(events):
        accumulator = tokenwire.Accumulator()
        given = [update for event in events for update in accumulator.add(event)]
        assert accumulator.end() == []
        return [(update, getattr(update, "parsed", None)) for update in given]

    blocks = [
        *block(0, THINKING, "Hm"),
        *block(1, TEXT, "H", "i"),
        *block(2, A, '{"a":"x', '"}'),
        *block(3, B, '{"b":1}'),
    ]
    chunks = [chat.chunk({"role": "assistant", "reasoning": "Hm"}), chat.text("H"), chat.text("i")]
    chunks += [chat.call("", "f", "toolu_1"), chat.call('{"a":"x'), chat.call('"}')]
    chunks += [chat.call("", "g", "toolu_2", 1), chat.call('{"b":1}', index=1), chat.chunk(finish="tool_calls")]
    assert updates([PING, START, *blocks, *CALLED]) == updates(chunks)
    assert updates([START, *HI, *END]) == updates([*chunks[1:3], chat.chunk(finish="stop")])


@pytest.mark.parametrize("events", [[START, *HI], [START, *HI, ERROR], [START, *HI, *END, ERROR]])
def test_the_accumulator_raises_on_a_failure(events):
    accumulator = tokenwire.Accumulator()
    with pytest.raises(tokenwire.StreamError) as failure:
        for event in events:
            accumulator.add(event)
        accumulator.result()
    assert failure.value.partial["content"] == SAYS_HI


def test_an_unknown_first_event_with_a_message_is_no_failure():
    assert (
        tokenwire.accumulate(stream({"type": "notice", "message": "Routed."}, START, *HI, *END))["content"] == SAYS_HI
    )


def test_a_whole_answer_becomes_a_stream():
    content = [{**THINKING, "thinking": "Hm", "signature": "s"}, *SAYS_HI, called(A, a=1)]
    answer = MESSAGE | {"content": content, "stop_reason": "tool_use", "vendor": 1}
    data = json.dumps(answer, indent=2).encode()
    assert_exact(repaired(data))
    assert (tokenwire.accumulate(repaired(data)), fired(data)) == (answer, {"not-a-stream"})
    assert tokenwire.accumulate(f"data: {json.dumps(answer)}\n\n".encode()) == answer


def test_a_run_of_deltas_does_not_go_on_after_a_failure():
    repairer = Repairer(api="messages")
    for event in (START, *block(0, TEXT, *"abc")[:-1]):
        repairer.feed(stream(event))
    assert parsed(repairer.fail("Too slow.", "timeout"))[-1]["type"] == "error"
    assert repairer.feed(stream(delta(0, "text", "d"))) == b""
