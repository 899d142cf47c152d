"""Kept streams over a local model."""

import json

import pytest

import tokenwire
from bench.soak.cutting import CuttingRelay, seeded_cuts
from tests.resuming.calls import BODIES, begin, code_of, events_of, new_key, post
from tests.support.process import eventually, running

ENDLESS = {"model": "", "ignore_eos": True, "max_tokens": 4000}


@pytest.fixture(scope="module")
def local(model_path):
    with running("serve", model_path, "--context", 4096, "--parallel", 1, "--queue", 1) as started:
        yield started
        assert "Traceback" not in started.log


@pytest.mark.parametrize("route", BODIES)
def test_a_cut_stream_has_the_same_text(local, route):
    limit = "max_output_tokens" if route == "/responses" else "max_tokens"
    body = BODIES[route] | {"model": "", "temperature": 0, limit: 12}
    whole = local.http.post(route, json=body).content
    with (
        CuttingRelay(local.http.base_url.port, seeded_cuts(route, longest=2000)) as relay,
        tokenwire.http_client(resume=True, base_url=relay.url) as http,
    ):
        resumed = http.post(route, json=body).content
    assert relay.made
    assert tokenwire.check([resumed]) == []
    assert text_of(resumed) == text_of(whole) != ""


def text_of(stream):
    accumulator = tokenwire.Accumulator()
    updates = [
        each
        for event in events_of(stream)
        if event.data != "[DONE]"
        for each in accumulator.add(json.loads(event.data))
    ]
    return "".join(each.text for each in updates if isinstance(each, tokenwire.TextDelta))


def test_streams_without_a_reader_hold_their_places_in_the_queue(local):
    begin(local.http, key := new_key(), 2, **ENDLESS)
    waiting = local.client.responses.create(model="", input="Hi", background=True, max_output_tokens=4)
    assert code_of(post(local.http, {}, model="")) == (429, "rate_limit_exceeded")
    assert local.client.responses.retrieve(waiting.id).status == "queued"
    local.http.delete("/streams", headers=key)
    assert eventually(lambda: local.client.responses.retrieve(waiting.id).usage.output_tokens) == 4
