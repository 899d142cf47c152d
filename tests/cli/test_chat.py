"""`tokenwire chat`, against scripted servers and the real model."""

import contextlib
import io
import subprocess
import unicodedata

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cli.terminal import CTRL_C, CTRL_D, PROMPT, UP, chatting
from tests.support import cases
from tests.support.process import COMMAND, STARTER, eventually, tokenwire
from tests.support.strategies import cut_up
from tests.support.upstream import (
    DIE,
    DONE,
    HANG,
    PATIENCE,
    Reply,
    call_chunk,
    canned,
    chunk,
    exact_stream,
    json_reply,
    refusing,
    scripted,
)
from tokenwire.cli.chat.screen import Screen

pytestmark = pytest.mark.slow

OPEN = chunk("", role="assistant")
LOCAL = (STARTER, "--threads", 1, "--temperature", 0)


@pytest.fixture
def upstream(monkeypatch):
    monkeypatch.delenv("TOKENWIRE_UPSTREAM_KEY", raising=False)
    with scripted() as started:
        yield started


def ask(upstream, *options, prompt="Hi\n"):
    return tokenwire("chat", upstream.url, "--model", "m", *options, input=prompt)


def says(*texts):
    return Reply(exact_stream(*texts))


def sent(upstream):
    return [(message["role"], message["content"]) for message in upstream.last.json["messages"]]


