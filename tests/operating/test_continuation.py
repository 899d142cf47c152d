"""An alias whose model fails in mid-answer, and whose next model continues the text."""

import json
import sys
import threading
from typing import NamedTuple

import anthropic
import openai
import pytest

import tokenwire
from tests.support.api import CHAT, ask, whole
from tests.support.process import STARTER, eventually
from tests.support.strict import check_messages, function_call, message_events, response_events, said, text, tool_use
from tests.support.upstream import (
    DIE,
    DONE,
    HANG,
    PATIENCE,
    Reply,
    call_chunk,
    chunk,
    event,
    exact_stream,
    json_reply,
    scripted,
)

APIS = ("chat", "responses", "messages")
PATHS = {"chat": CHAT, "responses": "/responses", "messages": "/messages"}
QUESTION = [{"role": "user", "content": "Tell me."}]
STORY = "The quick fox ran.\n\nIt hid."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = {
    "chat": [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}],
    "responses": [{"type": "function", "name": "look", "parameters": SCHEMA}],
    "messages": [{"name": "look", "input_schema": SCHEMA}],
}
ROLE = chunk("", role="assistant")
# Set once `stream` has its 200. A failure that came with the first text would be failed over, and not continued.
ANSWERED = threading.Event()
# These come from the scripts, which send single characters and mostly no usage.
SCRIPTS_OWN = {"character-at-a-time", "usage-zero", "usage-missing"}
# The command, which sends its 200 without waiting for a first token.
IMPATIENT = (
    sys.executable,
    "-c",
    "from tokenwire.server import failover; failover.PATIENCE_SECONDS = 0\nfrom tokenwire.cli.main import main; main()",
)


@pytest.fixture(scope="module")
def backup():
    with scripted() as started:
        yield started


@pytest.fixture(scope="module")
def gateway(configured, upstream, backup):
    firsts = "".join(f'models.{api} = {{ url = "{upstream.url}", speaks = "{api}" }}\n' for api in APIS)
    aliases = "".join(
        f'aliases.{api}-{second} = {{ models = ["{api}", "unmarked", "{second}"], continuation = true }}\n'
        for api in APIS
        for second in ("marked", "claude")
    )
    config = f"""
        server.cooldown = 0
        {firsts}
        models.hasty = {{ url = "{upstream.url}", timeout = 1 }}
        models.sifted = {{ url = "{upstream.url}", parse_markup = true }}
        models.unmarked = {{ url = "{backup.url}", model = "unmarked" }}
        models.marked = {{ url = "{backup.url}", model = "marked", prefill = true }}
        models.claude = {{ url = "{backup.url}", model = "claude", speaks = "messages" }}
        {aliases}
        aliases.hasty-marked = {{ models = ["hasty", "marked"], continuation = true }}
        aliases.sifted-marked = {{ models = ["sifted", "marked"], continuation = true }}
        aliases.three = {{ models = ["chat", "marked", "claude"], continuation = true }}
        aliases.plain = ["chat", "marked"]
    """
    with configured(config) as server:
        yield server


class Streamed(NamedTuple):
    text: str
    last: dict
    """The last event that holds JSON. In Messages, the one before `message_stop`."""
    body: bytes
    request_id: str

    @property
    def failed(self):
        return "error" in self.last or self.last.get("type") == "response.failed"

    @property
    def continued_by(self):
        return self.last.get("response", self.last).get("continued_by")


def stream(server, api, model, **fields):
    """Ask, and hold the stream to all of `check`'s rules."""
    asked = {
        "chat": {"messages": QUESTION, "stream_options": {"include_usage": True}},
        "responses": {"input": QUESTION},
        "messages": {"messages": QUESTION, "max_tokens": 999},
    }[api] | {"model": model, "stream": True, **fields}
    ANSWERED.clear()
    with server.http.stream("POST", PATHS[api], json=asked) as response:
        ANSWERED.set()
        response.read()
    assert response.status_code == 200, response.text
    values = [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]
    pieces = {
        "chat": lambda each: (each.get("choices") or [{}])[0].get("delta", {}).get("content"),
        "responses": lambda each: each["type"] == "response.output_text.delta" and each["delta"],
        "messages": lambda each: each.get("delta", {}).get("text"),
    }[api]
    last = values[-2 if values[-1].get("type") == "message_stop" else -1]
    got = Streamed("".join(filter(None, map(pieces, values))), last, response.content, response.headers["x-request-id"])
    found = {finding.rule for finding in tokenwire.check(response.content, asked, live=True)}
    assert found - SCRIPTS_OWN == ({"stream-failed"} if got.failed else set())
    return got


