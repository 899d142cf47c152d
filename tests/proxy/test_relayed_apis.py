"""Responses and Messages through the proxy, to an upstream that has them."""

import json
import os
import threading

import pytest

import tokenwire
from bench.answers import without_pings
from tests.clients import silent
from tests.proxy.relayed import APIS, SDK_ERRORS, client_for, exact, named, request, summary, values, with_the_helper
from tests.support.process import running
from tests.support.upstream import DIE, HANG, Reply, canned, exact_stream, json_reply
from tokenwire.dialects.marks import ENCRYPTED_CONTENT, SIGNATURE

KEY = "sk-the-proxys-own"
SPEAKS = "--speaks", "chat,responses,messages"
OVERFLOW = {
    "type": "exceed_context_size_error",
    "message": "It exceeds the context",
    "n_ctx": 100,
    "n_prompt_tokens": 120,
}
FAILURE = {"responses": ["error", "response.failed"], "messages": ["error"]}

pytestmark = pytest.mark.parametrize("api", APIS)


@pytest.fixture(scope="module")
def relay(upstream):
    with running("proxy", upstream.url, *SPEAKS, env=os.environ | {"TOKENWIRE_UPSTREAM_KEY": KEY}) as started:
        yield started
        assert "Traceback" not in started.log
        assert KEY not in started.log


def post(server, api, **fields):
    return server.http.post(f"/{api}", json=request(api, **fields))


def kinds(body):
    return [each["type"] for each in values(body)]


def whole(api):
    return tokenwire.accumulate(exact(api).events, api=api)


def assert_overflow(api, error):
    if api == "responses":
        assert error["code"] == "context_length_exceeded"
    else:
        assert (error["type"], error["message"]) == (
            "invalid_request_error",
            "prompt is too long: 120 tokens > 100 maximum",
        )


def test_an_exact_answer_passes_byte_for_byte_and_is_logged(relay, upstream, api):
    for stream, sent in (True, b"".join(exact(api).events)), (False, json.dumps(whole(api), indent=1).encode()):
        upstream.answer(canned(sent, cut=97))
        response = post(relay, api, stream=stream, vendor=1)
        assert (response.content, upstream.last.body) == (sent, response.request.content)
        line = relay.logged(response.headers["x-request-id"])
        assert all(each in line for each in ("model=m ", "outcome=ok", "prompt_tokens=1 ", "completion_tokens=2"))
        assert ("first_token=" in line, "rules=" in line) == (stream, False)


def test_a_repair_is_logged_and_counted(relay, upstream, api):
    events = exact(api).events
    before = relay.metric("repairs_total", rule="event-name"), relay.metric("completion_tokens_total", model="m")
    upstream.answer(Reply([each.partition(b"\n")[2] for each in events]))
    response = post(relay, api, stream=True)
    assert response.content == b"".join(events)
    assert f"event-name x{len(events)}" in relay.logged(response.headers["x-request-id"])
    after = relay.metric("repairs_total", rule="event-name"), relay.metric("completion_tokens_total", model="m")
    assert after == (before[0] + len(events), before[1] + 2)


def test_the_answer_has_the_form_that_was_asked_for(relay, upstream, api):
    upstream.answer(json_reply(whole(api)), Reply(exact(api).events))
    with client_for(api, relay.url) as client:
        assert summary(with_the_helper(api, client)) == summary(whole(api))
    response = post(relay, api)
    assert (response.headers["content-type"], response.json()) == ("application/json", whole(api))


@pytest.mark.parametrize("end", [[], [DIE]], ids=["closed", "broken"])
def test_half_an_answer_is_a_failure(relay, upstream, api, end):
    stream = exact(api)
    upstream.answer(Reply([*stream.opening, stream.deltas[0], *end]))
    response = post(relay, api, stream=True)
    assert kinds(response.content)[len(stream.opening) + 1 :] == FAILURE[api]
    assert "outcome=error" in relay.logged(response.headers["x-request-id"])
    with client_for(api, relay.url) as client, pytest.raises(SDK_ERRORS):
        with_the_helper(api, client, texts := [])
    assert texts == ["Four "]
    assert post(relay, api).status_code == 502
    upstream.answer(canned(json.dumps(whole(api)).encode()[:-30]))
    assert post(relay, api).status_code == 502


@pytest.mark.parametrize("end", [HANG, DIE], ids=["open", "broken"])
def test_a_finished_answer_does_not_need_its_body_to_end(relay, upstream, api, end):
    upstream.answer(Reply([*exact(api).events, end]))
    assert post(relay, api, stream=True).content == b"".join(exact(api).events)


@pytest.mark.parametrize("body", [b"Slow down, %b", b'{"detail": "Slow down, %b"}', b'{"error": "Slow down, %b"}'])
def test_a_refusal_comes_in_the_apis_envelope_without_the_key(relay, upstream, api, body):
    upstream.answer(Reply([body % KEY.encode()], 429, "text/plain", {"Retry-After": "7"}))
    response = post(relay, api, stream=True)
    assert (response.status_code, response.headers["retry-after"], len(upstream.requests)) == (429, "7", 1)
    error = {"type": "rate_limit_error", "message": "Slow down, [redacted]"}
    expected = (
        {"error": error | {"param": None, "code": None}} if api == "responses" else {"type": "error", "error": error}
    )
    assert response.json() == expected


def test_a_refusal_that_is_in_that_envelope_stays_as_it_is(relay, upstream, api):
    error = {"type": "overloaded_error", "message": "Busy", "param": None, "code": None}
    upstream.answer(reply := json_reply({"type": "error", "error": error, "request_id": "r1"}, 529))
    response = post(relay, api)
    assert (response.status_code, response.content) == (529, reply.body[0])


