"""A model that has just failed is skipped for a growing while, and then tried by one request."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import count
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from tests.support.api import CHAT, ask
from tests.support.process import eventually, tokenwire
from tests.support.upstream import DIE, HANG, PATIENCE, Reply, chunk, event, exact_stream, json_reply, scripted
from tokenwire.server.breaker import Breaker

GOOD, DOWN = Reply(exact_stream("Hi")), json_reply({"error": "down"}, 500)
BEGUN = chunk("Half", role="assistant")
MESSAGE = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
PAIRS = 36


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


@pytest.fixture
def breaker(clock):
    return Breaker("m", 5, lambda: clock.now)


def test_the_cooldown_doubles_up_to_five_minutes_and_a_whole_answer_resets_it(breaker, clock):
    waits = []
    for _ in range(8):
        breaker.failed(breaker.admit())
        waits.append(breaker.seconds_left)
        clock.now += waits[-1]
    assert waits == [5, 10, 20, 40, 80, 160, 300, 300]
    breaker.answered(ticket := breaker.admit())
    breaker.ended(ticket, answered=True)
    breaker.failed(breaker.admit())
    assert breaker.seconds_left == 5


def test_a_model_that_keeps_dying_in_mid_answer_waits_longer_each_time(breaker, clock):
    for wait in (5, 10, 20):
        breaker.answered(ticket := breaker.admit())
        breaker.failed(ticket)
        assert breaker.seconds_left == wait
        clock.now += wait


def test_requests_that_were_under_way_bring_no_news(breaker):
    *failing, lucky = (breaker.admit() for _ in range(100))
    for ticket in failing:
        breaker.failed(ticket)
    breaker.answered(lucky)
    breaker.ended(lucky, answered=True)
    assert (breaker.skips, breaker.seconds_left) == (True, 5)


def test_a_trial_that_shows_nothing_passes_to_the_next_request(breaker, clock):
    breaker.failed(breaker.admit())
    clock.now += 5
    trial = breaker.admit()
    assert breaker.skips
    breaker.ended(trial, answered=False)
    assert (breaker.is_open, breaker.skips) == (True, False)


@pytest.mark.parametrize(("asked", "wait"), [(1, 5), (60, 60), (10**9, 300)])
def test_retry_after_lengthens_the_cooldown_within_its_limit(breaker, asked, wait):
    breaker.failed(breaker.admit(), asked)
    assert breaker.seconds_left == wait


@pytest.fixture(scope="module")
def backup():
    with scripted() as started:
        yield started


@pytest.fixture(scope="module")
def pairs(configured, upstream, backup):
    """Gives a server and an alias of two models that no test has used."""
    text = "server.cooldown = 300\n" + "".join(
        f"""
        models.first{number} = {{ url = "{upstream.url}", timeout = 2 }}
        models.second{number}.url = "{backup.url}"
        aliases.both{number} = ["first{number}", "second{number}"]
        aliases.lone{number} = "first{number}"
        """
        for number in range(PAIRS)
    )
    with configured(text) as server:
        yield (Pair(server, number) for number in count())


class Pair:
    def __init__(self, server, number):
        self.server = server
        self.first, self.second, self.both, self.lone = (
            f"{name}{number}" for name in ("first", "second", "both", "lone")
        )

    def ask(self, model=None, route=CHAT):
        """The request's log line."""
        response = self.server.http.post(route, json=MESSAGE | {"model": model or self.both, "stream": True})
        return self.server.logged(response.headers["x-request-id"])


@pytest.fixture
def pair(pairs, backup):
    backup.answer(GOOD)
    return next(pairs)


def briefly_skipping(upstream, backup):
    return f"""
        server.cooldown = 0.05
        models.first0.url = "{upstream.url}"
        models.second0.url = "{backup.url}"
        aliases.both0 = ["first0", "second0"]
    """


OUTAGES = {
    "500": DOWN,
    "429": json_reply({"error": "busy"}, 429),
    "dead before the status": Reply(before=[DIE]),
    "dead in mid-answer": Reply([BEGUN, DIE]),
    "closed in mid-answer": Reply([BEGUN]),
    "hung": Reply(before=[HANG]),
}


@pytest.mark.parametrize("route", [CHAT, "/messages"], ids=["relayed", "translated"])
@pytest.mark.parametrize("outage", OUTAGES)
def test_a_model_that_has_failed_is_skipped(pair, upstream, outage, route):
    upstream.answer(OUTAGES[outage])
    pair.ask(route=route)
    upstream.answer(GOOD)
    line = pair.ask(route=route)
    assert f"model={pair.second} status=200 outcome=ok" in line
    assert (f"skipped={pair.first}" in line, upstream.requests) == (True, [])
    assert [pair.server.metric(name, model=pair.first) for name in ("breaker_open", "skips_total")] == [1, 1]


