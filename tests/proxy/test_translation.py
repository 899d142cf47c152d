"""What a translated request sends upstream, and what its caller gets back."""

import json
import threading

import pytest

from tests.support.upstream import DONE, Reply, call_chunk, chunk, exact_stream

OPENING = chunk("", role="assistant")
CALLED = [chunk(finish="tool_calls"), DONE]
USAGE = {"prompt_tokens": 30, "completion_tokens": 5, "total_tokens": 35}
PICTURE = "data:image/png;base64,AAAA"


def next_turn(caller, turn, **fields):
    return caller.whole(**{caller.history: caller.body()[caller.history] + turn.history}, **fields)


def test_only_what_the_caller_stated_is_sent(upstream, caller):
    upstream.answer(Reply(exact_stream("Hi")))
    caller.whole(extra_body={"temperature": 1})
    assert upstream.last.target == "/v1/chat/completions"
    assert upstream.last.json == {
        "model": "m",
        "messages": [{"role": "user", "content": "Hi"}],
        "temperature": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
        **({"max_tokens": 100} if caller.route == "/messages" else {}),
    }


def test_tools_and_a_schema(upstream, responses):
    upstream.answer(Reply([OPENING, call_chunk(0, '{"a":1}', name="f"), chunk(finish="stop"), DONE]))
    schema = {"type": "object"}
    turn = responses.whole(
        instructions="One.",
        input=[{"role": "developer", "content": "Two."}, {"role": "user", "content": "Hi"}],
        tools=[responses.tool("f") | {"strict": True}],
        tool_choice={"type": "function", "name": "f"},
        parallel_tool_calls=False,
        text={"format": {"type": "json_schema", "name": "x", "schema": schema, "strict": True}},
        reasoning={"effort": "low"},
    )
    assert turn.calls == [("call_0", "f", {"a": 1})]
    sent = upstream.last.json
    assert sent["messages"][0] == {"role": "system", "content": "One.\n\nTwo."}
    function = {"name": "f", "description": "", "parameters": responses.tool("f")["parameters"], "strict": True}
    assert sent["tools"] == [{"type": "function", "function": function}]
    assert sent["tool_choice"] == {"type": "function", "function": {"name": "f"}}
    assert sent["response_format"]["json_schema"] == {"name": "response", "schema": schema, "strict": True}
    assert (sent["parallel_tool_calls"], sent["reasoning_effort"]) == (False, "low")


@pytest.mark.parametrize("stated", [{}, {"strict": False}])
def test_a_schema_is_strict_only_if_the_caller_says_so(upstream, responses, stated):
    upstream.answer(Reply(exact_stream("{}")))
    responses.whole(text={"format": {"type": "json_schema", "name": "x", "schema": {"type": "object"}, **stated}})
    assert upstream.last.json["response_format"]["json_schema"]["strict"] is False


