"""`http_client(resume=True)` inside the official SDKs, behind a relay that cuts connections."""

import asyncio
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import anthropic
import httpx2
import openai
import pytest

import tokenwire
from bench.soak.cutting import Cut, CuttingRelay, seeded_cuts
from tests.resuming.calls import BODIES, CHAT, GRACE, HI, in_process
from tests.support.process import eventually
from tests.support.upstream import DONE, HANG, PATIENCE, Reply, call_chunk, chunk, exact_stream, json_reply, refusing
from tokenwire import resuming

WORDS = exact_stream("One", " two", " three")
SCHEMA = {"type": "object"}
TOOLS = {
    "/chat/completions": [{"type": "function", "function": {"name": "note", "parameters": SCHEMA}}],
    "/responses": [{"type": "function", "name": "note", "parameters": SCHEMA}],
    "/messages": [{"name": "note", "input_schema": SCHEMA}],
}


def port_of(url):
    return httpx2.URL(url).port


def first_only(cut):
    cuts = [cut]
    return lambda _: cuts.pop() if cuts else None


@contextmanager
def sdk(url, *, resume=True, **options):
    with openai.OpenAI(
        base_url=url, api_key="k", http_client=tokenwire.http_client(resume=resume), **options
    ) as client:
        yield client


def text(client):
    stream = client.chat.completions.create(**BODIES[CHAT])
    return "".join(each.choices[0].delta.content or "" for each in stream)


def seeded_answer(received):
    """Text, and for odd seeds two calls. The question is the seed."""
    seed = int(received.json["messages"][-1]["content"])
    chance = random.Random(seed)
    words = [chance.choice([" word", " é😀", "\n\n", "data: ", "\u2028", '"']) for _ in range(chance.randrange(5, 40))]
    steps = [chunk("", role="assistant"), *map(chunk, words)]
    for index in range(2 * (seed % 2)):
        steps.append(call_chunk(index, name="note"))
        steps += [call_chunk(index, piece) for piece in re.findall(".{1,9}", json.dumps({"text": words[index:9]}))]
    usage = {"prompt_tokens": 5, "completion_tokens": len(steps), "total_tokens": 5 + len(steps)}
    return Reply([*steps, chunk(finish="tool_calls" if seed % 2 else "stop", usage=usage), DONE])


