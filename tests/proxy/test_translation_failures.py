"""Upstreams that refuse a translated request, or fail it, and those that need no translation."""

import os
import signal
from secrets import token_hex

import pytest

from tests.proxy.test_lifecycle import OPENING, send_only
from tests.support.process import running
from tests.support.upstream import (
    DIE,
    HANG,
    PATIENCE,
    Reply,
    call_chunk,
    chunk,
    event,
    exact_stream,
    json_reply,
    refusing,
)

KEY = "sk-the-proxys-own"


def refuses(field, error, status=400):
    return lambda got: json_reply(error, status) if field.encode() in got.body else Reply(exact_stream("Hi"))


def said(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("field", "error", "remembered"),
    [
        ("stream_options", said("Unrecognized request argument supplied: stream_options"), True),
        ("stream_options", said("Bad request"), False),
        ("max_tokens", said("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."), True),
        ("reasoning_content", said("messages.1: property 'reasoning_content' is unsupported"), True),
        ("reasoning_effort", said("reasoning_effort: Input should be 'low' or 'high'"), False),
        ("continue_final_message", said("Unknown parameter: 'add_generation_prompt'."), True),
        ("strict", said("Invalid schema for response_format 'response'", param="response_format"), False),
    ],
)
def test_a_refused_field_is_given_up(proxy, upstream, messages, field, error, remembered):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": ""}
    history = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [thought, {"type": "text", "text": "Yes?"}]},
        {"role": "user", "content": "Go on"},
    ]
    output = {"effort": "max", "format": {"type": "json_schema", "schema": {"type": "object"}}}
    fields = {"model": token_hex(4), "messages": history, "output_config": output}
    if field == "continue_final_message":
        fields |= {"messages": history[:2], "output_config": {}}
    upstream.answer(refuses(field, error))
    assert [messages.whole(**fields).text for _ in range(2)] == ["Hi", "Hi"]
    assert len(upstream.requests) == (3 if remembered else 4)
    assert upstream.last.json["max_completion_tokens" if field == "max_tokens" else "max_tokens"] == 100
    assert f"{field.removesuffix('_content')}" in proxy.log


def test_a_field_that_the_error_only_quotes_is_kept(upstream, messages):
    error = {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"], "input": {"max_tokens": 100}}]}
    upstream.answer(refuses("stream_options", error, 422))
    messages.whole(model="quoting")
    assert upstream.last.json["max_tokens"] == 100


def test_a_limit_that_is_too_high_changes_no_request(upstream, messages):
    upstream.answer(refuses('"max_tokens":9000', said("max_tokens must be at most 4096, got 9000 instead")))
    with pytest.raises(messages.error, match="at most 4096"):
        messages.whole(max_tokens=9000)
    messages.whole()
    assert [got.json["max_tokens"] for got in upstream.requests] == [9000, 100]


@pytest.mark.parametrize("failure", [json_reply(said("Down"), 503), Reply([event(said("Down"))])])
def test_a_fallback_is_not_remembered_unless_it_worked(upstream, messages, failure):
    model, refusal = token_hex(4), json_reply(said("Unsupported parameter: 'max_tokens'"), 400)
    upstream.answer(refusal, failure, Reply(exact_stream("Hi")))
    with pytest.raises(messages.error, match="Down"):
        messages.whole(model=model)
    messages.whole(model=model)
    assert ["max_tokens" in got.json for got in upstream.requests] == [True, False, True]


@pytest.mark.parametrize(
    ("refusal", "remembered"),
    [
        (json_reply(said("Jinja Exception: System message must be at the beginning."), 500), True),
        (json_reply(said("Unexpected role 'system' after role 'user'"), 400), True),
        (Reply([event({"error": "Error rendering prompt with jinja template"})]), True),
        (Reply([b"Internal Server Error"], 500, "text/plain"), False),
    ],
)
def test_a_refused_late_system_turn_becomes_a_user_turn(upstream, messages, refusal, remembered):
    history = [{"role": "user", "content": "Name a fruit."}, {"role": "system", "content": "Use one word."}]
    fields = {"model": token_hex(4), "system": "You are a cook.", "messages": history}
    upstream.answer(lambda got: refusal if got.body.count(b'"system"') > 1 else Reply(exact_stream("Fig")))
    assert [messages.streamed(**fields).text for _ in range(2)] == ["Fig", "Fig"]
    assert len(upstream.requests) == (3 if remembered else 4)
    assert upstream.last.json["messages"] == [
        {"role": "system", "content": "You are a cook."},
        {"role": "user", "content": "Name a fruit.\n\nUse one word."},
    ]


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("image input is not supported - hint: you may need to provide the mmproj", 500),
        ("No endpoints found that support image input", 404),
        ("m is not a multimodal model", 400),
        ("messages[3].content must be a string", 400),
    ],
)
def test_a_text_only_upstream_gets_a_note_for_a_past_image(upstream, messages, message, status):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [image]}
    history = [
        {"role": "user", "content": [image, {"type": "text", "text": "Open the other."}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "open", "input": {}}]},
        {"role": "user", "content": [result, {"type": "text", "text": "Forget it."}]},
    ]
    upstream.answer(refuses("image_url", said(message), status))
    assert messages.whole(messages=history).text == "Hi"
    sent = [each["content"] for each in upstream.last.json["messages"] if each["role"] == "user"]
    assert [text.count("[image omitted") for text in sent] == [1, 1]
    assert sent[1].endswith("Forget it.")
    with pytest.raises(messages.error) as refused:
        messages.whole(messages=history[:1])
    assert refused.value.body["error"]["message"] == message