def test_pictures_in_results_follow_the_last_result(upstream, messages):
    upstream.answer(Reply(exact_stream("Hi")))
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [image]},
        {"type": "tool_result", "tool_use_id": "b", "content": "ok"},
    ]
    history = [
        {"role": "user", "content": [{"type": "text", "text": "Look"}, image]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": each, "name": "f", "input": {}} for each in "ab"]},
        {"role": "user", "content": [*results, {"type": "text", "text": "And?"}]},
    ]
    messages.whole(messages=history)
    sent, picture = upstream.last.json["messages"], {"type": "image_url", "image_url": {"url": PICTURE}}
    assert [message["role"] for message in sent] == ["user", "assistant", "tool", "tool", "user"]
    assert sent[0]["content"] == [{"type": "text", "text": "Look"}, picture]
    assert [part.get("text", part) for part in sent[4]["content"]] == ["Attached to the result of a:", picture, "And?"]


def test_prefill(upstream, messages):
    upstream.answer(Reply(exact_stream(" blue")))
    history = [{"role": "user", "content": "Colour?"}, {"role": "assistant", "content": "It is"}]
    assert messages.whole(messages=history).text == " blue"
    sent = upstream.last.json
    assert (sent["messages"], sent["continue_final_message"], sent["add_generation_prompt"]) == (history, True, False)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_goes_back_under_the_name_it_came_under(upstream, caller, field):
    upstream.answer(Reply([OPENING, chunk(delta={field: "Hm."}), call_chunk(0, "{}", name="f"), *CALLED]))
    turn = caller.streamed()
    assert turn.reasoning == "Hm."
    again = next_turn(caller, turn)
    call = {"id": "call_0", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    assert upstream.last.json["messages"][1:] == [
        {"role": "assistant", "content": None, field: "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_0", "content": "ok"},
    ]
    assert again.calls[0][0] != "call_0"


def test_opaque_fields_come_back_for_their_caller_only(upstream, caller):
    signature = {"google": {"thought_signature": "c2ln"}}
    details = [{"type": "reasoning.encrypted", "data": "ZW5j", "index": 0}]
    signed = call_chunk(0, "{}", name="f", extra_content=signature)
    upstream.answer(
        Reply([OPENING, chunk(delta={"reasoning_details": details}), signed, call_chunk(1, "{}", name="g"), *CALLED]),
        Reply(exact_stream("Hi")),
    )
    turn = caller.streamed()
    next_turn(caller, turn)
    message = upstream.last.json["messages"][1]
    assert [call.get("extra_content") for call in message["tool_calls"]] == [signature, None]
    assert message["reasoning_details"] == details
    next_turn(caller, turn, extra_headers={"authorization": "Bearer someone-else"})
    assert b"c2ln" not in upstream.last.body
    assert b"ZW5j" not in upstream.last.body


def test_interleaved_calls_are_consecutive_and_the_first_is_live(proxy, upstream, caller):
    seen = threading.Event()
    start = [call_chunk(0, name="f"), call_chunk(1, name="g"), call_chunk(1, '{"a":'), call_chunk(0, '{"a":"live')]
    upstream.answer(Reply([OPENING, *start, seen, call_chunk(1, "2}"), call_chunk(0, '"}'), *CALLED]))
    tools, events = [caller.tool("f"), caller.tool("g")], []
    with proxy.http.stream("POST", caller.route, json=caller.body(stream=True, tools=tools)) as response:
        for line in response.iter_lines():
            if "live" in line:
                seen.set()
            if line.startswith("data: "):
                events.append(json.loads(line[6:]))
    places = [event[key] for event in events for key in ("index", "output_index") if key in event]
    assert places == sorted(places)
    assert caller.streamed(tools=tools).calls == [("call_0", "f", {"a": "live"}), ("call_1", "g", {"a": 2})]


@pytest.mark.parametrize(
    ("reported", "matched"),
    [({"stop_reason": "END"}, "END"), ({"matched_stop": "END"}, "END"), ({"stop_reason": 2}, None)],
)
def test_the_stop_string(upstream, messages, reported, matched):
    upstream.answer(Reply([OPENING, chunk("Hi", finish="stop", choice=reported), DONE]))
    message = messages.client.messages.create(**messages.body(stop_sequences=["X", "END"]))
    assert upstream.last.json["stop"] == ["X", "END"]
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence" if matched else "end_turn", matched)


def test_a_refusal(upstream, responses):
    upstream.answer(Reply([OPENING, chunk(delta={"refusal": "No."}), chunk(finish="stop"), DONE]))
    assert responses.whole().history[0]["content"] == [{"type": "refusal", "refusal": "No."}]


def test_logprobs(upstream, responses):
    token = {"token": "Hi", "logprob": -0.5, "bytes": [72, 105]}
    scored = [token | {"top_logprobs": [token]}]
    upstream.answer(Reply([OPENING, chunk("Hi", choice={"logprobs": {"content": scored}}), chunk(finish="stop"), DONE]))
    assert responses.whole(top_logprobs=1).history[0]["content"][0]["logprobs"] == scored
    assert (upstream.last.json["logprobs"], upstream.last.json["top_logprobs"]) == (True, 1)


@pytest.mark.parametrize(
    ("more", "right"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 20}}, (10, 20, 5)),
        ({"prompt_cache_hit_tokens": 20}, (10, 20, 5)),
        ({"completion_tokens_details": {"reasoning_tokens": 3}}, (30, 0, 5)),
        ({"completion_tokens_details": {"reasoning_tokens": 7}, "total_tokens": 42}, (30, 0, 12)),
    ],
)
def test_usage(upstream, messages, more, right):
    upstream.answer(Reply([OPENING, chunk("Hi", finish="stop", usage=USAGE | more), DONE]))
    usage = messages.client.messages.create(**messages.body()).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == right


def test_counting_asks_the_upstream_and_estimates_without_usage(proxy, upstream, messages):
    def count():
        return messages.client.messages.count_tokens(model="m", messages=[{"role": "user", "content": "x" * 400}])

    upstream.answer(Reply([OPENING, chunk("Hi", finish="length", usage=USAGE), DONE]), Reply(exact_stream("Hi")))
    assert count().input_tokens == 30
    assert upstream.last.json["max_tokens"] == 16
    assert "estimates token counts" not in proxy.log
    assert 100 <= count().input_tokens < 120
    assert "estimates token counts" in proxy.log


def test_what_is_dropped_is_logged(proxy, upstream, caller):
    upstream.answer(Reply([OPENING, chunk("Hi", delta={"images": [{"url": PICTURE}]}), chunk(finish="stop"), DONE]))
    assert caller.whole().text == "Hi"
    assert proxy.log.count("drops the answer's images") == 1


def test_anthropics_key_becomes_the_bearer_key(upstream, messages):
    upstream.answer(Reply(exact_stream("Hi")))
    messages.whole(extra_headers={"anthropic-beta": "x", "x-title": "Mine"})
    headers = upstream.last.headers
    assert (headers.get_all("authorization"), headers["x-title"]) == (["Bearer unused"], "Mine")
    assert not [name for name in headers if name.lower().startswith(("anthropic", "x-api-key"))]
