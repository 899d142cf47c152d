"""Ray's front and a replica in one process, where the replica can be lost after any of its messages."""

import json
from itertools import count
from types import SimpleNamespace

import anthropic
import openai
import pytest
from ray.exceptions import ActorDiedError
from starlette.testclient import TestClient

import tokenwire
from tests.support.upstream import DIE, DONE, Reply, call_chunk, chunk
from tokenwire.config.schema import Config, UpstreamModel
from tokenwire.core.errors import ApiError
from tokenwire.factory.build import build_hosted
from tokenwire.ray.ending import Ending
from tokenwire.ray.front import Front
from tokenwire.ray.replica import Replica
from tokenwire.server.http.exchange import EVENT_STREAM_HEADERS

QUESTION = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}], "stream": True}
REQUESTS = {
    "/v1/chat/completions": QUESTION,
    "/v1/messages": QUESTION,
    "/v1/responses": {"model": "m", "input": "Hello", "store": False, "stream": True},
}
BEGUN = [chunk("", role="assistant"), chunk("Let me look."), call_chunk(0, '{"city":', name="look")]
USAGE = chunk(choices=[], usage={"prompt_tokens": 11, "completion_tokens": 3, "total_tokens": 14})
WHOLE = [*BEGUN, call_chunk(0, '"Paris"}'), chunk(finish="tool_calls"), USAGE, DONE]


@pytest.fixture
def front(upstream):
    """Its replica is lost after `front.events` events. `front.left` tells if it had more."""
    replica = SimpleNamespace(_service=build_hosted(Config(models={"m": UpstreamModel(url=upstream.url)})))

    async def answer(*arguments):
        start, *body = [message async for batch in Replica.answer(replica, *arguments) for message in batch]
        events = [event + b"\n\n" for event in b"".join(each["body"] for each in body).split(b"\n\n")[:-1]]
        client.left = len(events) > client.events
        yield [start, *({"type": "http.response.body", "body": e, "more_body": True} for e in events[: client.events])]
        raise ActorDiedError

    app = Front(SimpleNamespace(options=lambda **_: SimpleNamespace(remote=answer))).__serve_build_asgi_app__()
    with TestClient(app, "http://127.0.0.1") as client:
        client.portal.call(replica._service.lifespan.start)
        yield client
        client.portal.call(replica._service.lifespan.close)


@pytest.mark.parametrize("steps", [WHOLE, [*BEGUN, DIE]], ids=["whole", "failing"])
@pytest.mark.parametrize("path", REQUESTS)
def test_a_stream_ends_exactly_wherever_its_replica_is_lost(front, upstream, path, steps):
    upstream.answer(Reply(steps))
    for front.events in count(1):
        body = front.post(path, json=REQUESTS[path]).content
        failed = front.left or steps is not WHOLE
        assert [finding.rule for finding in tokenwire.check(body, live=True)] == ["stream-failed"] * failed
        assert (b"The replica was lost" in body) == front.left
        if not front.left:
            break
    assert front.events > 3


def test_the_official_sdks_raise_the_error(front, upstream):
    upstream.answer(Reply(WHOLE))
    front.events, options = 3, {"api_key": "unused", "http_client": front, "max_retries": 0}
    client = openai.OpenAI(base_url="http://127.0.0.1/v1", **options)
    with pytest.raises(openai.APIError, match="replica was lost"):
        list(client.chat.completions.create(**QUESTION))
    with pytest.raises(openai.APIError, match="replica was lost"):
        list(client.responses.create(**REQUESTS["/v1/responses"]))
    with pytest.raises(anthropic.APIStatusError, match="replica was lost"):
        list(anthropic.Anthropic(base_url="http://127.0.0.1", **options).messages.create(**QUESTION))


def ending_after(headers, body):
    ending = Ending("/v1/responses/resp_1")
    ending.add({"type": "http.response.start", "headers": headers})
    ending.add({"type": "http.response.body", "body": body, "more_body": True})
    return ending.rest(ApiError("Lost.", status=503))


def test_a_resumed_stream_keeps_its_numbers_and_a_copied_one_is_cut():
    delta, own = b'event: response.output_text.delta\ndata: {"sequence_number":41}\n\n', EVENT_STREAM_HEADERS.items()
    error = json.loads(ending_after(own, delta).partition(b"data: ")[2])
    assert (error["type"], error["sequence_number"]) == ("error", 42)
    assert ending_after(own, delta[:-9]) is None
    assert ending_after([(b"content-type", b"text/event-stream")], delta) is None
