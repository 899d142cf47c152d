"""The official SDK with one added argument."""

import asyncio
import gzip
import subprocess
import sys
from contextlib import aclosing

import anthropic
import httpx2
import openai
import pytest

from tests.proxy.relayed import exact, request
from tests.support.api import ask
from tests.support.upstream import DIE, DONE, HANG, PATIENCE, Reply, chunk, event, json_reply, scripted
from tokenwire.transport import AsyncRepairTransport, RepairTransport, async_http_client, http_client

REPEATED_ROLE = [chunk("Hel", role="assistant"), chunk("lo", role="assistant"), chunk(finish="eos"), DONE]
NO_ROLE = {"id": "a", "choices": [{"index": 0, "message": {"content": "Hello"}, "finish_reason": "stop"}]}


@pytest.fixture(scope="module")
def upstream():
    with scripted() as started:
        yield started


class Sync:
    def __init__(self, url):
        self.options = {"base_url": url, "api_key": "unused", "max_retries": 0}

    def call(self, use):
        with openai.OpenAI(http_client=http_client(), **self.options) as client:
            return use(client)

    def read(self, chunks, use):
        self.call(lambda client: chunks.extend(use(client)))


class Async(Sync):
    def call(self, use):
        async def run():
            async with openai.AsyncOpenAI(http_client=async_http_client(), **self.options) as client:
                return await use(client)

        return asyncio.run(run())

    def read(self, chunks, use):
        async def run(client):
            async for each in await use(client):
                chunks.append(each)

        self.call(run)


@pytest.fixture(params=[Sync, Async])
def sdk(request, upstream):
    return request.param(upstream.url)


def chat(**fields):
    return lambda client: client.chat.completions.create(**ask(**fields))


@pytest.mark.parametrize("compressed", [False, True])
def test_a_stream_is_repaired(sdk, upstream, compressed):
    zipped = Reply([gzip.compress(b"".join(REPEATED_ROLE))], headers={"Content-Encoding": "gzip"})
    upstream.answer(zipped if compressed else Reply(REPEATED_ROLE))
    sdk.read(chunks := [], chat(stream=True))
    deltas = [each.choices[0].delta for each in chunks]
    assert [delta.role for delta in deltas if delta.role] == ["assistant"]
    assert "".join(delta.content or "" for delta in deltas) == "Hello"
    assert chunks[-1].choices[0].finish_reason == "stop"


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_legacy_stream_is_repaired(sdk, upstream):
    upstream.answer(Reply([event({"choices": [{"text": "Hello"}]}), DONE]))
    sdk.read(chunks := [], lambda client: client.completions.create(model="m", prompt="Hi", stream=True))
    assert (chunks[0].object, chunks[-1].choices[0].finish_reason) == ("text_completion", "stop")


def test_the_async_client_serves_anthropics_sdk(upstream):
    async def text():
        options = {"base_url": upstream.url.removesuffix("/v1"), "api_key": "unused", "max_retries": 0}
        async with (
            anthropic.AsyncAnthropic(http_client=async_http_client(), **options) as client,
            client.messages.stream(**request("messages")) as stream,
        ):
            return await stream.get_final_text()

    events = exact("messages").events
    upstream.answer(Reply([each.partition(b"\n")[2] for each in events]), Reply(events[:3]))
    assert asyncio.run(text()) == "Four socks."
    with pytest.raises(anthropic.APIError):
        asyncio.run(text())


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/threads/t1/messages", {"role": "user", "content": "Hi"}),
        ("/responses", {"model": "m", "background": True}),
        ("/surveys/1/responses", {"rating": 5}),
        ("/mail/messages", {"messages": ["Hi"]}),
    ],
)
def test_a_background_response_and_other_routes_of_the_same_name_are_untouched(upstream, route, body):
    upstream.answer(json_reply(answer := {"id": "a", "status": "queued"}))
    with http_client() as client:
        assert client.post(upstream.url + route, json=body).json() == answer