def cut(api, words, ending=(DIE,)):
    """A stream that breaks off after `words`, with a delta for each character."""
    steps = {
        "chat": exact_stream(*words)[:-2],
        "messages": message_events(text(words))[:-3],
        "responses": response_events(said(words))[:-4],
    }[api]
    return Reply([*steps, *ending])


def prefill_of(received):
    last = received.json["messages"][-1]
    assert last["role"] == "assistant"
    return last["content"] if isinstance(last["content"], str) else "".join(each["text"] for each in last["content"])


def storyteller(received):
    """Writes what follows its prefill in `STORY`."""
    rest = STORY.removeprefix(prefill_of(received))
    if received.target.endswith("/messages"):
        check_messages(received.json)
        return Reply(message_events(text(rest)))
    assert (received.json["continue_final_message"], received.json["add_generation_prompt"]) == (True, False)
    return Reply(exact_stream(*rest))


@pytest.mark.parametrize("second", ["marked", "claude"])
@pytest.mark.parametrize("first", APIS)
@pytest.mark.parametrize("api", APIS)
def test_a_text_that_is_cut_anywhere_comes_out_whole(gateway, upstream, backup, api, first, second):
    for length in (1, 3, 4, 18, 19, 20, len(STORY)):
        upstream.answer(cut(first, STORY[:length]))
        backup.answer(storyteller)
        got = stream(gateway, api, f"{first}-{second}")
        assert (got.text, got.continued_by) == (STORY, [second])
        assert [each.json["model"] for each in backup.requests] == [second]


ENDINGS = {"closed": [], "silent": [HANG], "an error": [event({"error": {"message": "overloaded", "code": 503}})]}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_log_and_the_metrics_tell_of_every_kind_of_break(gateway, upstream, backup, ending):
    upstream.answer(cut("chat", STORY[:9], [ANSWERED, *ENDINGS[ending]]))
    backup.answer(storyteller)
    before = gateway.metric("continuations_total", model="hasty")
    got = stream(gateway, "chat", "hasty-marked")
    assert got.text == STORY
    line = gateway.logged(got.request_id)
    assert "model=marked status=200 outcome=ok" in line
    assert "continued_from=hasty" in line
    assert gateway.metric("continuations_total", model="hasty") == before + 1


def test_the_official_sdks_see_one_answer(gateway, upstream, backup):
    backup.answer(storyteller)
    upstream.answer(cut("chat", STORY[:10]))
    with gateway.client.chat.completions.stream(model="chat-claude", messages=QUESTION) as chunks:
        assert chunks.get_final_completion().choices[0].message.content == STORY

    upstream.answer(cut("responses", STORY[:10]))
    with gateway.client.responses.stream(model="responses-marked", input="Tell me.") as events:
        response = events.get_final_response()
    stored = gateway.client.responses.retrieve(response.id)
    assert (response.output_text, len(response.output)) == (STORY, 1)
    assert (stored.output_text, stored.continued_by) == (STORY, ["marked"])

    upstream.answer(cut("messages", STORY[:10]))
    with (
        anthropic.Anthropic(base_url=gateway.root, api_key="unused", max_retries=0) as client,
        client.messages.stream(model="messages-claude", messages=QUESTION, max_tokens=99) as events,
    ):
        assert [block.text for block in events.get_final_message().content] == [STORY]


@pytest.mark.parametrize("first", ["chat", "responses"])
def test_a_background_response_is_continued_with_nobody_connected(gateway, upstream, backup, first):
    upstream.answer(cut(first, STORY[:10], [gate := threading.Event(), DIE]))
    backup.answer(storyteller)
    responses = gateway.client.responses
    begun = responses.create(model=f"{first}-marked", input="Tell me.", background=True)
    gate.set()
    eventually(lambda: responses.retrieve(begun.id).status not in ("queued", "in_progress"))
    ended = responses.retrieve(begun.id)
    assert (ended.status, ended.output_text, ended.continued_by) == ("completed", STORY, ["marked"])


