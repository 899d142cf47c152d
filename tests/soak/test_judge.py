"""The soak's judge accepts real answers, and no damaged one."""

import json
from dataclasses import replace
from random import Random

import pytest
from msgspec import structs

from bench.soak import orders
from bench.soak.judge import Received, judge
from bench.soak.readers import Violation
from bench.soak.script import TOOL, Answer
from tests.support.process import running
from tests.support.upstream import DIE, DONE, Reply, call_chunk, chunk, event, scripted

KNOWN = Answer("Let me look.", ('{"city":"Zürich"}',), "tool_calls", 7)
USAGE = {"prompt_tokens": 1, "completion_tokens": 7, "total_tokens": 8}
APIS = ["chat", "responses", "messages"]
START = [chunk("", role="assistant"), chunk("Let me"), chunk(" look."), call_chunk(0, name=TOOL), call_chunk(0, '{"ci')]
REST = [call_chunk(0, 'ty":"Zürich"}'), chunk(finish="tool_calls"), chunk(choices=[], usage=USAGE), DONE]


@pytest.fixture(scope="module")
def fetch():
    with scripted() as upstream, running("proxy", upstream.url, "--keep-responses", 0) as proxy:

        def through_the_proxy(api, steps, streamed=True):
            upstream.answer(Reply(steps))
            order = replace(orders.calls(Random(0), "proxy", streamed=streamed), api=api)
            response = proxy.http.post(proxy.root + orders.PATHS[api], json=order.fields())
            return Received(response.status_code, dict(response.headers), bytearray(response.content), complete=True)

        yield through_the_proxy


def damaged(body):
    """With each event lost or repeated, and cut after each event and within it."""
    blocks = [block + b"\n\n" for block in bytes(body).split(b"\n\n")[:-1]]
    for place, block in enumerate(blocks):
        before, after = b"".join(blocks[:place]), b"".join(blocks[place + 1 :])
        yield from (before, before + block[:-1], before + block[:-9] + b"\n\n" + after)
        if b'"type":"ping"' not in block and b'"partial_json":""' not in block:
            yield from (before + after, before + block + block + after)


@pytest.mark.parametrize("api", APIS)
def test_any_damage_to_a_stream_is_a_violation(fetch, api):
    received = fetch(api, START + REST)
    assert judge(received, api, True, KNOWN).error is None
    for body in damaged(received.body):
        with pytest.raises(Violation):
            judge(replace(received, body=body), api, True, KNOWN)
    with pytest.raises(Violation, match="connection broke"):
        judge(replace(received, complete=False), api, True, KNOWN)


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("api", APIS)
def test_another_answer_is_a_violation(fetch, api, streamed):
    received = fetch(api, START + REST, streamed)
    assert judge(received, api, streamed, KNOWN).tokens == 7
    for change in ({"text": "Let me look"}, {"calls": ('{"city":"Bern"}',)}, {"finish": "stop"}, {"tokens": 8}):
        with pytest.raises(Violation):
            judge(received, api, streamed, structs.replace(KNOWN, **change))


@pytest.mark.parametrize("api", APIS)
def test_an_error_must_follow_a_true_start_and_end_the_stream(fetch, api):
    received = fetch(api, [*START, DIE])
    assert judge(received, api, True, KNOWN).error
    with pytest.raises(Violation, match="before the error"):
        judge(received, api, True, structs.replace(KNOWN, text="Let us look."))
    with pytest.raises(Violation):
        judge(replace(received, body=received.body + DONE), api, True, KNOWN)


def test_a_legacy_stream_needs_its_finish():
    def received(*choices):
        head = {"id": "cmpl-1", "object": "text_completion", "created": 1, "model": "m"}
        body = b"".join(event({**head, "choices": [{"index": 0, "text": t, "finish_reason": f}]}) for t, f in choices)
        return Received(200, {"content-type": "text/event-stream"}, body + DONE, complete=True)

    assert judge(received(("Hi", None), ("", "stop")), "completions", True, Answer("Hi")).text == "Hi"
    with pytest.raises(Violation, match="finish"):
        judge(received(("Hi", None)), "completions", True, Answer("Hi"))


def test_a_refusal_needs_the_envelope():
    refusal = Received(502, {"content-type": "application/json"}, json.dumps({"error": "No."}).encode(), complete=True)
    with pytest.raises(Violation, match="malformed"):
        judge(refusal, "chat", True, KNOWN)