def open_stream(url, seed, http_client, *, asynchronous=False):
    route = list(BODIES)[seed % 3]
    body = BODIES[route] | {"input" if route == "/responses" else "messages": [{"role": "user", "content": str(seed)}]}
    body["tools"], options = TOOLS[route], {"api_key": "k", "http_client": http_client, "max_retries": 0}
    if route == "/messages":
        kind = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
        return kind(base_url=url.removesuffix("/v1"), **options).messages.create(**body)
    client = (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(base_url=url, **options)
    return (client.responses if route == "/responses" else client.chat.completions).create(**body)


def comparable(events):
    """Without what differs between any two runs: ids, times and keep-alives."""
    dumped = [event.model_dump(exclude={"sequence_number"}, warnings=False) for event in events]
    numbers = [event.sequence_number for event in events if hasattr(event, "sequence_number")]
    assert numbers == list(range(len(numbers)))
    kept = json.dumps([event for event in dumped if event.get("type") != "response.in_progress"])
    return re.sub(r'"([a-z]+_)[\w-]{16,}"(?!:)|("(?:created|completed)_at": )[\d.]+', r"\1\2", kept)


def test_200_of_200_cut_streams_equal_their_uncut_runs(proxy, upstream):
    def uncut(seed):
        return comparable(list(open_stream(proxy.url, seed, plain)))

    def cut(seed):
        async def read():
            async with tokenwire.async_http_client(resume=True, verify=False) as http:
                return [event async for event in await open_stream(relay.url, seed, http, asynchronous=True)]

        # Short enough that every first connection is cut. Later ones have room for the longest event.
        first, later = seeded_cuts(seed, longest=1200), seeded_cuts(seed, longest=5000)
        with CuttingRelay(port_of(proxy.url), lambda number: (later if number else first)(number)) as relay:
            if seed % 4 < 2:
                with tokenwire.http_client(resume=True, verify=False) as http:
                    events = list(open_stream(relay.url, seed, http))
            else:
                events = asyncio.run(read())
        assert relay.made
        return comparable(events)

    with httpx2.Client() as plain, ThreadPoolExecutor(4) as pool:
        upstream.answer(seeded_answer)
        expected = list(pool.map(uncut, range(200)))
        upstream.answer(seeded_answer)
        assert list(pool.map(cut, range(200))) == expected
    assert len(upstream.requests) == 200
    assert sum("call_1" in events for events in expected) == 100


def test_a_cut_anywhere_from_the_head_to_the_last_byte_costs_no_second_generation(proxy, upstream):
    upstream.answer(Reply([b"".join(WORDS)]))
    with CuttingRelay(port_of(proxy.url)) as relay, sdk(relay.url, default_headers={"connection": "close"}) as client:

        def is_cut(place):
            relay.cuts, before = first_only(Cut(place)), (relay.cuts_made, len(upstream.requests))
            assert text(client) == "One two three"
            assert len(upstream.requests) == before[1] + 1
            return relay.cuts_made > before[0]

        end = next(place for place in count(0, 37) if not is_cut(place))
        assert end > 1000
        assert sum(map(is_cut, range(end - 65, end))) > 25


def test_a_whole_answer_and_a_background_stream_are_resumed_too(proxy, upstream):
    upstream.answer(Reply(WORDS))
    with CuttingRelay(port_of(proxy.url), seeded_cuts(1, longest=3000)) as relay, sdk(relay.url) as client:
        for _ in range(5):
            assert client.responses.create(model="m", input=HI).output_text == "One two three"
            events = list(client.responses.create(model="m", input=HI, background=True, stream=True))
            assert [event.sequence_number for event in events] == list(range(len(events)))
            assert list(client.responses.retrieve(events[0].response.id, stream=True, starting_after=1)) == events[2:]
    assert len(upstream.requests) == 10


def test_a_connection_that_falls_silent_is_replaced(proxy, upstream, monkeypatch):
    monkeypatch.setattr(resuming, "SILENCE_SECONDS", 0.5)
    upstream.answer(Reply(WORDS))
    with CuttingRelay(port_of(proxy.url), first_only(Cut(600, "silence"))) as relay, sdk(relay.url) as client:
        assert text(client) == "One two three"
    assert relay.made


@pytest.mark.parametrize("place", [0, 30, 500])
@pytest.mark.parametrize("retries", [0, 1])
def test_a_server_that_cannot_resume_fails_as_it_does_without(upstream, place, retries):
    def outcome(resume):
        upstream.answer(lambda received: Reply(WORDS) if received.method == "POST" else json_reply({"grace": 60}))
        with (
            CuttingRelay(upstream.server_port, first_only(Cut(place))) as relay,
            sdk(relay.url, resume=resume, max_retries=retries) as client,
        ):
            try:
                result = text(client)
            except openai.APIError as error:
                result = (type(error), str(error))
        return result, sum(received.method == "POST" for received in upstream.requests)

    assert outcome(resume=True) == outcome(resume=False)


def test_a_server_that_cannot_resume_is_asked_only_until_it_has_answered_and_gets_no_delete(upstream):
    def failure(client, *replies):
        upstream.answer(*replies)
        with pytest.raises(openai.APIConnectionError):
            text(client)
        return [received.method for received in upstream.requests]

    with sdk(upstream.url, max_retries=0, timeout=1) as client:
        assert failure(client, Reply(before=[HANG]), Reply(status=404)) == ["POST", "GET"]
    with CuttingRelay(upstream.server_port) as relay, sdk(relay.url, max_retries=0) as client:
        upstream.answer(Reply(WORDS))
        text(client.with_options(default_headers={"connection": "close"}))
        relay.cuts = first_only(Cut(0))
        assert failure(client, Reply(WORDS)) == ["POST"]


def test_a_refusal_without_the_grace_header_does_not_make_a_stranger_of_the_server(upstream):
    resumable = Reply(WORDS, headers={GRACE: "60"})
    upstream.answer(Reply(status=401), resumable)
    with (
        CuttingRelay(upstream.server_port) as relay,
        sdk(relay.url, max_retries=0, default_headers={"connection": "close"}) as client,
    ):
        with pytest.raises(openai.AuthenticationError):
            text(client)
        relay.cuts = first_only(Cut(0))
        assert text(client) == "One two three"


def test_a_server_that_is_down_fails_at_once():
    with refusing() as url, sdk(url, max_retries=0) as client, pytest.raises(openai.APIConnectionError):
        text(client)


def test_a_gateways_errors_and_its_tidy_cuts_are_ridden_out(upstream):
    resumable = {"headers": {GRACE: "60"}}
    upstream.answer(
        Reply([*WORDS[:2], WORDS[2][:20]], **resumable), Reply(status=502), Reply(WORDS[2:], **resumable), Reply()
    )
    with sdk(upstream.url) as client:
        assert text(client) == "One two three"
    assert [received.headers["tokenwire-stream-after"] for received in upstream.requests] == [None, "2", "2"]


def test_a_stream_that_is_lost_ends_in_an_error(proxy, upstream):
    upstream.answer(Reply([*WORDS[:3], HANG]))
    with in_process(upstream, resume_grace=0.3) as http, CuttingRelay(http.base_url.port) as relay:
        # First the link never comes back. Then it comes back to a server that never had the stream.
        for comes_back, words in [(False, "broke off before its end"), (True, "No stream has this key")]:
            with sdk(relay.url) as client:
                relay.cuts = first_only(Cut(600))
                stream = client.chat.completions.create(**BODIES[CHAT])
                if comes_back:
                    relay.target = ("127.0.0.1", port_of(proxy.url))
                else:
                    relay.cuts = lambda _: Cut(0)
                with pytest.raises(openai.APIError, match=words):
                    list(stream)


def test_leaving_early_or_timing_out_cancels_the_generation(proxy, upstream):
    async def abandon():
        async with tokenwire.async_http_client(resume=True) as http:
            client = openai.AsyncOpenAI(base_url=proxy.url, api_key="k", http_client=http)
            async with await client.chat.completions.create(**BODIES[CHAT]) as stream:
                reading = asyncio.create_task(anext(event async for event in stream if not event.choices))
                await asyncio.sleep(0)
                reading.cancel()
                await asyncio.wait([reading])

    upstream.answer(Reply([*WORDS[:2], HANG]), Reply([*WORDS[:2], HANG]), Reply(before=[HANG]))
    asyncio.run(abandon())
    with sdk(proxy.url, max_retries=0) as client:
        with client.chat.completions.create(**BODIES[CHAT]) as stream:
            next(stream)
        with pytest.raises(openai.APITimeoutError):
            text(client.with_options(timeout=1))
    eventually(lambda: all(received.abandoned.is_set() for received in upstream.requests), PATIENCE)
