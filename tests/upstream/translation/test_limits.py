"""Every way for an answer to grow ends at a limit, and a long real one is below them."""

import pytest

from tests.support.upstream import DONE, call_chunk, chunk
from tokenwire.core import events
from tokenwire.core.request import Conversation, Request
from tokenwire.upstream.translation import limits
from tokenwire.upstream.translation.chat_events import ChatEvents
from tokenwire.upstream.translation.reading import Exchange

TOKEN = {"token": "word", "logprob": -1.0, "bytes": [119, 111, 114, 100]}
SCORED = chunk("word", choice={"logprobs": {"content": [TOKEN | {"top_logprobs": [TOKEN] * 20}]}})


def last_event(*pieces):
    stream = ChatEvents(Exchange(Request("m", Conversation([]), top_logprobs=20), {"messages": []}, None))
    batch = stream.feed(chunk("", role="assistant"))
    for piece in pieces:
        if not stream.ended:
            batch += stream.feed(piece)
    return batch[-1]


@pytest.mark.parametrize(
    ("limit", "opening", "piece"),
    [
        ("TEXT_BYTES", b"", chunk("\0" * 100)),
        ("TEXT_BYTES", call_chunk(0, '{"a":"', name="f"), call_chunk(0, "x" * 100)),
        ("DELTAS", b"", chunk("x")),
        ("PARTS", b"", chunk("x") + chunk(delta={"reasoning_content": "y"})),
        ("ARGUMENT_VALUES", call_chunk(0, '{"a":[', name="f"), call_chunk(0, "[]," * 10)),
        ("LOGPROBS", b"", SCORED),
        ("VENDOR_BYTES", b"", chunk(delta={"reasoning_opaque": "x" * 100})),
        ("VENDOR_VALUES", call_chunk(0, '{"a":', name="f"), call_chunk(0, extra_content=[{}] * 10)),
    ],
)
def test_an_answer_that_keeps_growing_fails(monkeypatch, limit, opening, piece):
    unit = getattr(limits, limit).unit
    monkeypatch.setattr(limits, limit, limits.Limit(100 if limit in ("DELTAS", "PARTS") else 1000, unit))
    error = last_event(opening + b": ping\n\n", *[piece] * 200).error
    assert (error.status, error.code) == (502, "answer_too_large")
    assert error.message.endswith(f" {unit}.")


def test_the_limits_share_one_allowance():
    budget = limits.AnswerBudget()
    budget.spend(limits.TEXT_BYTES, 6 * 2**20)
    with pytest.raises(limits.AnswerTooLarge, match="bytes of text"):
        budget.spend(limits.LOGPROBS, 60_000)


def test_a_long_answer_with_the_most_alternatives_fits():
    assert isinstance(last_event(*[SCORED] * 4000, chunk("x" * 2**20, finish="stop"), DONE), events.Usage)
