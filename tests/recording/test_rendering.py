"""Captures as files: their limits, and what is masked in them."""

import json
from datetime import UTC, datetime
from time import monotonic

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenwire.core import capture as limits
from tokenwire.core.capture import Capture, CapturedRequest, CaptureMemory, MemoryShare, Tape
from tokenwire.recording.format import Exchange
from tokenwire.recording.redaction import Redactor, safe_query
from tokenwire.recording.rendering import Ended, render

KEY = b"sk-0123456789/abcdef"
seeded = settings(max_examples=100, derandomize=True, deadline=None)


def rendered(pieces, model="m", query="", headers=()):
    started, memory = monotonic(), MemoryShare(CaptureMemory())
    request = CapturedRequest("POST", "/v1/chat/completions", query, headers, Tape(memory))
    capture = Capture(request, memory, lambda _: None)
    response = capture.begin_attempt(model, "http://127.0.0.1", request).begin_response(200, headers)
    for piece in pieces:
        response.body.add(piece)
    return render(Ended(capture, datetime.now(UTC), started, 1.0, model, None), [KEY])


def answer_of(recording):
    body = recording.exchange.upstream.response.body
    return body, recording.bodies[body.file]


@seeded
@given(
    st.lists(st.binary(min_size=1), max_size=4),
    st.lists(st.sampled_from(['"reads":[]', '"reads": []', "%b", "%", "}", "\\", "…"]) | st.text()).map("".join),
    st.lists(st.tuples(st.sampled_from([b"authorization", b"cookie", b"user-agent", b"content-type"]), st.binary())),
)
def test_a_manifest_reads_back_whatever_a_caller_sent(pieces, text, headers):
    recording = rendered(pieces, text, text, headers)
    assert msgspec.json.decode(recording.files["exchange.json"], type=Exchange) == recording.exchange


def test_a_manifest_does_not_grow_a_line_for_each_read():
    short, long = (rendered([b"data: 1\n\n"] * count).files["exchange.json"] for count in (1, 500))
    assert 10 < len(short.splitlines()) == len(long.splitlines())
    assert len(json.loads(long)["attempts"][0]["response"]["body"]["reads"]) == 500


@seeded
@given(st.binary(max_size=9), st.integers(1, len(KEY) - 1))
def test_a_key_is_masked_wherever_a_read_ends(before, cut):
    body, data = answer_of(rendered([before + KEY[:cut], KEY[cut:] + b"!"]))
    assert (data, body.redacted) == (before + b"*" * len(KEY) + b"!", True)
    assert [size for _, size in body.reads] == [len(before) + cut, len(KEY) - cut + 1]


def test_a_body_past_the_limit_is_named_so_and_ends_in_no_part_of_a_key(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY_BYTES", 1000)
    body, data = answer_of(rendered([b"data: " + KEY[:-1], KEY[-1:] + b"a" * 20_000, b"more"]))
    assert (body.file, body.truncated, data) == ("upstream.truncated.sse", True, b"data: " + b"*" * (len(KEY) - 1))


def test_reads_past_the_limit_lose_only_their_times(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TIMED_READS", 2)
    body, data = answer_of(rendered([b"a", b"b", b"c", b"d"]))
    assert (data, [size for _, size in body.reads]) == (b"abcd", [1, 3])


def test_an_excerpt_that_ends_inside_a_key_is_masked_and_a_word_that_begins_one_is_not():
    assert Redactor([b"upstream-key"]).text("The upstream sent upstream-k…") == "The upstream sent **********…"


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("api-version=1&Key=abc", "api-version=1&Key=redacted"),
        ("a-bare-token&c2VjcmV0==", "redacted&redacted"),
        ("stream=true&starting_after=7", "stream=true&starting_after=7"),
    ],
)
def test_a_query_keeps_only_what_is_known_to_be_harmless(query, kept):
    assert safe_query(query) == kept