CALLERS_FAULTS = {
    "400": json_reply({"error": "No such field"}, 400),
    "the caller's key": json_reply({"error": "Who?"}, 401),
    "a 429 for its size": json_reply({"error": "Request too large for gpt-4o on tokens per min (TPM)"}, 429),
    "403": json_reply({"error": "Flagged"}, 403),
    "an overflow as a 500": json_reply({"error": "This model's maximum context length is 4096 tokens."}, 500),
    "400 in the stream": Reply([BEGUN, event({"error": {"message": "No", "type": "invalid_request_error"}})]),
}


@pytest.mark.parametrize("route", [CHAT, "/messages"], ids=["relayed", "translated"])
@pytest.mark.parametrize("fault", CALLERS_FAULTS)
def test_a_callers_own_fault_is_not_held_against_the_model(pair, upstream, fault, route):
    upstream.answer(CALLERS_FAULTS[fault])
    pair.ask(route=route)
    upstream.answer(GOOD)
    assert f"model={pair.first} status=200 outcome=ok" in pair.ask()


def test_no_caller_can_spend_or_spoil_a_key_of_its_own_upstream(pair, upstream):
    """So a 401 or a 429 is about this server's account, which all callers share."""
    upstream.answer(GOOD)
    keys = dict.fromkeys(("authorization", "x-api-key", "api-key", "openai-project"), "Bearer spent")
    for route in (CHAT, "/messages"):
        assert pair.server.http.post(route, json=MESSAGE | {"model": pair.both}, headers=keys).status_code == 200
        assert "spent" not in str(upstream.last.headers)


def test_a_trial_whose_client_leaves_passes_to_the_next_request(configured, upstream, backup):
    upstream.answer(DOWN, Reply(before=[HANG]), GOOD)
    backup.answer(GOOD)
    with configured(briefly_skipping(upstream, backup)) as server:
        (pair := Pair(server, 0)).ask()
        eventually(lambda: not server.metric("cooldown_seconds"))
        with closing(HTTPConnection(urlsplit(server.root).netloc)) as trial:
            trial.request("POST", "/v1" + CHAT, json.dumps(ask(model=pair.both)), {"content-type": "application/json"})
            upstream.wait_for_requests(2)
        eventually(lambda: "outcome=disconnected" in server.log)
        assert "model=first0 status=200" in pair.ask()


def test_a_disconnect_is_not_held_against_the_model(pair, upstream):
    upstream.answer(Reply([BEGUN, HANG]))
    with pair.server.http.stream("POST", CHAT, json=ask(model=pair.both, stream=True)):
        pass
    assert upstream.last.abandoned.wait(PATIENCE)
    upstream.answer(GOOD)
    assert f"model={pair.first} status=200" in pair.ask()


@pytest.mark.parametrize("name", ["first", "lone"])
def test_a_request_with_no_choice_is_never_locked_out(pair, upstream, name):
    upstream.answer(DOWN, GOOD)
    pair.ask()
    assert "skipped for " in tokenwire("ps", pair.server.root).stdout
    assert f"model={pair.first} status=200" in pair.ask(getattr(pair, name))
    assert f"model={pair.first} status=200" in pair.ask()


def test_a_skipped_model_is_still_the_last_resort(pair, upstream, backup):
    upstream.answer(DOWN, DOWN, GOOD)
    pair.ask()
    backup.answer(DOWN)
    assert "status=500" in pair.ask()
    assert f"model={pair.first} status=200" in pair.ask()


def test_after_the_cooldown_one_request_tries_the_model(configured, upstream, backup):
    upstream.answer(DOWN, Reply(GOOD.body, before=[gate := threading.Event()]))
    backup.answer(GOOD)
    with configured(briefly_skipping(upstream, backup)) as server, ThreadPoolExecutor(1) as pool:
        (pair := Pair(server, 0)).ask()
        eventually(lambda: not server.metric("cooldown_seconds"))
        trial = pool.submit(pair.ask)
        upstream.wait_for_requests(2)
        assert all("skipped=first0" in pair.ask() for _ in range(3))
        gate.set()
        assert "model=first0 status=200" in trial.result()
        assert "model=first0 status=200" in pair.ask()
        assert "first0 answers again." in server.log
