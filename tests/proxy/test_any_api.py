"""Each client API against each upstream API, with the official SDKs."""

import json
from itertools import permutations

import pytest

import tokenwire
from tests.proxy.loops import LOOPS, NAME, QUESTION, Step
from tests.proxy.relayed import client_for
from tests.support import strict
from tests.support.process import STARTER, running
from tests.support.shared import SHARED, needs_shared
from tests.support.upstream import Reply, canned, exact_stream, json_reply

BLOCK_APIS = ("responses", "messages")
SIGNED = {"responses": [strict.REASONING], "messages": [strict.THINKING, strict.REDACTED]}
TRANSLATED = [(client, api) for client in LOOPS for api in BLOCK_APIS if client != api]
both_ways = pytest.mark.parametrize("streamed", [True, False], ids=["streamed", "whole"])


def answer_sent_back(body):
    """The items or blocks of the first answer, as the upstream gets them in the second request."""
    return body["input"][1:] if "input" in body else body["messages"][1]["content"]


@both_ways
@pytest.mark.parametrize("client", LOOPS)
@pytest.mark.parametrize("api", LOOPS)
def test_a_tool_loop(speaking, upstream, api, client, streamed):
    upstream.answer(strict.strict(api))
    loop = LOOPS[client](speaking(api))
    calls = [(NAME, json.loads(arguments)) for arguments in strict.ARGUMENTS]
    assert loop.step(streamed, thinks=True) == Step("Looking.", calls, (10, 7))
    assert loop.step(streamed, thinks=True) == Step("rain in Oslo and rain in Köln", [], (10, 7))
    _, second = (request.json for request in upstream.requests)
    if api in SIGNED:
        assert answer_sent_back(second)[: len(SIGNED[api])] == SIGNED[api]
        assert second.keys() & {"thinking", "reasoning"}


@pytest.mark.parametrize(("client", "api"), TRANSLATED)
def test_a_loop_goes_on_in_a_proxy_that_never_saw_its_start(speaking, upstream, client, api):
    upstream.answer(strict.strict(api))
    first = LOOPS[client](speaking(api))
    first.step(True, thinks=True)
    with running("proxy", upstream.url, "--speaks", api) as fresh:
        second = LOOPS[client](fresh)
        second.history = first.history
        assert second.step(True, thinks=True).text == "rain in Oslo and rain in Köln"
    assert len(upstream.requests) == 2
    # A chat message has no place for a signature.
    assert (SIGNED[api][0] in answer_sent_back(upstream.last.json)) == (client != "chat")


def test_a_stored_response_keeps_the_upstreams_signature(speaking, upstream):
    upstream.answer(Reply(strict.message_events(strict.THINKING, strict.text("Hi"))))
    client = speaking("messages").client
    first = client.responses.create(model="m", input="Hi")
    client.responses.create(model="m", input="Again", previous_response_id=first.id)
    assert answer_sent_back(upstream.last.json) == [strict.THINKING, strict.text("Hi")]


@pytest.fixture(scope="module", params=LOOPS)
def before_a_model(request, server):
    with running("proxy", server.url, "--speaks", request.param) as started:
        yield started
        assert "Traceback" not in started.log


@pytest.mark.parametrize("client", LOOPS)
def test_a_tool_loop_with_a_real_model(model_path, before_a_model, client):
    loop = LOOPS[client](before_a_model, STARTER)
    first = loop.step(True, "required", limit=200)
    assert first.calls
    assert all(name == NAME and arguments["city"] in ("Oslo", "Köln") for name, arguments in first.calls)
    second = loop.step(False, "none", limit=8)
    assert second.text
    assert not second.calls
    assert second.tokens[1] <= 8


def recorded_answer(body):
    """A recording's text, calls and token counts, read without the project's own readers."""
    events = [json.loads(line[5:]) for line in body.split(b"\n") if line.startswith((b"data: {", b"data:{"))]
    if response := events[-1].get("response"):
        said = "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")
        items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        calls = [(item["name"], json.loads(item["arguments"])) for item in items if item["type"] == "function_call"]
        return Step(said, calls, (response["usage"]["input_tokens"], response["usage"]["output_tokens"]))
    deltas = [(event["index"], event["delta"]) for event in events if event["type"] == "content_block_delta"]
    calls, usage = [], {}
    for event in events:
        usage |= event.get("message", event).get("usage", {})
        if (block := event.get("content_block", {})).get("type") == "tool_use":
            arguments = "".join(delta["partial_json"] for index, delta in deltas if index == event["index"])
            calls.append((block["name"], json.loads(arguments or "{}")))
    prompt = sum(usage.get(f"{kind}input_tokens") or 0 for kind in ("", "cache_read_", "cache_creation_"))
    return Step("".join(delta.get("text", "") for _, delta in deltas), calls, (prompt, usage["output_tokens"]))


