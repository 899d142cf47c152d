"""Requests translated for an upstream that has only Messages or only Responses, and how its answers end."""

import json
from base64 import b64encode
from zlib import crc32

import pytest

from tests.support import strict
from tests.support.strict import message_events, refusal, response_events
from tests.support.upstream import DIE, HANG, Reply, json_reply

HI = {"role": "user", "content": "Hi"}
PNG = "iVBORw0KGgo="
SCHEMA = {"type": "object", "properties": {"minimum": {"type": "integer", "minimum": 1}}}
TOOL = {"type": "function", "function": {"name": "files.read", "parameters": SCHEMA}}
either = pytest.mark.parametrize("api", ["responses", "messages"])


@pytest.fixture
def ask(speaking, upstream, request):
    """Sends a request that gets `replies`, and then the strict upstream's. Each test has a model of its own."""

    def send(api, *replies, route="/chat/completions", **fields):
        upstream.answer(*replies, strict.strict(api))
        history = {"input" if "responses" in route else "messages": [HI]}
        body = {"model": f"m{crc32(request.node.name.encode())}", **history, **fields}
        return speaking(api).http.post(route, json=body, headers={"authorization": "Bearer sk-caller"})

    return send


def saying(api, words):
    return message_events(strict.text(words)) if api == "messages" else response_events(strict.said(words))


def sent(upstream):
    return [request.json for request in upstream.requests]


def choice(answer):
    assert answer.status_code == 200, answer.text
    return answer.json()["choices"][0]


def with_format(schema, **fields):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema, **fields}}}


@either
def test_the_key_goes_in_the_apis_own_header_and_usage_keeps_its_details(ask, upstream, api):
    usage = ask(api).json()["usage"]
    headers = upstream.last.headers
    keys = (None, "sk-caller") if api == "messages" else ("Bearer sk-caller", None)
    assert (headers["authorization"], headers["x-api-key"]) == keys
    assert (usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]) == (10, 3)
    assert (usage["completion_tokens"], usage["completion_tokens_details"]["reasoning_tokens"]) == (7, 4)


@either
def test_a_tool_name_that_the_upstream_refuses_comes_back_as_the_caller_wrote_it(ask, upstream, api):
    forced = {"type": "function", "function": {"name": "files.read"}}
    answer = choice(ask(api, tools=[TOOL], tool_choice=forced, parallel_tool_calls=False, reasoning_effort="high"))
    assert {call["function"]["name"] for call in answer["message"]["tool_calls"]} == {"files.read"}
    (body,) = sent(upstream)
    assert body["tool_choice"]["name"] == body["tools"][0]["name"]
    assert body["tool_choice"].get("disable_parallel_tool_use") or body["parallel_tool_calls"] is False
    assert body["tools"][0].get("strict") is (False if api == "responses" else None)


def test_a_custom_tool_is_a_function_of_one_string(ask, upstream):
    reply = Reply(message_events(strict.tool_use("t", "patch", '{"input": "a\\nb"}'), reason="tool_use"))
    (call,) = ask("messages", reply, route="/responses", tools=[{"type": "custom", "name": "patch"}]).json()["output"]
    assert (call["type"], call["input"]) == ("custom_tool_call", "a\nb")
    assert upstream.last.json["tools"][0]["input_schema"]["required"] == ["input"]