def test_a_background_response_that_fails_at_once_is_continued_too(gateway, upstream, backup):
    upstream.answer(Reply([b"".join([ROLE, chunk("The"), *ENDINGS["an error"]])]))
    backup.answer(storyteller)
    assert stream(gateway, "responses", "chat-marked", background=True).text == STORY


MARK = {"cache_control": {"type": "ephemeral"}}
AS_WRITTEN = {
    "messages": {
        "system": [text("Be brief.") | MARK, text("It is noon.")],
        "tools": [TOOLS["messages"][0] | MARK | {"input_examples": [{"city": "Rome"}]}],
        "messages": [
            {"role": "user", "content": [text("A book.") | MARK, text("Tell me.")]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "look", "input": {}} | MARK]},
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "t", "content": "No", "is_error": True}],
            },
        ],
        "metadata": {"user_id": "u"},
    },
    "chat": {
        "tools": [TOOLS["chat"][0] | MARK],
        "messages": [
            {"role": "developer", "content": [text("Be brief.") | MARK]},
            *QUESTION,
            {"role": "assistant", "content": "So", "prefix": True},
        ],
    },
    # Left out, `strict` is true.
    "responses": {"tools": TOOLS["responses"]},
}


@pytest.mark.parametrize("api", APIS)
def test_an_upstream_with_the_callers_api_gets_what_the_caller_wrote(gateway, upstream, backup, api):
    upstream.answer(cut(api, "The"))
    backup.answer(Reply(exact_stream(" end")))
    assert stream(gateway, api, f"{api}-marked", **AS_WRITTEN[api]).text == "The end"
    assert {name: upstream.last.json[name] for name in AS_WRITTEN[api]} == AS_WRITTEN[api]
    assert "continue_final_message" not in upstream.last.json
    assert prefill_of(backup.last).endswith("The")


def test_a_messages_upstream_gets_its_own_thinking_back(gateway, upstream):
    thought, call = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}, tool_use("t", "look", "{}")
    upstream.answer(Reply(message_events(thought, call, reason="tool_use")))
    answer = tokenwire.accumulate(stream(gateway, "messages", "messages-claude", tools=TOOLS["messages"]).body)
    marked, called = answer["content"]
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "Rain"}]}
    upstream.answer(Reply(message_events(text("Wet."))))
    # As it was answered, and as a client keeps it that drops thinking.
    for content in ([marked, called], [called]):
        history = [*QUESTION, {"role": "assistant", "content": content}, result]
        stream(gateway, "messages", "messages-claude", tools=TOOLS["messages"], messages=history)
        assert upstream.last.json["messages"][1]["content"][0] == thought


@pytest.mark.parametrize("ending", [[DIE], []], ids=["cut", "closed"])
@pytest.mark.parametrize("half", ["byte", "surrogate"])
def test_a_cut_inside_a_character_loses_nothing(gateway, upstream, backup, half, ending):
    event_of = b'data: {"choices":[{"index":0,"delta":{"content":"%b'
    last = event_of % (b"\xf0\x9f" if half == "byte" else b'\\ud83e"}}]}\n\n')
    upstream.answer(cut("chat", "A ", [ANSWERED, last, *ending]))
    backup.answer(Reply(exact_stream(" 🦊")))
    assert (stream(gateway, "chat", "chat-marked").text, prefill_of(backup.last)) == ("A 🦊", "A")


@pytest.mark.parametrize("first", ["chat", "messages"])
def test_an_answer_that_is_cut_behind_its_finish_reason_is_whole(gateway, upstream, backup, first):
    steps = exact_stream(STORY) if first == "chat" else message_events(text(STORY))
    upstream.answer(Reply([*steps[:-1], DIE]))
    backup.answer(Reply(exact_stream("More")))
    got = stream(gateway, "chat", f"{first}-marked")
    assert (got.text, got.failed, backup.requests) == (STORY, False, [])


