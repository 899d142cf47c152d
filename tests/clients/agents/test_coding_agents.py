"""Codex CLI and Claude Code, through the proxy. A script plays the model: the starter is too small for them."""

import json
import re
from contextlib import ExitStack
from functools import partial

import pytest

from tests.clients import silent
from tests.proxy.relayed import exact
from tests.support import strict
from tests.support.guides import GUIDES, block_with
from tests.support.process import running
from tests.support.upstream import DONE, Reply, chunk, scripted

MODEL = "coder"
QUESTION = "What does the note say?"
NOTE = "The heron lands at noon."
ANSWER = ["It is about ", "a héron ", "🐦."]
USAGE = chunk(choices=[], usage={"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110})

GUIDE = GUIDES / "coding-agents.md"
ADDRESS_IN_GUIDE = "http://127.0.0.1:8080"
# The guide's settings go between these two.
CODEX_SILENCE = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", trace_exporter = "none", metrics_exporter = "none" }
features = { apps = false, plugins = false, remote_plugin = false, daemon_auto_start = false, daemon_updates = false }
"""
CODEX_NO_RETRIES = """
request_max_retries = 0
stream_max_retries = 0
"""


@pytest.fixture
def upstream():
    with scripted() as started:
        yield started


@pytest.fixture(params=["translated", "relayed"])
def proxy(request, upstream, monkeypatch):
    """The proxy that translates, or a second one that relays the agent's own API to it."""
    monkeypatch.delenv("TOKENWIRE_UPSTREAM_KEY", raising=False)
    with ExitStack() as stack:
        started = stack.enter_context(running("proxy", upstream.url))
        if request.param == "relayed":
            started = stack.enter_context(running("proxy", started.url, "--speaks=responses,messages"))
        yield started
        assert "Traceback" not in started.log
        assert "rules=" not in started.log


@pytest.fixture
def note(tmp_path):
    path = tmp_path / "note.txt"
    path.write_text(NOTE)
    return path


def call_then_answer(name, arguments):
    exact_chunk = partial(chunk, usage=None)  # Translation asks for usage, so the other chunks must have the null.

    def call(**fields):
        return exact_chunk(delta={"tool_calls": [{"index": 0, **fields}]})

    text = json.dumps(arguments)
    opening = call(id="call_1", type="function", function={"name": name, "arguments": ""})
    pieces = [call(function={"arguments": text[start : start + 7]}) for start in range(0, len(text), 7)]
    calling = [exact_chunk("Let me look.", role="assistant"), opening, *pieces, exact_chunk(finish="tool_calls")]
    answering = [exact_chunk("", role="assistant"), *map(exact_chunk, ANSWER), exact_chunk(finish="stop")]
    return Reply([*calling, USAGE, DONE]), Reply([*answering, USAGE, DONE])


def assert_the_note_went_round(upstream, name, arguments):
    assert [(request.target, request.headers["authorization"]) for request in upstream.requests] == [
        ("/v1/chat/completions", "Bearer dummy")
    ] * 2
    first, second = (request.json for request in upstream.requests)
    assert first["model"] == MODEL
    assert name in [tool["function"]["name"] for tool in first["tools"]]
    assert any(QUESTION in str(message["content"]) for message in first["messages"] if message["role"] == "user")

    # The upstream's prefix cache depends on the second request extending the first.
    known = len(first["messages"])
    assert (second["tools"], second["messages"][:known]) == (first["tools"], first["messages"])
    assistant, result, *_ = second["messages"][known:]
    (call,) = assistant["tool_calls"]
    assert (assistant["role"], assistant["content"]) == ("assistant", "Let me look.")
    assert (call["id"], call["function"]["name"]) == ("call_1", name)
    assert json.loads(call["function"]["arguments"]) == arguments
    assert (result["role"], result["tool_call_id"]) == ("tool", "call_1")
    assert NOTE in result["content"]


@pytest.fixture
def codex(node_bin, require, isolated, home):
    """Runs one turn, and returns its messages and its last event. `settings` are more lines for the provider."""

    def turn(url, settings=""):
        (home / ".codex").mkdir()
        config = block_with("model_provider", GUIDE).replace(f"{ADDRESS_IN_GUIDE}/v1", url)
        (home / ".codex" / "config.toml").write_text(CODEX_SILENCE + config + CODEX_NO_RETRIES + settings)
        options = "--strict-config", "--skip-git-repo-check", "--sandbox", "read-only", "--json"
        printed = isolated(require("node"), node_bin / "codex", "exec", *options, QUESTION, TOKENWIRE_KEY="dummy")
        *events, end = map(json.loads, printed.splitlines())
        return [event["item"]["text"] for event in events if event.get("item", {}).get("type") == "agent_message"], end

    return turn


def test_codex_outlasts_a_silence_longer_than_its_idle_timeout(codex, upstream):
    upstream.answer(Reply([chunk("", role="assistant"), 6, *map(chunk, ANSWER), chunk(finish="stop"), USAGE, DONE]))
    with running("proxy", upstream.url, program=silent.PROGRAM) as proxy:
        said, end = codex(proxy.url, "stream_idle_timeout_ms = 3000\n")
    assert (said, end["type"]) == (["".join(ANSWER)], "turn.completed")


def test_codex_outlasts_such_a_silence_in_a_relayed_stream(codex, upstream):
    stream = exact("responses", *ANSWER)
    upstream.answer(Reply([*stream.opening, 6, *stream.deltas, *stream.ending]))
    with running("proxy", upstream.url, "--speaks=responses", program=silent.PROGRAM) as proxy:
        said, end = codex(proxy.url, "stream_idle_timeout_ms = 3000\n")
    assert (said, end["type"]) == (["".join(ANSWER)], "turn.completed")


def test_codex_finishes_a_turn_with_a_tool_call(codex, upstream, proxy, note):
    call = "exec_command", {"cmd": f"cat {note.name}", "login": False}
    upstream.answer(*call_then_answer(*call))

    said, end = codex(proxy.url)

    assert said == ["Let me look.", "".join(ANSWER)]
    assert (end["type"], end["usage"]["input_tokens"], end["usage"]["output_tokens"]) == ("turn.completed", 200, 20)
    assert_the_note_went_round(upstream, *call)


def test_claude_code_finishes_a_turn_with_a_tool_call(node_bin, isolated, home, upstream, proxy, note):
    call = "Read", {"file_path": str(note)}
    upstream.answer(*call_then_answer(*call))

    log = home / "debug.log"
    exports = block_with("claude --model", GUIDE).replace(ADDRESS_IN_GUIDE, proxy.root).replace("unused", "dummy")
    printed = isolated(
        *(node_bin / "claude", "--print", QUESTION, "--model", MODEL, "--output-format", "json", "--debug-file", log),
        **dict(re.findall(r"export (\w+)=(\S+)", exports)),
    )

    end = json.loads(printed)
    assert (end["is_error"], end["stop_reason"], end["result"]) == (False, "end_turn", "".join(ANSWER))
    assert (end["usage"]["input_tokens"], end["usage"]["output_tokens"]) == (200, 20)
    assert end["modelUsage"][MODEL]["contextWindow"] == 65536
    assert_the_note_went_round(upstream, *call)
    # It answers a refusal by asking again with fewer features, which the upstream would never see.
    assert log.read_text().count("[API REQUEST]") == 2


def test_codex_takes_a_signed_thought_back_to_a_messages_upstream(codex, upstream, note):
    call = strict.tool_use("toolu_1", "exec_command", json.dumps({"cmd": f"cat {note.name}", "login": False}))
    upstream.answer(Reply(strict.message_events(strict.THINKING, call, reason="tool_use")), strict.strict("messages"))
    with running("proxy", upstream.url, "--speaks=messages") as proxy:
        said, end = codex(proxy.url)
    first, second = (request.json for request in upstream.requests)
    strict.check_messages(first)
    assert second["messages"][1]["content"] == [strict.THINKING, call]
    assert (NOTE in said[-1], end["type"]) == (True, "turn.completed")


def test_claude_code_takes_encrypted_reasoning_back_to_a_responses_upstream(node_bin, isolated, upstream, note):
    call = strict.function_call("call_1", "Read", json.dumps({"file_path": str(note)}))
    upstream.answer(Reply(strict.response_events(strict.REASONING, call)), strict.strict("responses"))
    with running("proxy", upstream.url, "--speaks=responses") as proxy:
        command = node_bin / "claude", "--print", QUESTION, "--model", MODEL, "--output-format", "json"
        end = json.loads(isolated(*command, ANTHROPIC_BASE_URL=proxy.root, ANTHROPIC_API_KEY="dummy"))
    first, second = (request.json for request in upstream.requests)
    strict.check_responses(first)
    assert strict.REASONING in second["input"]
    assert (end["is_error"], NOTE in end["result"]) == (False, True)