def test_images_and_files_keep_their_place(ask, upstream):
    notes = "data:text/markdown;base64," + b64encode(b"# Notes").decode()
    parts = [
        {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{PNG}"}},
        {"type": "text", "text": "Compare", "cache_control": {"type": "ephemeral"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "JVBERi0="}},
        {"type": "file", "file": {"filename": "a.md", "file_data": notes}},
    ]
    choice(ask("messages", messages=[{"role": "user", "content": parts}]))
    image, text, pdf, plain = upstream.last.json["messages"][0]["content"]
    assert image["source"] == {"type": "base64", "media_type": "image/png", "data": PNG}
    assert text == parts[1]
    assert (pdf["source"]["media_type"], plain["source"]["data"]) == ("application/pdf", "# Notes")
    choice(ask("responses", messages=[{"role": "user", "content": parts}]))
    image, text, pdf, plain = upstream.last.json["input"][0]["content"]
    assert (image["image_url"], text["text"]) == (parts[0]["image_url"]["url"], "Compare")
    assert (pdf["file_data"], plain["file_data"]) == ("data:application/pdf;base64,JVBERi0=", notes)


AUDIO = {"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}]}


@pytest.mark.parametrize(
    ("api", "fields", "param"),
    [
        *((api, {"n": 2}, "n") for api in ("messages", "responses")),
        *((api, {"logit_bias": {"5": -100}}, "logit_bias") for api in ("messages", "responses")),
        *((api, {"messages": [AUDIO]}, "messages[0].content[0]") for api in ("messages", "responses")),
        ("messages", {"logprobs": True}, "logprobs"),
        (
            "responses",
            {"messages": [HI, {"role": "assistant", "content": "A"}], "continue_final_message": True},
            "messages",
        ),
    ],
)
def test_what_the_upstream_cannot_do_is_refused_by_name(ask, upstream, api, fields, param):
    answer = ask(api, **fields)
    assert (answer.status_code, answer.json()["error"]["param"], upstream.requests) == (400, param, [])


@either
def test_a_dropped_sampling_field_is_logged_unless_it_had_its_neutral_value(ask, speaking, upstream, api):
    choice(ask(api, seed=7, presence_penalty=0, temperature=1.5, top_p=1))
    assert "leaves out seed" in speaking(api).log
    assert "presence_penalty" not in speaking(api).log
    assert [body["temperature"] for body in sent(upstream)] == [1 if api == "messages" else 1.5]


@pytest.mark.parametrize(("api", "stop"), [("responses", "\n\n"), ("responses", "\n\nT"), ("messages", "\n\n")])
def test_a_stop_string_that_the_upstream_lacks_ends_the_answer_and_the_request(ask, upstream, api, stop):
    answer = choice(ask(api, Reply([*saying(api, "One\n.\n\nTwo and more")[:-6], HANG]), stop=[stop]))
    assert (answer["message"]["content"], answer["finish_reason"]) == ("One\n.", "stop")
    assert "stop_sequences" not in upstream.last.json
    assert upstream.last.abandoned.wait(10)


def test_text_that_only_began_like_a_stop_string_is_kept(ask):
    answer = ask(
        "responses", Reply(saying("responses", "a EN")), route="/messages", max_tokens=99, stop_sequences=["END"]
    )
    assert (answer.json()["content"][0]["text"], answer.json()["stop_reason"]) == ("a EN", "end_turn")


@pytest.mark.parametrize(
    ("api", "events", "reason"),
    [
        ("messages", message_events(strict.text("a"), reason="max_tokens"), "length"),
        ("messages", message_events(strict.text("a"), reason="model_context_window_exceeded"), "length"),
        ("messages", message_events(reason="refusal"), "content_filter"),
        ("responses", response_events(strict.said("a"), cut="max_output_tokens"), "length"),
        ("responses", response_events(cut="content_filter"), "content_filter"),
    ],
)
def test_an_answer_that_was_cut_says_so(ask, api, events, reason):
    assert choice(ask(api, Reply(events)))["finish_reason"] == reason


def test_a_refusal_stays_one(ask):
    reply = Reply(response_events(strict.said("No", "refusal")))
    assert choice(ask("responses", reply))["message"] == {"role": "assistant", "content": None, "refusal": "No"}
    assert '"delta":{"refusal":"N"}' in ask("responses", reply, stream=True).text


def test_logprobs_come_through_responses(ask, upstream):
    scored = b'"logprobs":[{"token":"a","logprob":-1,"top_logprobs":[{"token":"b","logprob":-2}]}],"delta":"a"'
    reply = Reply([each.replace(b'"delta":"a"', scored) for each in saying("responses", "a")])
    (token,) = choice(ask("responses", reply, logprobs=True, top_logprobs=1))["logprobs"]["content"]
    assert (token["bytes"], token["logprob"], token["top_logprobs"][0]["token"]) == ([97], -1, "b")
    assert "message.output_text.logprobs" in upstream.last.json["include"]


@either
@pytest.mark.parametrize("ending", ["cut", "dies", "late error"])
def test_a_failure_never_looks_like_success(ask, api, ending):
    events = saying(api, "Hello there")
    error = strict.named("error", error={"type": "api_error", "message": "Broke"})
    reply = Reply({"cut": events[:8], "dies": [*events[:8], DIE], "late error": [*events, error]}[ending])
    assert ask(api, reply).status_code == 502
    *chunks, last = ask(api, reply, stream=True).text.strip().split("\n\n")
    assert "error" in json.loads(last.removeprefix("data: "))
    assert not any('"finish_reason":"' in chunk for chunk in chunks)


@either
def test_an_upstream_that_leaves_its_body_open_has_still_answered(ask, api):
    assert choice(ask(api, Reply([*saying(api, "Hi"), HANG])))["message"]["content"] == "Hi"


def test_an_error_before_any_token_is_an_http_error(ask):
    overloaded = strict.named("error", error={"type": "overloaded_error", "message": "Overloaded"})
    answer = ask("messages", Reply([message_events()[0], overloaded]), stream=True)
    assert (answer.status_code, answer.json()["error"]["message"]) == (503, "Overloaded")


@pytest.mark.parametrize(
    ("api", "words"),
    [
        ("messages", "prompt is too long: 120 tokens > 100 maximum"),
        ("responses", "Your input exceeds the context window"),
    ],
)
def test_an_overflow_has_its_code(ask, upstream, api, words):
    assert ask(api, refusal(words)).json()["error"]["code"] == "context_length_exceeded"
    assert len(upstream.requests) == 1


def test_the_proxys_own_limit_gives_way_and_the_callers_does_not(ask, upstream):
    too_many = refusal("max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens for m-20241022")
    no_room = refusal("input length and `max_tokens` exceed context limit: 7000 + 8192 > 10000")
    choice(ask("messages", too_many, no_room, reasoning_effort="high"))
    assert [body["max_tokens"] for body in sent(upstream)] == [32000, 8192, 3000]
    choice(ask("messages"))
    assert [body["max_tokens"] for body in sent(upstream)] == [8192]
    assert ask("messages", too_many, max_tokens=32000).status_code == 400
    assert ask("messages", refusal("Error 400 in request 2024: max_tokens is odd")).status_code == 400


def test_a_model_with_only_adaptive_thinking_is_remembered(ask, upstream):
    words = '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive".'
    choice(ask("messages", refusal(words), reasoning_effort="xhigh"))
    choice(ask("messages", reasoning_effort="minimal", max_tokens=50))
    (body,) = sent(upstream)
    assert (body["thinking"]["type"], body["output_config"]) == ("adaptive", {"effort": "low"})


PAST_IMAGE = [
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}]}
]
PAST_IMAGE += [{"role": "assistant", "content": "A dot."}, HI]


