"""Background and stored responses, whose streams a client resumes by the upstream's sequence numbers."""

import httpx2
import pytest

from tests.proxy.relayed import exact, request
from tests.support.process import running
from tests.support.upstream import Reply, canned, json_reply

EVENTS = exact("responses").events
BACKGROUND = request("responses", background=True)


@pytest.fixture(scope="module")
def relay(upstream):
    with running("proxy", f"{upstream.url}/responses") as started:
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