@needs_shared
@both_ways
@pytest.mark.parametrize(("client", "api"), TRANSLATED)
def test_every_recording_keeps_its_text_calls_and_usage(speaking, upstream, monkeypatch, client, api, streamed):
    monkeypatch.setattr("tests.proxy.loops.weather", str)
    paths = sorted((SHARED / "recordings").glob(f"*-{api}/*.sse"))
    assert len(paths) > 10
    for path in paths:
        upstream.answer(canned(body := path.read_bytes()))
        assert LOOPS[client](speaking(api)).step(streamed) == recorded_answer(body), path


@needs_shared
@pytest.mark.parametrize(("client", "api"), TRANSLATED)
def test_every_recording_comes_out_as_an_exact_stream(speaking, upstream, client, api):
    route = "/chat/completions" if client == "chat" else f"/{client}"
    history = {"input": "Hi"} if client == "responses" else {"messages": [QUESTION], "max_tokens": 99}
    for path in sorted((SHARED / "recordings").glob(f"*-{api}/*.sse")):
        upstream.answer(canned(path.read_bytes()))
        answer = speaking(api).http.post(route, json={"model": "m", "stream": True, **history})
        assert (answer.status_code, tokenwire.check(answer.content)) == (200, []), path


@pytest.mark.parametrize("client", BLOCK_APIS)
def test_markup_in_a_chat_upstreams_text_is_parsed_for_other_clients(upstream, client):
    call = json.dumps({"name": NAME, "arguments": {"city": "Oslo"}})
    upstream.answer(Reply(exact_stream("<think>Hm</think>", f"<tool_call>{call}</tool_call>")))
    with running("proxy", upstream.url, "--parse-markup") as proxy:
        assert LOOPS[client](proxy).step(True)[:2] == ("", [(NAME, {"city": "Oslo"})])


def signing(signature):
    call = strict.tool_use("call_0", NAME, strict.ARGUMENTS[0])
    return Reply(strict.message_events(strict.THINKING | {"signature": signature}, call, reason="tool_use"))


def test_remembered_reasoning_stays_with_its_key_in_either_header(speaking, upstream):
    """Claude Code sends a bearer token beside its key, and that token may be the same for everybody."""
    upstream.answer(signing("Alices"))
    alice, bob = (LOOPS["chat"](speaking("messages"), "two-keys") for _ in range(2))
    alice.client = alice.client.with_options(default_headers={"x-api-key": "alice"})
    bob.client = bob.client.with_options(default_headers={"x-api-key": "bob"})
    alice.step(False)
    bob.history = alice.history.copy()
    for caller in bob, alice:
        caller.step(False)
    assert [b"Alices" in request.body for request in upstream.requests] == [False, False, True]


def test_conversations_that_got_the_same_call_id_keep_their_own_reasoning(speaking, upstream):
    upstream.answer(signing("First"), signing("Second"), signing("Later"))
    first, second = (LOOPS["chat"](speaking("messages"), "one-id") for _ in range(2))
    second.history = [QUESTION | {"content": "And tomorrow?"}]
    first.step(False)
    second.step(False)
    second.history[0] = QUESTION | {"content": "Reworded"}
    for loop, signature in (first, "First"), (second, "Second"):
        loop.step(False)
        assert answer_sent_back(upstream.last.json)[0]["signature"] == signature


def test_a_messages_upstream_is_named_by_the_base_that_its_own_clients_take(upstream):
    upstream.answer(Reply(strict.message_events(strict.text("Hi"))))
    with running("proxy", upstream.url.replace("/v1", "/anthropic"), "--speaks", "messages") as proxy:
        assert [loop(proxy).step(False).text for loop in LOOPS.values()] == ["Hi"] * 3
    assert {request.target for request in upstream.requests} == {"/anthropic/v1/messages"}


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_anthropics_client_lists_the_models_of_an_upstream_that_wants_a_bearer_token(speaking, upstream, api):
    upstream.answer(json_reply({"object": "list", "data": [{"id": "m", "object": "model"}]}))
    with client_for("messages", speaking(api).url) as client:
        assert [model.id for model in client.models.list()] == ["m"]
    assert upstream.last.headers["authorization"] == "Bearer unused"


@pytest.mark.parametrize("client", LOOPS)
def test_a_tool_loop_survives_failover_between_upstreams_of_different_apis(upstream, tmp_path, client):
    models = "".join(f'[models.{api}]\nurl = "{upstream.url}"\nspeaks = "{api}"\n' for api in LOOPS)
    (config := tmp_path / "tokenwire.toml").write_text(f"{models}[aliases]\nm = {list(LOOPS)}")

    def only(api):
        return lambda asked: strict.strict(api)(asked) if asked.json["model"] == api else strict.refusal("Busy", 429)

    with running("serve", "--config", config) as server:
        for first, second in permutations(LOOPS, 2):
            loop = LOOPS[client](server)
            upstream.answer(only(first))
            assert len(loop.step(True, thinks=True).calls) == 2
            upstream.answer(only(second))
            assert loop.step(True, thinks=True).text == "rain in Oslo and rain in Köln", (first, second)
