"""Background and stored responses, whose streams a client resumes by the upstream's sequence numbers."""

import os

import httpx2
import pytest

from tests.proxy.relayed import exact, named, request
from tests.support.process import running
from tests.support.upstream import Reply, canned, json_reply

EVENTS = exact("responses").events
KEY = "sk-the-proxys-own"
BACKGROUND = request("responses", background=True)


@pytest.fixture(scope="module")
def relay(upstream):
    with running("proxy", f"{upstream.url}/responses", env=os.environ | {"TOKENWIRE_UPSTREAM_KEY": KEY}) as started:
        yield started


def test_a_queued_response_is_no_failure(relay, upstream):
    upstream.answer(json_reply({"id": "resp_1", "object": "response", "status": "queued", "output": []}))
    assert relay.client.responses.create(**BACKGROUND).status == "queued"


def test_a_background_stream_keeps_the_upstreams_numbers(relay, upstream):
    upstream.answer(canned(faulty := b"".join(EVENTS[:3] + EVENTS[4:]), cut=7))
    assert relay.http.post("/responses", json=BACKGROUND | {"stream": True}).content == faulty


def test_one_that_ends_early_is_cut_and_can_be_resumed(relay, upstream):
    upstream.answer(Reply(EVENTS[:5]), Reply(EVENTS[5:]))
    with pytest.raises(httpx2.RemoteProtocolError):
        relay.http.post("/responses", json=BACKGROUND | {"stream": True})
    rest = relay.client.responses.retrieve("resp_bench", stream=True, starting_after=4)
    assert [event.sequence_number for event in rest] == list(range(5, len(EVENTS)))
    assert upstream.last.target.startswith("/v1/responses/resp_bench?")
    assert "starting_after=4" in upstream.last.target


@pytest.mark.parametrize("body", [[*EVENTS[:-1], EVENTS[-1][:-30]], EVENTS[:5]], ids=["in the last event", "earlier"])
def test_a_cut_is_a_failure_in_the_first_stream_and_in_a_resumed_one(relay, upstream, body):
    upstream.answer(Reply(body))
    with pytest.raises(httpx2.RemoteProtocolError):
        relay.http.post("/responses", json=BACKGROUND | {"stream": True})
    with pytest.raises(httpx2.RemoteProtocolError):
        relay.http.get("/responses/resp_bench?stream=true")


def test_nothing_is_left_after_the_last_event(relay, upstream):
    upstream.answer(Reply())
    assert relay.http.get("/responses/resp_bench?stream=true&starting_after=99").content == b""


def test_its_usage_is_logged_also_without_the_last_blank_line(relay, upstream):
    upstream.answer(Reply([b"".join(EVENTS).rstrip()]))
    response = relay.http.post("/responses", json=BACKGROUND | {"stream": True})
    assert response.content == b"".join(EVENTS)
    assert "completion_tokens=2" in relay.logged(response.headers["x-request-id"])


def test_its_failure_is_logged_and_does_not_quote_the_key(relay, upstream):
    failed = named({"type": "response.failed", "response": {"error": {"message": f"Bad {KEY}"}}})
    upstream.answer(Reply([EVENTS[0], failed[:-12], 0.05, failed[-12:]]))
    response = relay.http.post("/responses", json=BACKGROUND | {"stream": True})
    assert "Bad [redacted]" in response.text
    assert "outcome=error" in relay.logged(response.headers["x-request-id"])
