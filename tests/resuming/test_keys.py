"""Streams with a key, as a client without our transport uses them."""

import gc
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.resuming.calls import AFTER, BODIES, CHAT, GRACE, KEY, begin, code_of, events_of, in_process, new_key, post
from tests.support.process import eventually
from tests.support.upstream import DIE, HANG, PATIENCE, Reply, chunk, exact_stream, json_reply
from tokenwire.server import background, kept
from tokenwire.server.http import exchange
from tokenwire.server.http.router import Call

WORDS = exact_stream("One", " two", " three")


def held(gate):
    return Reply([*WORDS[:2], gate, *WORDS[2:]])


@pytest.mark.parametrize("route", BODIES)
def test_a_stream_goes_on_from_any_count_and_is_generated_once(proxy, upstream, route):
    upstream.answer(held(gate := threading.Event()))
    first = begin(proxy.http, key := new_key(), 2, route)
    gate.set()
    rest = post(proxy.http, key, 2, route)
    assert rest.headers[GRACE] == "60"
    whole = first + events_of(rest.content)
    assert " three" in "".join(event.data for event in whole)
    for count in (None, *range(len(whole) + 1)):
        assert events_of(post(proxy.http, key, count, route).content) == whole[count:]
    assert len(upstream.requests) == 1
    assert KEY not in upstream.last.headers


def test_a_key_changes_no_event_and_without_one_a_disconnect_cancels(proxy, upstream):
    upstream.answer(Reply(WORDS, headers={GRACE: "5"}))
    plain = post(proxy.http, {})
    assert GRACE not in plain.headers
    assert events_of(plain.content) == events_of(post(proxy.http, new_key()).content)
    upstream.answer(held(HANG))
    begin(proxy.http, {}, 2)
    assert upstream.last.abandoned.wait(PATIENCE)


def test_a_key_that_is_unknown_anothers_or_misused_is_refused(proxy, upstream):
    upstream.answer(Reply(WORDS))
    mine = new_key() | {"authorization": "Bearer mine"}
    post(proxy.http, mine)
    theirs = mine | {"authorization": "Bearer theirs"}
    assert code_of(post(proxy.http, new_key(), 0)) == (404, "stream_not_found")
    assert code_of(post(proxy.http, theirs, 0)) == (404, "stream_not_found")
    assert code_of(proxy.http.delete("/streams", headers=theirs)) == (404, "stream_not_found")
    assert code_of(post(proxy.http, mine, 1, temperature=1)) == (409, "stream_key_reused")
    assert code_of(post(proxy.http, mine, temperature=1)) == (409, "stream_key_reused")
    for headers in ({AFTER: "1"}, {KEY: "a b"}, {KEY: "k" * 129}, *(mine | {AFTER: n} for n in ("-1", "1.0", "7"))):
        assert code_of(post(proxy.http, headers)) == (400, "invalid_header")
    assert post(proxy.http, new_key(), 0, "/messages").json()["error"]["type"] == "not_found_error"
    assert len(upstream.requests) == 1