def test_a_streams_error_does_not_quote_the_key(relay, upstream, api):
    failure = named({"type": "error", "error": {"type": "api_error", "message": f"Bad {KEY}"}})
    upstream.answer(Reply([*exact(api).opening, failure]))
    for stream in True, False:
        text = post(relay, api, stream=stream).text
        assert (KEY in text, "Bad [redacted]" in text) == (False, True)


def test_an_overflow_is_recognisable_wherever_it_comes(relay, upstream, api):
    for status in 200, 400, 500:
        upstream.answer(json_reply({"error": OVERFLOW}, status))
        response = post(relay, api)
        assert response.status_code == 400
        assert_overflow(api, response.json()["error"])
    upstream.answer(Reply([*exact(api).opening, named({"type": "error", "error": OVERFLOW})]))
    for event in values(post(relay, api, stream=True).content)[-len(FAILURE[api]) :]:
        assert_overflow(api, event.get("response", event)["error"])


def test_an_alias_fails_over_until_the_first_token(upstream, api, tmp_path):
    models = "".join(f'[models.{name}]\nurl = "{upstream.url}/{api}"\n' for name in "ab")
    (config := tmp_path / "tokenwire.toml").write_text(models + '[aliases]\nm = ["a", "b"]\n[server]\ncooldown = 0')
    stream, seen = exact(api), threading.Event()
    failure = named({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})
    with running("serve", "--config", config) as server:
        for early in [DIE], [0.05, failure]:
            upstream.answer(Reply([*stream.opening, *early]), Reply(stream.events))
            assert post(server, api, stream=True).content == b"".join(stream.events)
            assert [each.json["model"] for each in upstream.requests] == ["a", "b"]
        upstream.answer(Reply([*stream.opening, stream.deltas[0], seen, failure]))
        with server.http.stream("POST", f"/{api}", json=request(api, stream=True)) as response:
            lines = response.iter_lines()
            assert any("Four " in line for line in lines)
            seen.set()
            assert any("Busy" in line for line in lines)
        assert len(upstream.requests) == 1


def test_a_silence_is_filled_with_events_that_leave_the_stream_exact(upstream, api):
    stream = exact(api)
    upstream.answer(Reply([0.2, *stream.opening, stream.deltas[0], 0.6, stream.deltas[1], *stream.ending]))
    with running("proxy", upstream.url, *SPEAKS, program=silent.PROGRAM) as proxy, client_for(api, proxy.url) as client:
        response = post(proxy, api, stream=True)
        assert summary(with_the_helper(api, client)) == summary(whole(api))
        assert "rules=" not in proxy.logged(response.headers["x-request-id"])
    assert tokenwire.check(response.content, api=api) == []
    assert without_pings(response.content) == without_pings(b"".join(stream.events))
    ping = values(response.content)[len(stream.opening) + 1]
    assert ping["type"] == {"responses": "response.in_progress", "messages": "ping"}[api]
    if api == "responses":
        assert ping["response"]["output"][0]["content"][0]["text"] == "Four "


def test_a_token_count_passes_as_it_is(relay, upstream, api):
    route = {"responses": "/responses/input_tokens", "messages": "/messages/count_tokens"}[api]
    upstream.answer(json_reply({"input_tokens": 5}))
    assert relay.http.post(route, json=request(api)).json() == {"input_tokens": 5}
    assert upstream.last.target == f"/v1{route}"


def test_only_the_listed_apis_are_relayed_and_each_gets_the_key_in_its_own_header(upstream, api):
    (other,) = set(APIS) - {api}
    with running("proxy", upstream.url, "--native", api, env=os.environ | {"TOKENWIRE_UPSTREAM_KEY": KEY}) as proxy:
        upstream.answer(Reply(exact(api).events), Reply(exact_stream("Hi")))
        headers = {"x-api-key": "theirs", "anthropic-beta": "x"}
        assert proxy.http.post(f"/{api}", json=request(api), headers=headers).is_success
        assert post(proxy, other).is_success
    relayed, translated = upstream.requests
    assert (relayed.target, translated.target) == (f"/v1/{api}", "/v1/chat/completions")
    keys = {"responses": (f"Bearer {KEY}", None), "messages": (None, KEY)}[api]
    assert [relayed.headers[name] for name in ("authorization", "x-api-key", "anthropic-beta")] == [*keys, "x"]


def test_reasoning_that_we_signed_is_left_out_once_the_upstream_refuses_it(relay, upstream, api):
    thought = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm", "signature": SIGNATURE[0]}]}
    if api == "responses":
        thought = {"type": "reasoning", "summary": [], "encrypted_content": ENCRYPTED_CONTENT[0]}
    history, turn = "input" if api == "responses" else "messages", {"role": "user", "content": "Hi"}
    upstream.answer(json_reply({"error": "Invalid signature"}, 400), Reply(exact(api).events))
    assert post(relay, api, **{history: [turn, thought, turn]}).status_code == 200
    assert [each.json[history] for each in upstream.requests] == [[turn, thought, turn], [turn, turn]]


def test_an_upstream_with_one_api_lists_its_models_and_refuses_a_raw_prompt(upstream, api):
    upstream.answer(json_reply({"data": [{"id": "m"}]}))
    with running("proxy", upstream.url, "--speaks", api) as proxy:
        assert [model.id for model in proxy.client.models.list()] == ["m"]
        sent = [upstream.last.headers[name] for name in ("authorization", "x-api-key", "anthropic-version")]
        assert sent == {"responses": ["Bearer unused", None, None], "messages": [None, "unused", "2023-06-01"]}[api]
        response = proxy.http.post("/completions", json={"model": "m", "prompt": "Hi"})
        assert (response.status_code, len(upstream.requests)) == (400, 1)