@pytest.mark.parametrize(
    ("api", "words", "fields", "gone"),
    [
        ("messages", "`temperature` is deprecated for this model.", {"temperature": 0}, "temperature"),
        ("messages", "`temperature` and `top_p` cannot both be specified", {"temperature": 0, "top_p": 0.5}, "top_p"),
        ("messages", "'m' does not support thinking.", {"reasoning_effort": "low"}, "thinking"),
        ("messages", "This model does not support images", {"messages": PAST_IMAGE}, PNG),
        ("responses", "This model does not support images", {"messages": PAST_IMAGE}, PNG),
        ("responses", "Unsupported parameter: 'temperature' is not supported", {"temperature": 0}, "temperature"),
        ("responses", "Encrypted content is not supported with this model.", {}, "include"),
        ("responses", "Unsupported parameter: max_output_tokens", {"max_tokens": 99}, "max_output_tokens"),
        ("responses", "Unsupported parameter: 'reasoning.effort'", {"reasoning_effort": "low"}, "effort"),
        ("responses", "You must be verified to generate reasoning summaries.", {"reasoning_effort": "low"}, "summary"),
        (
            "responses",
            "Invalid schema for response_format 'response'",
            with_format(SCHEMA, strict=True),
            'strict": true',
        ),
    ],
)
def test_what_a_model_refuses_is_left_out(ask, upstream, api, words, fields, gone):
    choice(ask(api, refusal(words), **fields))
    assert [gone in json.dumps(body) for body in sent(upstream)] == [True, False]


