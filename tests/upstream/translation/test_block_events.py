"""Messages and Responses streams as events, without a socket."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.json import encode

from tests.support import strict
from tokenwire.core import events
from tokenwire.core.answer import Answer
from tokenwire.core.errors import ApiError
from tokenwire.core.request import Conversation, Request
from tokenwire.upstream.translation import limits
from tokenwire.upstream.translation.apis import UPSTREAM_APIS
from tokenwire.upstream.translation.reading import Exchange

CALL = ("a", "f", '{"a": 1}')
STREAMS = {
    "messages": strict.message_events(
        strict.THINKING, strict.REDACTED, strict.text("Hi"), strict.tool_use(*CALL), reason="tool_use"
    ),
    "responses": strict.response_events(strict.REASONING, strict.said("Hi"), strict.function_call(*CALL)),
}
either = pytest.mark.parametrize("api", STREAMS)


def translated(api, pieces):
    exchange = Exchange(Request("m", Conversation([])), {}, lambda error: ApiError(error["message"]))
    stream = UPSTREAM_APIS[api].read(exchange)
    return [event for piece in [*pieces, b""] if not stream.ended for event in stream.feed(piece)]


def folded(api, pieces):
    answer = Answer()
    for event in translated(api, pieces):
        answer.add(event)
    return answer.choices[0]


@either
def test_a_stream_that_is_cut_anywhere_fails_with_its_call_open(api):
    for length in range(len(STREAMS[api]) - 2):
        out = translated(api, STREAMS[api][:length])
        edges = [event for event in out if isinstance(event, events.PartStarted | events.PartEnded)]
        assert isinstance(out[-1], events.Failed)
        assert all(getattr(event, "kind", None) != "tool_call" for event in edges[:-1])


def damaged(value, data):
    """The JSON value with one of its members, at any depth, replaced."""
    if not (isinstance(value, dict | list) and value) or data.draw(st.integers(0, 4)) == 0:
        return data.draw(st.sampled_from([None, 7, "", "x", [], [7], {}, {"type": []}, "\ud83d"]))
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = damaged(value[key], data)
    return value


@either
@settings(max_examples=150)
@given(data=st.data())
def test_a_damaged_stream_still_gives_orderly_events(api, data):
    pieces = list(STREAMS[api])
    edges = [at for at, piece in enumerate(pieces) if b"delta" not in piece or b"delta" not in pieces[at - 1]]
    for at in data.draw(st.sets(st.sampled_from(edges), max_size=3)):
        name, _, value = pieces[at].partition(b"data: ")
        pieces[at] = name + strict.event(damaged(json.loads(value), data))
    *parts, last = translated(api, pieces)
    assert isinstance(last, events.Usage | events.Failed)
    assert encode(parts)  # It would raise on half a character.
    is_open = False
    for event in parts:
        assert is_open == isinstance(event, events.PartDelta | events.PartEnded)
        is_open = isinstance(event, events.PartStarted | events.PartDelta)


@either
@pytest.mark.parametrize("limit", ["TEXT_BYTES", "DELTAS", "PARTS", "VENDOR_BYTES"])
def test_the_limits_on_an_answer_hold(monkeypatch, api, limit):
    monkeypatch.setattr(limits, limit, limits.Limit(2, limit))
    assert limit in translated(api, STREAMS[api])[-1].error.message


def test_encrypted_reasoning_that_comes_only_at_the_end_is_kept():
    *early, last = STREAMS["responses"]
    choice = folded("responses", [*(piece.replace(b'"gAAAAsecret"', b"null") for piece in early), last])
    (signed,) = choice.finish.call_extras[0].signed
    assert (signed.block, signed.position) == (strict.REASONING, 0)
    assert [part.signed for part in choice.parts if part.signed] == [signed]


def test_the_parts_of_a_summary_stay_apart():
    summary = [{"type": "summary_text", "text": text} for text in ("One", "Two")]
    choice = folded("responses", strict.response_events(strict.REASONING | {"summary": summary}, strict.said("Hi")))
    assert choice.text("reasoning") == "One\n\nTwo"