def test_the_limit_and_the_usage_are_those_of_the_whole_answer(gateway, upstream, backup):
    upstream.answer(cut("chat", "abcde"))
    usage = chunk(choices=[], usage={"prompt_tokens": 25, "completion_tokens": 3, "total_tokens": 28})
    backup.answer(Reply([ROLE, *map(chunk, "fgh"), chunk(finish="length"), usage, DONE]))
    got = stream(gateway, "chat", "chat-marked", max_tokens=8, temperature=0.5, routing="own")
    assert (got.last["usage"]["prompt_tokens"], got.last["usage"]["completion_tokens"]) == (20, 8)
    for sent, limit in ((upstream.last.json, 8), (backup.last.json, 3)):
        assert (sent["max_tokens"], sent["temperature"], sent["routing"]) == (limit, 0.5, "own")

    backup.answer(storyteller)
    got = stream(gateway, "chat", "chat-marked", max_tokens=5)
    assert (got.text, b'"finish_reason":"length"' in got.body, backup.requests) == ("abcde", True, [])


@pytest.mark.parametrize(("stop", "length"), [("quick", 6), (".\n\nIt", 19), ("\n\n", 19), (" fox", 10)])
def test_a_stop_string_across_the_seam_ends_the_answer(gateway, upstream, backup, stop, length):
    upstream.answer(cut("chat", STORY[:length]))
    backup.answer(storyteller)
    got = stream(gateway, "messages", "chat-marked", stop_sequences=[stop])
    assert (got.text, got.last["delta"]["stop_sequence"]) == (STORY.partition(stop)[0], stop)


def test_a_text_after_reasoning_is_continued_without_thinking_again(gateway, upstream, backup):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    upstream.answer(Reply([*message_events(thought, text(STORY[:9]))[:-3], DIE]))
    backup.answer(storyteller)
    thinking = {"type": "enabled", "budget_tokens": 1024}
    got = stream(gateway, "messages", "messages-claude", max_tokens=2000, thinking=thinking)
    assert [block.get("text") or block["thinking"] for block in tokenwire.accumulate(got.body)["content"]] == [
        "Hm.",
        STORY,
    ]
    assert (upstream.last.json["thinking"], "thinking" in backup.last.json) == (thinking, False)


def test_a_callers_own_prefill_stays_in_front(gateway, upstream, backup):
    upstream.answer(cut("messages", " quick"))
    backup.answer(storyteller)
    got = stream(gateway, "messages", "messages-claude", messages=[*QUESTION, {"role": "assistant", "content": "The"}])
    assert ("The" + got.text, prefill_of(backup.last)) == (STORY, "The quick")


@pytest.mark.parametrize("api", APIS)
def test_the_next_model_may_make_a_whole_call_of_its_own(gateway, upstream, backup, api):
    upstream.answer(cut("chat", "Let me"))
    backup.answer(Reply(message_events(text(" look."), tool_use("toolu_1", "look", "{}"), reason="tool_use")))
    got = stream(gateway, api, "chat-claude", tools=TOOLS[api])
    assert (got.text, got.continued_by, b"toolu_1" in got.body) == ("Let me look.", ["claude"], True)


HALF_MARKUP = [ROLE, chunk("Let me look. "), chunk('<tool_call>\n{"name": "look", "arguments": {"city": "Pa')]
BEYOND_TEXT = {
    "half a call": ("chat", [ROLE, chunk("Look."), call_chunk(0, '{"city": "Pa', name="look")]),
    "text behind a call": ("chat", [ROLE, call_chunk(0, "{}", name="look"), chunk("And")]),
    "text behind half a call": ("chat", [ROLE, chunk("Look."), call_chunk(0, "{", name="look"), chunk("And")]),
    "half a tool_use": ("messages", message_events(text("Look."), tool_use("t", "look", '{"city": "Paris"}'))[:-6]),
    "half a function_call": ("responses", response_events(said("Look."), function_call("c", "look", '{"a":1}'))[:-6]),
    "half a call in markup": ("chat", HALF_MARKUP),
    "half a call in markup that is parsed": ("sifted", HALF_MARKUP),
    "reasoning": ("chat", [ROLE, chunk(delta={"reasoning_content": "Hm"})]),
    "a refusal": ("chat", [ROLE, chunk(delta={"refusal": "I cannot"})]),
    "the request's own fault": ("chat", [ROLE, chunk("So"), ANSWERED, event({"error": {"code": 400}})]),
}