def test_a_call_that_ended_before_a_failure_keeps_its_vendor_fields(upstream, responses):
    signed = call_chunk(0, '{"a":1}', name="f", id="call_signed", extra_content={"signature": "c2ln"})
    upstream.answer(Reply([OPENING[0], signed, call_chunk(1, "{", name="g"), DIE]), Reply(exact_stream("Hi")))
    with pytest.raises(responses.error):
        responses.streamed()
    call = {"type": "function_call", "call_id": "call_signed", "name": "f", "arguments": "{}"}
    responses.whole(input=[call, {"type": "function_call_output", "call_id": "call_signed", "output": "ok"}])
    assert upstream.last.json["messages"][0]["tool_calls"][0]["extra_content"] == {"signature": "c2ln"}


def test_an_endless_answer_ends_in_an_error(proxy, upstream, caller):
    upstream.answer(Reply([OPENING[0], *[chunk("x" * 2**20)] * 9, HANG]))
    response = proxy.http.post(caller.route, json=caller.body())
    assert response.status_code == 502
    assert "too large to translate" in response.json()["error"]["message"]
    assert upstream.last.abandoned.wait(PATIENCE)


def test_a_huge_error_is_not_read_to_its_end(proxy, upstream, caller):
    upstream.answer(Reply([b"x" * 2**21, HANG], 403, "text/plain"))
    response = proxy.http.post(caller.route, json=caller.body())
    assert (response.status_code, response.json()["error"]["message"]) == (403, "x" * 8000)


@pytest.mark.parametrize(
    ("reply", "status", "wait"),
    [
        (json_reply(said("Not now"), 429, headers={"Retry-After": "6.5"}), 429, "7"),
        (json_reply(said("Not now"), 429, headers={"retry-after-ms": "1500"}), 429, "2"),
        (Reply([b"Not now"], 503, "text/html", {"Retry-After": "inf"}), 503, None),
        (Reply([b"Not now"], 307, "text/plain"), 502, None),
        (json_reply(said("Not now")), 502, None),
        (Reply([b": waiting\n\n", event(said("Not now", code=429))]), 429, None),
    ],
)
def test_a_failure_before_the_first_chunk_is_a_status(proxy, upstream, caller, reply, status, wait):
    upstream.answer(reply)
    response = proxy.http.post(caller.route, json=caller.body(stream=True))
    assert (response.status_code, response.headers.get("retry-after")) == (status, wait)
    assert response.json()["error"]["message"] == "Not now"
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("status", [200, 400, 413, 500])
def test_a_full_context_is_a_400_in_each_apis_words(proxy, upstream, responses, messages, status):
    upstream.answer(json_reply(said("maximum prompt length is 100 but the request contains 120 tokens"), status))
    coded, worded = (proxy.http.post(each.route, json=each.body(stream=True)) for each in (responses, messages))
    assert (coded.status_code, worded.status_code, len(upstream.requests)) == (400, 400, 2)
    assert coded.json()["error"]["code"] == "context_length_exceeded"
    assert worded.json()["error"]["message"] == "prompt is too long: 120 tokens > 100 maximum"


