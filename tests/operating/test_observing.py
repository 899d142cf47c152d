"""The request log and the metrics."""

import json
import re

import pytest

from tests.support.api import CHAT, USAGE, ask, streamed, whole
from tests.support.process import STARTER, eventually, running
from tests.support.upstream import DIE, HANG, Reply, chunk, exact_stream, json_reply


def fields(line):
    pairs = re.findall(r' (\w+)=("(?:[^"\\]|\\.)*"|\S+)', line)
    return {name: json.loads(value) if value.startswith('"') else value for name, value in pairs}


@pytest.fixture(scope="module")
def proxy(upstream):
    with running("proxy", upstream.url) as started:
        yield started


def test_a_local_models_figures_agree_with_its_usage(model_path):
    with running("serve", STARTER, "--context", 512) as server:
        body = ask("Count to one hundred, secretly.", ignore_eos=True, max_tokens=20)
        first = streamed(server, body | USAGE)[-1]["usage"]
        second = whole(server, body)["usage"]
        eventually(lambda: server.metric("requests_total", model=STARTER, status="200", outcome="ok") == 2)
        assert server.metric("prompt_tokens_total") == first["prompt_tokens"] * 2
        assert server.metric("completion_tokens_total") == 40
        assert server.metric("cached_tokens_total") == second["prompt_tokens_details"]["cached_tokens"] > 0
        assert server.metric("time_to_first_token_seconds_count", model=STARTER) == 2
        assert 2 <= server.metric("token_gap_seconds_count") <= 38
        assert server.metric("token_gap_seconds_sum") < server.metric("request_duration_seconds_sum")
        assert server.metric("running_requests") == server.metric("open_requests") == 0
        assert server.log.count("path=") == 2
        assert "secretly" not in server.log


def test_a_relayed_stream_counts_its_tokens_and_repairs(proxy, upstream):
    usage = {"prompt_tokens": 5, "completion_tokens": 2}
    steps = [chunk("", role="assistant"), 0.3, chunk("a", finish=""), 0.1, chunk("b", finish="stop", usage=usage)]
    upstream.answer(Reply(steps))
    response = proxy.http.post(CHAT, json=ask(model="counted", stream=True))
    line = fields(proxy.logged(response.headers["x-request-id"]))
    assert (line["model"], line["prompt_tokens"], line["completion_tokens"]) == ("counted", "5", "2")
    assert float(line["first_token"]) >= 0.3  # The role is no token.
    assert "finish-reason-empty x1" in line["rules"]
    assert proxy.metric("repairs_total", rule="finish-reason-empty") == 1
    assert proxy.metric("completion_tokens_total", model="counted") == 2


def test_the_outcome_tells_a_failure_from_a_disconnect(proxy, upstream):
    upstream.answer(Reply([chunk("Half"), DIE]), Reply([chunk("Half"), HANG]))
    proxy.http.post(CHAT, json=ask(stream=True), headers={"x-request-id": "failed"})
    with proxy.http.stream("POST", CHAT, json=ask(stream=True), headers={"x-request-id": "left"}):
        pass
    assert [fields(proxy.logged(name))["outcome"] for name in ("failed", "left")] == ["error", "disconnected"]


def test_a_callers_text_forges_no_line_and_no_series(proxy, upstream):
    upstream.answer(json_reply({"error": "no such model"}, 404))
    name = 'x" status=200\n\x1b[2Jforged'
    response = proxy.http.post(CHAT, json=ask(model=name), headers={"x-request-id": "two words"})
    line = proxy.logged(response.headers["x-request-id"])
    assert (fields(line)["model"], fields(line)["status"], line.isprintable()) == (name, "404", True)
    assert proxy.metric("requests_total", model="other", status="404") == 1


def test_prompts_are_logged_on_request(upstream):
    upstream.answer(Reply(exact_stream("Hi")))
    with running("proxy", upstream.url, "--log-prompts") as proxy:
        response = proxy.http.post(CHAT, json=ask("Two\nlines"))
        prompt = json.loads(fields(proxy.logged(response.headers["x-request-id"]))["prompt"])
        assert prompt == {"messages": [{"role": "user", "content": "Two\nlines"}]}