@pytest.mark.parametrize("case", BEYOND_TEXT)
@pytest.mark.parametrize("api", APIS)
def test_only_a_text_is_continued(gateway, upstream, backup, api, case):
    first, steps = BEYOND_TEXT[case]
    upstream.answer(Reply([*steps, DIE]))
    backup.answer(Reply(exact_stream("More")))
    got = stream(gateway, api, f"{first}-marked", tools=TOOLS[api])
    assert (got.failed, backup.requests) == (True, [])


FORMAT = {"type": "json_schema", "schema": SCHEMA}


@pytest.mark.parametrize(
    ("api", "model", "fields"),
    [
        ("chat", "plain", {}),
        ("chat", "chat-marked", {"response_format": {"type": "json_object"}}),
        ("responses", "chat-marked", {"text": {"format": FORMAT | {"name": "it"}}}),
        ("messages", "chat-marked", {"output_config": {"format": FORMAT}}),
        ("chat", "chat-marked", {"n": 2}),
        ("chat", "chat-marked", {"tools": TOOLS["chat"], "tool_choice": "required"}),
    ],
)
def test_a_request_for_more_than_one_free_text_ends_in_its_error(gateway, upstream, backup, api, model, fields):
    upstream.answer(cut("chat", '{"city'))
    backup.answer(storyteller)
    got = stream(gateway, api, model, **fields)
    assert (got.text, got.failed, backup.requests) == ('{"city', True, [])


NO_HELP = {
    "refuses": json_reply({"error": {"message": "This model does not support assistant message prefill."}}, 400),
    "is down": json_reply({"error": "down"}, 500),
    "dies at once": Reply([ROLE, DIE]),
    "starts again": Reply(exact_stream(*"The quick fox sat.")),
    "starts to think": Reply([ROLE, chunk(delta={"reasoning_content": "Hm"}), *exact_stream("Again")[1:]]),
}


@pytest.mark.parametrize("case", NO_HELP)
def test_a_model_that_does_not_continue_leaves_no_trace(gateway, upstream, backup, case):
    upstream.answer(cut("chat", STORY[:18]))
    backup.answer(lambda received: NO_HELP[case] if received.json["model"] == "marked" else storyteller(received))
    got = stream(gateway, "chat", "three")
    assert (got.text, got.continued_by, b"Hm" in got.body) == (STORY, ["claude"], False)

    backup.answer(NO_HELP[case])
    with pytest.raises(openai.APIError, match="broke off"):
        list(gateway.client.chat.completions.create(model="chat-marked", messages=QUESTION, stream=True))


def test_a_messages_model_that_refuses_a_prefill_is_not_asked_for_a_new_turn(gateway, upstream, backup):
    upstream.answer(cut("chat", "The"))
    backup.answer(NO_HELP["refuses"], Reply(message_events(text("Anew"))))
    got = stream(gateway, "messages", "chat-claude")
    assert (got.text, got.failed, len(backup.requests)) == ("The", True, 1)


def test_an_echo_of_the_prefill_is_not_sent_twice(gateway, upstream, backup):
    upstream.answer(cut("chat", STORY[:20]))
    backup.answer(Reply(exact_stream(*STORY)))
    assert stream(gateway, "chat", "chat-marked").text == STORY


def test_a_second_break_is_continued_too(gateway, upstream, backup):
    upstream.answer(cut("chat", STORY[:4]))
    backup.answer(cut("chat", STORY[3:14]), storyteller)
    got = stream(gateway, "responses", "three")
    assert (got.text, got.continued_by) == (STORY, ["marked", "claude"])
    assert 'continued_from="chat, marked"' in gateway.logged(got.request_id)


def test_while_nothing_is_sent_any_model_answers_afresh(gateway, upstream, backup):
    backup.answer(Reply(exact_stream("Anew")))
    upstream.answer(cut("chat", ""))
    got = stream(gateway, "chat", "chat-marked")
    assert (got.text, got.continued_by) == ("Anew", None)
    upstream.answer(cut("chat", "The"))
    answer = gateway.client.chat.completions.create(model="chat-marked", messages=QUESTION)
    assert answer.choices[0].message.content == "Anew"
    assert [(each.json["model"], each.json["messages"]) for each in backup.requests] == [("unmarked", QUESTION)] * 2