def test_an_unreachable_upstream(caller):
    with refusing() as url, running("proxy", url) as proxy:
        assert proxy.http.post(caller.route, json=caller.body(stream=True)).status_code == 502


@pytest.mark.parametrize("ending", [[DIE], []])
def test_half_a_call_is_never_closed(proxy, upstream, caller, ending):
    upstream.answer(Reply([OPENING[0], call_chunk(0, '{"a":', name="f"), call_chunk(1, "{}", name="g"), *ending]))
    text = proxy.http.post(caller.route, json=caller.body(stream=True)).text
    assert "event: error" in text
    assert not any(end in text for end in ("content_block_stop", "message_stop", "output_item.done", ".completed"))


def test_a_death_after_the_finish_is_no_failure(upstream, caller):
    upstream.answer(Reply([*OPENING, chunk(finish="stop"), DIE]))
    assert caller.streamed().text == "Half"


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "reply", [Reply(before=[HANG]), Reply([HANG]), Reply([*OPENING, HANG])], ids=["headers", "first chunk", "body"]
)
def test_a_disconnect_closes_the_upstream_request(proxy, upstream, caller, stream, reply):
    upstream.answer(reply)
    with send_only(proxy, caller.route, caller.body(stream=stream)) as connection:
        request = upstream.last
        if stream and len(reply.body) > 1:
            assert connection.recv(12) == b"HTTP/1.1 200"
    assert request.abandoned.wait(PATIENCE)


def test_an_upstream_that_is_slow_to_start_does_not_hold_up_the_stream(upstream, messages):
    upstream.answer(Reply([HANG]))
    with (
        running("proxy", upstream.url, "--drain", 0) as proxy,
        proxy.http.stream("POST", "/messages", json=messages.body(stream=True)) as response,
    ):
        lines = response.iter_lines()
        assert next(lines) == "event: message_start"
        proxy.process.send_signal(signal.SIGTERM)
        assert any("shutting down" in line for line in lines)


def test_keys_are_redacted(upstream, caller):
    upstream.answer(json_reply(said(f"Neither {KEY} nor sk-the-callers"), 401))
    with running("proxy", upstream.url, env=os.environ | {"TOKENWIRE_UPSTREAM_KEY": KEY}) as proxy:
        response = proxy.http.post(caller.route, json=caller.body(), headers={"x-api-key": "sk-the-callers"})
        assert (response.status_code, response.json()["error"]["message"]) == (401, "Neither [redacted] nor [redacted]")
        assert upstream.last.headers.get_all("authorization") == [f"Bearer {KEY}"]
        assert "sk-the" not in proxy.log


def test_responses_are_kept_unless_that_is_off(proxy, upstream):
    upstream.answer(Reply(exact_stream("Hi")))
    first = proxy.client.responses.create(model="m", input="One")
    proxy.client.responses.create(model="m", input="Two", previous_response_id=first.id)
    assert [message["content"] for message in upstream.last.json["messages"]] == ["One", "Hi", "Two"]
    with running("proxy", upstream.url, "--keep-responses", 0) as forgetful:
        made = forgetful.http.post("/responses", json={"model": "m", "input": "One"}).json()
        assert forgetful.http.get(f"/responses/{made['id']}").status_code == 404