@pytest.mark.parametrize(
    ("api", "words", "secret"),
    [
        ("messages", "messages.1.content.0: Invalid `signature` in `thinking` block", strict.THINKING["signature"]),
        ("responses", "The encrypted content gAAA could not be verified.", strict.REASONING["encrypted_content"]),
    ],
)
def test_reasoning_that_the_upstream_no_longer_takes_is_left_out(ask, upstream, api, words, secret):
    fields = {"tools": [TOOL], "reasoning_effort": "low"}
    answer = choice(ask(api, **fields))["message"]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in answer["tool_calls"]]
    choice(ask(api, refusal(words), messages=[HI, answer, *results], **fields))
    assert [secret in json.dumps(body) for body in sent(upstream)] == [True, False]


def test_a_schema_is_fitted_to_what_messages_enforces(ask, upstream):
    choice(ask("messages", **with_format(SCHEMA, strict=True)))
    given, fitted = (body["output_config"]["format"]["schema"] for body in sent(upstream))
    assert given == SCHEMA
    assert fitted["properties"] == {"minimum": {"type": "integer", "description": 'It must also match {"minimum":1}'}}
    choice(ask("messages", response_format={"type": "json_object"}))
    assert "JSON object" in upstream.last.json["system"][-1]["text"]
    assert ask("messages", **with_format({"type": "object"}, strict=True)).status_code == 400
    union = {"name": "f", "parameters": SCHEMA | {"anyOf": [{"required": ["minimum"]}]}}
    choice(ask("messages", tools=[{"type": "function", "function": union}]))
    assert "anyOf" in upstream.last.json["tools"][0]["input_schema"]["description"]


def test_json_mode_and_a_tiny_limit_suit_responses(ask, upstream):
    messages = [{"role": "system", "content": "Answer in JSON."}, HI]
    choice(ask("responses", messages=messages, response_format={"type": "json_object"}, max_tokens=1))
    assert [body["max_output_tokens"] for body in sent(upstream)] == [1, 16]


@pytest.mark.parametrize(
    ("api", "route", "path"),
    [
        ("messages", "/responses/input_tokens", "/v1/messages/count_tokens"),
        ("responses", "/messages/count_tokens", "/v1/responses/input_tokens"),
    ],
)
def test_tokens_are_counted_by_the_upstreams_route_or_else_by_a_short_answer(ask, upstream, api, route, path):
    assert ask(api, json_reply({"input_tokens": 42}), route=route).json()["input_tokens"] == 42
    assert upstream.last.target == path
    getattr(strict, f"check_{api}")(upstream.last.json, counting=True)
    assert ask(api, route=route).json()["input_tokens"] == 10
    assert ask(api, refusal("Slow down", 429), route=route).status_code == 429


def test_a_phase_and_a_reasoning_mode_that_are_lost_are_logged(ask, speaking):
    said = strict.said("Looking.") | {"phase": "commentary"}
    choice(ask("responses", Reply(response_events(said))))
    assert "drops the answer's phase" in speaking("responses").log
    reasoning = {"mode": "pro", "context": "all_turns"}
    assert ask("messages", route="/responses", input=[HI, said, HI], reasoning=reasoning).is_success
    assert all(f"'{name}'" in speaking("messages").log for name in ("phase", "reasoning.mode", "reasoning.context"))