def test_a_refusal_is_not_kept_but_a_whole_answer_and_a_failure_are(proxy, upstream):
    answer = {"choices": [{"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}]}
    upstream.answer(json_reply({"error": {"message": "Busy"}}, 429), json_reply(answer), Reply([*WORDS[:2], DIE]))
    key = new_key()
    refused, first, again = (post(proxy.http, key, stream=False) for _ in range(3))
    assert (refused.status_code, refused.headers[GRACE], first.status_code) == (429, "60", 200)
    assert again.content == first.content
    assert code_of(post(proxy.http, key, 1, stream=False)) == (400, "invalid_header")
    begin(proxy.http, key := new_key(), 2)
    assert '"error"' in events_of(post(proxy.http, key, 2).content)[0].data
    assert len(upstream.requests) == 3


def test_a_stream_can_be_cancelled(proxy, upstream):
    upstream.answer(held(HANG))
    begin(proxy.http, key := new_key(), 2)
    assert proxy.http.delete("/streams", headers=key).status_code == 200
    assert upstream.last.abandoned.wait(PATIENCE)
    assert code_of(post(proxy.http, key, 2)) == (404, "stream_not_found")


def test_the_log_has_the_usage_of_a_stream_that_ended_alone(proxy, upstream):
    usage = {"prompt_tokens": 3, "completion_tokens": 77, "total_tokens": 80}
    upstream.answer(Reply([*WORDS[:2], gate := threading.Event(), chunk(finish="stop", usage=usage), WORDS[-1]]))
    begin(proxy.http, new_key() | {"x-request-id": "alone"}, 2)
    gate.set()
    assert "completion_tokens=77" in proxy.logged("alone")


def test_the_log_ties_a_streams_requests_together_and_counts_its_tokens_once(proxy, upstream):
    def totals():
        metrics = proxy.http.get(proxy.url.removesuffix("/v1") + "/metrics").text
        found = (
            re.findall(rf"(?m)^tokenwire_{name}_total\S* (.*)", metrics) for name in ("resumptions", "prompt_tokens")
        )
        return [sum(map(float, values)) for values in found]

    usage = {"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 4}
    upstream.answer(Reply([*WORDS[:2], gate := threading.Event(), chunk(finish="stop", usage=usage), WORDS[-1]]))
    (resumptions, tokens), key = totals(), new_key()
    begin(proxy.http, key | {"x-request-id": "cut"}, 2)
    gate.set()
    post(proxy.http, key | {"x-request-id": "again"}, 2)
    cut, again = proxy.logged("cut"), proxy.logged("again")
    assert re.search(r"stream=\w+", cut)[0] + " resumed_after=2" in again
    assert "resumed_after" not in cut
    assert key[KEY] not in proxy.log
    assert totals() == [resumptions + 1, tokens + 3]


def test_the_grace_time_ends_a_stream_but_not_while_it_is_read(upstream, monkeypatch):
    monkeypatch.setattr(exchange, "KEEP_ALIVE_SECONDS", 0.1)
    upstream.answer(held(HANG))
    with in_process(upstream, resume_grace=0.05) as http:
        assert http.get("/streams").headers[GRACE] == "0.05"
        events = begin(http, key := new_key(), 7, "/messages")
        assert [event.event for event in events[-3:]] == ["ping"] * 3
        assert upstream.last.abandoned.wait(PATIENCE)
        assert post(http, key, 2, "/messages").status_code == 404


def test_a_relayed_refusal_that_never_ends_is_given_up_with_its_reader(upstream):
    upstream.answer(Reply([b"No", HANG], status=404))
    with in_process(upstream, resume_grace=0.05) as http:
        with http.stream("POST", "/embeddings", json={"model": "m", "input": "Hi"}, headers=new_key()) as refusal:
            assert refusal.status_code == 404
        assert upstream.last.abandoned.wait(PATIENCE)


def test_requests_that_race_share_one_generation_and_each_get_all_of_it(proxy, upstream):
    upstream.answer(held(gate := threading.Event()))
    key, all_reading = new_key(), threading.Barrier(4, gate.set, PATIENCE)

    def read(_):
        with proxy.http.stream("POST", CHAT, json=BODIES[CHAT], headers=key) as response:
            all_reading.wait()
            return events_of(response.read())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(4))) == [events_of(post(proxy.http, key).content)] * 4
    assert len(upstream.requests) == 1


def test_nothing_is_left_of_requests_however_they_end(upstream, monkeypatch):
    """Not even for the cycle collector, which may not run for long while large bodies wait."""
    monkeypatch.setattr(background, "EVENTS_SECONDS", 0.05)
    in_background = {"route": "/responses", "background": True, "stream": False}

    def alive(*kinds):
        return [each for each in gc.get_objects() if type(each) in kinds]

    gc.collect()
    gc.disable()
    try:
        before = alive(kept.KeptStream, Call, kept.KeptStreams)
        with in_process(upstream, resume_grace=0.05) as http:
            for reply in Reply(WORDS), Reply(status=400):
                upstream.answer(reply)
                post(http, new_key(), route="/messages")
                post(http, {}, **in_background)
            upstream.answer(held(HANG))
            begin(http, new_key(), 1)
            http.post(f"/responses/{post(http, {}, **in_background).json()['id']}/cancel").raise_for_status()
            earlier = set(map(id, before))
            eventually(lambda: earlier.issuperset(map(id, alive(kept.KeptStream, Call))), PATIENCE)
            assert [each.size for each in alive(kept.KeptStreams) if id(each) not in earlier] == [0]
    finally:
        gc.enable()


def test_no_grace_time_turns_it_off(upstream):
    upstream.answer(Reply(WORDS))
    with in_process(upstream, resume_grace=0) as http:
        assert GRACE not in http.get("/streams").headers
        assert GRACE not in post(http, key := new_key()).headers
        assert code_of(post(http, key, 1)) == (404, "stream_not_found")


def test_a_stream_past_its_budget_drops_only_what_was_sent(upstream, monkeypatch):
    monkeypatch.setattr(kept, "STREAM_BYTES", 20_000)
    upstream.answer(Reply([WORDS[0], gate := threading.Event(), *exact_stream(*["x" * 200] * 2000)[1:]]))
    with in_process(upstream) as http:
        begin(http, key := new_key(), 1)
        gate.set()
        assert len(events_of(post(http, key, 1).content)) == 2002
        assert code_of(post(http, key, 1)) == (410, "stream_events_dropped")
        assert len(events_of(post(http, key, 2000).content)) == 3


def test_finished_streams_give_way_and_running_ones_fill_the_total(upstream, monkeypatch):
    monkeypatch.setattr(kept, "TOTAL_BYTES", 140_000)
    upstream.answer(Reply(WORDS), held(HANG), held(HANG), Reply(WORDS))
    finished, first, second = new_key(), new_key(), new_key()
    with in_process(upstream) as http:
        post(http, finished)
        begin(http, first, 2)
        begin(http, second, 2)
        assert code_of(post(http, finished, 0)) == (404, "stream_not_found")
        assert code_of(post(http, new_key())) == (429, "rate_limit_exceeded")
        assert http.post(CHAT, json=BODIES[CHAT]).status_code == 200
        http.delete("/streams", headers=first)
        eventually(lambda: post(http, new_key()).status_code == 200)