def test_a_piped_prompt_gets_the_answer_alone(upstream, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_UPSTREAM_KEY", "sk-upstream")
    thought = chunk(delta={"reasoning_content": "Hm."})
    answer = Reply([OPEN, thought, chunk("Hel"), thought, chunk("lo"), chunk(finish="stop"), DONE])
    upstream.answer(json_reply({"data": [{"id": "first"}, {"id": "second"}]}), answer)
    options = ["--system", "Be brief.", "--temperature", 0, "--max-tokens", 9]
    result = tokenwire("chat", upstream.url, *options, input="/clear\nZoë\n")
    assert (result.returncode, result.stdout, result.stderr) == (0, "Hello\n", "[thinking] Hm.\n" * 2)
    assert sent(upstream) == [("system", "Be brief."), ("user", "/clear\nZoë")]
    assert {"model": "first", "temperature": 0, "max_tokens": 9}.items() <= upstream.last.json.items()
    assert [each.headers["authorization"] for each in upstream.requests] == ["Bearer sk-upstream"] * 2


def test_a_prompt_from_powershell_is_read_and_no_default_is_imposed(upstream):
    upstream.answer(says("Hi"))
    command = [COMMAND, "chat", upstream.url, "--model", "m"]
    subprocess.run(command, input="Zoë\r\n語\r\n".encode("utf-16"), check=True)
    assert sent(upstream) == [("user", "Zoë\n語")]
    assert not {"temperature", "max_tokens"} & upstream.last.json.keys()
    assert b"Save it as UTF-8" in subprocess.run(command, input=b"Zo\xeb?", capture_output=True).stderr


ENDINGS = {
    "length": (Reply([OPEN, chunk("So"), chunk(finish="length"), DONE]), 3, "So\n", "cut by the server's token limit"),
    "death": (Reply([OPEN, chunk("So"), DIE]), 1, "So\n", "cut by an error"),
    "error": (canned(OPEN + chunk("So") + b'data: {"error": "no \\u001b[2J"}\n\n'), 1, "So\n", "error: no \\x1b[2J"),
    "filter": (Reply([OPEN, chunk("So"), chunk(finish="content_filter"), DONE]), 1, "So\n", "content filter"),
    "refusal": (Reply([OPEN, chunk(delta={"refusal": "No."}), chunk(finish="stop"), DONE]), 1, "", "[refusal] No.\n"),
    "call": (Reply([OPEN, call_chunk(0, '{"a":1}', name="f"), DONE]), 1, "", '[tool call, not run] f {"a":1}\n'),
    "empty": (says(), 1, "", "no answer"),
    "no-key": (json_reply({"error": "Who are you?"}, 401), 1, "", "Give --api-key"),
    "too-long": (json_reply({"error": "prompt is too long"}, 400), 1, "", "Send a shorter message"),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_every_other_ending_is_told_and_has_a_status(upstream, name):
    reply, status, answer, told = ENDINGS[name]
    upstream.answer(reply)
    result = ask(upstream)
    assert (result.returncode, result.stdout) == (status, answer)
    assert told in result.stderr
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize("name", ["choice-index-counts-tokens", "plain-json-answer", "surrogate-pair-split"])
def test_a_faulty_server_s_answer_is_repaired(upstream, name):
    data, expected = cases.load(name)
    upstream.answer(canned(data, cut=7))
    result = ask(upstream)
    assert (result.returncode, result.stdout, result.stderr) == (0, expected["choices"][0]["content"] + "\n", "")


def test_an_echoed_key_is_masked(upstream):
    upstream.answer(json_reply({"error": "Bad key sk-1x"}, 401))
    for result in (ask(upstream, "--api-key", "sk-1x"), tokenwire("chat", upstream.url, "--api-key=sk-1x", input="Hi")):
        assert (result.returncode, "Bad key ***" in result.stderr) == (1, True)


def test_mistakes_are_named(upstream):
    with refusing() as url:
        assert "connection refused" in tokenwire("chat", url, input="Hi").stderr
    assert "is empty" in ask(upstream, prompt=" \n").stderr
    assert "larger than 16 MiB" in ask(upstream, prompt="a" * (2**24 + 1)).stderr
    assert "not a number" in ask(upstream, "--temperature", "nan").stderr
    assert "--context goes with a local model" in ask(upstream, "--context", 512).stderr
    assert "--model goes with a URL" in tokenwire("chat", "absent.gguf", "--model", "m", input="Hi").stderr
    assert upstream.requests == []


def on_screen(pieces):
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        screen = Screen([])
        for piece in pieces:
            screen.write(piece)
    return shown.getvalue()


@given(st.data(), st.text(st.characters(max_codepoint=0xA0) | st.sampled_from("\r\n\x1b[m\u202e")))
def test_no_control_character_is_shown_as_one(data, text):
    shown = on_screen(data.draw(cut_up(text)))
    assert shown == on_screen([text])
    assert not [each for each in shown if unicodedata.category(each) == "Cc" and each not in "\n\t"]
    assert "\u202e" not in shown


def test_ordinary_text_is_shown_as_it_is():
    text = "\tif x:\n👩\u200d🔧 می\u200cروم\u00a0[b]"
    assert (on_screen([text]), on_screen(["a\r", "\nb"])) == (text, "a\nb")


def test_a_conversation_in_a_terminal(upstream):
    hostile = "\x1b]0;title\x07\x9b2J"
    first = Reply([OPEN, chunk(delta={"reasoning": "Hm" + hostile}), chunk("One" + hostile), DONE])
    upstream.answer(first, says("Two"))
    with chatting(upstream.url, "--model", "m", "--system", "Be brief.") as terminal:
        shown = terminal.say("ello\x01H")
        assert "\x1b[2mHm\\x1b]0;title\\x07\\x9b2J\x1b[0m\nOne\\x1b]0;title\\x07\\x9b2J\n" in shown
        terminal.say("/usr/bin?")
        assert sent(upstream)[1:] == [("user", "Hello"), ("assistant", "One" + hostile), ("user", "/usr/bin?")]
        assert "There is no command /nope" in terminal.say("/nope")
        assert "/clear" in terminal.say("/help")
        terminal.say("")
        terminal.say("/clear")
        terminal.type("\x1b[200~two\rlines\x1b[201~\r")
        terminal.until("Two")
        terminal.until(PROMPT)
        assert (len(upstream.requests), sent(upstream)) == (3, [("system", "Be brief."), ("user", "two\nlines")])
        terminal.type("/exit\r")
        assert terminal.process.wait(PATIENCE) == 0


def test_ctrl_c_cancels_the_answer_and_keeps_the_conversation(upstream):
    upstream.answer(Reply([OPEN, chunk("Once upon"), HANG]), Reply(before=[HANG]), says("Fine"))
    with chatting(upstream.url, "--model", "m") as terminal:
        terminal.type("Story\r")
        terminal.until("Once upon")
        terminal.type(CTRL_C)
        assert "[Stopped.]" in terminal.until(PROMPT)
        assert upstream.last.abandoned.wait(PATIENCE)

        terminal.type("More\r")
        upstream.wait_for_requests(2)
        terminal.type(CTRL_C)
        assert "not kept" in terminal.until(PROMPT)
        assert upstream.last.abandoned.wait(PATIENCE)

        assert "Fine" in terminal.say(UP)
        assert sent(upstream) == [("user", "Story"), ("assistant", "Once upon"), ("user", "More")]
        terminal.type(CTRL_D)
        assert terminal.process.wait(PATIENCE) == 0


def test_the_real_model_answers_a_pipe(model_path):
    result = tokenwire("chat", *LOCAL, "--context", 128, "--max-tokens", 6, input="What is the capital of France?")
    assert (result.returncode, result.stdout) == (3, "The capital of France is Paris\n")
    assert result.stderr == "[The answer was cut at --max-tokens 6.]\n"


def test_the_real_model_in_a_terminal(model_path):
    with chatting(*LOCAL, "--context", 512) as terminal:
        chat = psutil.Process(terminal.process.pid)
        (worker,) = chat.children()
        assert chat.net_connections() == worker.net_connections() == []
        terminal.type("Write a very long story about a dragon.\r")
        terminal.until("\n")
        terminal.until(" a")
        terminal.type(CTRL_C)
        assert "[Stopped.]" in terminal.until(PROMPT)
        terminal.say("/clear")
        assert "Paris" in terminal.say("What is the capital of France?")

        worker.kill()
        eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
        terminal.say("/clear")
        shown = terminal.say("What is the capital of France?")
        assert "the process was killed" in shown
        assert "Paris" in shown
        (worker,) = chat.children()
        terminal.type(CTRL_D)
        assert (terminal.process.wait(PATIENCE), worker.is_running()) == (0, False)


def test_a_full_context_has_a_way_on(model_path):
    with chatting(*LOCAL, "--context", 64) as terminal:
        assert "context of 64 tokens is full. Type /clear" in terminal.say("Write a very long story about a dragon.")
        assert "The context is full: it holds 64 tokens. Type /clear" in terminal.say("Go on.")
        terminal.say("/clear")
        assert "Paris" in terminal.say("What is the capital of France?")


def test_a_reranker_cannot_chat(reranker_path):
    result = tokenwire("chat", reranker_path, "--threads", 1, input="Hello")
    assert (result.returncode, result.stdout) == (1, "")
    assert "is a reranker, so it cannot chat" in result.stderr