@pytest.mark.parametrize("reply", [Reply(before=[HANG]), Reply([ROLE, chunk(" quick"), HANG])], ids=["asked", "begun"])
def test_a_client_that_leaves_cancels_the_next_model(gateway, upstream, backup, reply):
    upstream.answer(cut("chat", "The"))
    backup.answer(reply)
    with gateway.http.stream("POST", CHAT, json=ask(model="chat-marked", stream=True)) as response:
        backup.wait_for_requests(1)
    assert backup.last.abandoned.wait(PATIENCE)
    assert "outcome=disconnected" in gateway.logged(response.headers["x-request-id"])


CITED = {"type": "document", "source": {"type": "text", "data": "Foxes run."}, "citations": {"enabled": True}}
GRAMMAR = {"type": "grammar", "syntax": "regex", "definition": "a+"}


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        ("messages", {"messages": [{"role": "user", "content": [CITED, text("Do they?")]}]}),
        ("messages", {"context_management": {"edits": [{"type": "compact_20260112"}]}}),
        ("responses", {"tools": [{"type": "custom", "name": "say", "format": GRAMMAR}]}),
        ("chat", {"logprobs": True}),
    ],
)
def test_what_cannot_be_translated_is_still_relayed(gateway, upstream, backup, api, fields):
    upstream.answer(cut(api, "Found"))
    backup.answer(Reply(exact_stream("More")))
    got = stream(gateway, api, f"{api}-marked", **fields)
    assert (got.text, got.failed, backup.requests) == ("Found", True, [])
    assert {name: upstream.last.json[name] for name in fields} == fields


def test_a_model_that_stalls_past_the_first_ping_is_replaced(configured, upstream, backup):
    config = f"""
        models.first.url = "{upstream.url}"
        models.marked = {{ url = "{backup.url}", prefill = true }}
        aliases.both = {{ models = ["first", "marked"], continuation = true }}
    """
    upstream.answer(Reply([ROLE, gate := threading.Event(), DIE]))
    backup.answer(Reply(exact_stream("Anew")))
    with configured(config, program=IMPATIENT) as server:
        chunks = server.client.chat.completions.create(model="both", messages=QUESTION, stream=True)
        gate.set()
        *pieces, last = chunks
    assert ("".join(each.choices[0].delta.content for each in pieces), last.continued_by) == ("Anew", ["marked"])
    assert backup.last.json["messages"] == QUESTION


@pytest.fixture(scope="module")
def with_local(configured, upstream, model_path):
    config = f"""
        server.cooldown = 0
        models.remote.url = "{upstream.url}"
        models."{STARTER}" = {{ source = "{model_path}", context = 512, parallel = 1 }}
        aliases.both = {{ models = ["remote", "{STARTER}"], continuation = true }}
    """
    with configured(config) as server:
        yield server


@pytest.mark.parametrize(("api", "tokens", "more"), [("chat", 3, ""), ("responses", 9, ""), ("messages", 5, " ")])
def test_the_starter_model_continues_as_if_it_had_written_it_all(with_local, upstream, api, tokens, more):
    """The upstream sends the start of the model's own answer. `more` is the space that its next token begins with."""
    question = ask("Describe the sea in a paragraph.", max_tokens=16)
    uncut = whole(with_local, question | {"logprobs": True})
    choice = uncut["choices"][0]
    pieces = [each["token"] for each in choice["logprobs"]["content"]]
    tokens = next(at for at in range(tokens, len(pieces)) if pieces[at].startswith(more))
    upstream.answer(Reply([ROLE, *map(chunk, pieces[:tokens]), chunk(more), DIE]))
    fields = {"messages": question["messages"], "max_tokens": 16}
    if api == "responses":
        fields = {"input": question["messages"], "max_output_tokens": 16}
    got = stream(with_local, api, "both", temperature=0, **fields)
    assert (got.text, got.continued_by) == (choice["message"]["content"], [STARTER])
    usage = got.last.get("response", got.last)["usage"]
    assert usage.get("completion_tokens", usage.get("output_tokens")) == uncut["usage"]["completion_tokens"]
    if api != "messages":
        assert usage["total_tokens"] == uncut["usage"]["total_tokens"]