def test_a_whole_answer_is_mended(sdk, upstream):
    reply = json_reply(NO_ROLE, headers={"Content-Encoding": "gzip", "X-Request-Id": "r1"})
    reply.body = [gzip.compress(reply.body[0])]
    upstream.answer(reply)
    answer = sdk.call(chat())
    assert (answer.object, answer.choices[0].message.role, answer._request_id) == ("chat.completion", "assistant", "r1")


@pytest.mark.parametrize(("status", "raised"), [(200, 502), (429, 429)])
def test_an_error_is_raised_whatever_its_status(sdk, upstream, status, raised):
    upstream.answer(json_reply({"error": {"message": "Overloaded"}}, status))
    with pytest.raises(openai.APIStatusError, match="Overloaded") as failure:
        sdk.call(chat())
    assert failure.value.status_code == raised


def test_a_death_is_an_error_event(sdk, upstream):
    upstream.answer(Reply([chunk("Half", role="assistant"), DIE]))
    with pytest.raises(openai.APIError, match="broke off"):
        sdk.read(chunks := [], chat(stream=True))
    assert "".join(each.choices[0].delta.content for each in chunks) == "Half"


def test_other_routes_are_left_alone(sdk, upstream):
    upstream.answer(json_reply(NO_ROLE))
    assert sdk.call(lambda client: client.post("/embeddings", cast_to=object, body={})) == NO_ROLE
    assert sdk.call(lambda client: client.get("/chat/completions", cast_to=object)) == NO_ROLE


def test_the_sdks_defaults_hold(sdk, upstream):
    upstream.answer(Reply(status=307, headers={"Location": "/v2/chat/completions"}), json_reply(NO_ROLE))
    assert sdk.call(chat()).choices[0].message.role == "assistant"
    assert http_client().timeout == async_http_client().timeout == openai.DEFAULT_TIMEOUT


def test_the_environments_proxy_is_used(sdk, upstream, monkeypatch):
    with scripted() as web_proxy:
        web_proxy.answer(json_reply(NO_ROLE))
        monkeypatch.setenv("http_proxy", web_proxy.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert sdk.call(chat()).choices[0].message.role == "assistant"
        assert web_proxy.last.target == f"{upstream.url}/chat/completions"


def test_closing_early_closes_the_connection(upstream):
    upstream.answer(Reply([chunk("Half", role="assistant"), HANG]))
    with httpx2.Client(transport=RepairTransport()) as client:
        with client.stream("POST", f"{upstream.url}/chat/completions", json=ask(stream=True)) as response:
            assert b"assistant" in next(response.iter_bytes())
        assert upstream.last.abandoned.wait(PATIENCE)


def test_closing_early_closes_the_async_connection(upstream):
    async def run():
        async with httpx2.AsyncClient(transport=AsyncRepairTransport()) as client:
            async with (
                client.stream("POST", f"{upstream.url}/chat/completions", json=ask(stream=True)) as response,
                aclosing(response.aiter_bytes()) as pieces,
            ):
                assert b"assistant" in await anext(pieces)
            assert await asyncio.to_thread(upstream.last.abandoned.wait, PATIENCE)

    upstream.answer(Reply([chunk("Half", role="assistant"), HANG]))
    asyncio.run(run())


def test_a_missing_httpx2_is_explained():
    code = "import sys; sys.modules['httpx2'] = None; import tokenwire.transport"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: tokenwire's HTTP clients need httpx2" in result.stderr


@pytest.mark.parametrize(("make", "base"), [(http_client, httpx2.Client), (async_http_client, httpx2.AsyncClient)])
def test_an_httpx2_without_our_hook_is_refused(monkeypatch, make, base):
    monkeypatch.delattr(base, "_transport_for_url")
    with pytest.raises(RuntimeError, match="RepairTransport"):
        make()
