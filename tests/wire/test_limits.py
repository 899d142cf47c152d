"""Whatever a server sends, the reader's time and memory stay bounded."""

import asyncio
import json
import threading
import tracemalloc
from unittest import mock

import pytest

from tests.wire.streams import DONE, HEAD, ROLE, USAGE, call, chunk, outcome, repaired, stream, text
from tokenwire.core import offload
from tokenwire.core.events import Usage
from tokenwire.core.record import CURRENT, Record
from tokenwire.upstream.completion import Repair
from tokenwire.upstream.envelopes import enveloped
from tokenwire.wire.chat.answer import repair_answer
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.fold import Fold
from tokenwire.wire.chat.reader import Reader
from tokenwire.wire.framing import framer
from tokenwire.wire.repair import Repairer
from tokenwire.wire.values import MAX_VALUES

OPEN, STOP, OPENED = chunk(ROLE), chunk(finish="stop"), call('{"a":"' + "x" * 2000, "f", "c1")
KIB = "x" * 1024
LISTS = b"[]," * MAX_VALUES


@pytest.mark.parametrize(
    "event",
    [b'data: {"a":[%b[]]}\n\n' % LISTS, b'data: {"a":[\n' + b"data: %b\n" % LISTS[:600_000] * 10 + b"\n"],
    ids=["one line", "several lines"],
)
def test_an_event_of_too_many_values_is_refused_unparsed(event):
    with mock.patch.object(framer, "LENIENT_JSON") as lenient:
        assert "JSON values" in outcome([stream(OPEN), event])[1]["message"]
    lenient.raw_decode.assert_not_called()


def test_commas_in_text_are_no_values():
    answer, error = outcome([stream(OPEN, text("," * 2 * MAX_VALUES), STOP, DONE)])
    assert (len(answer["choices"][0]["message"]["content"]), error) == (2 * MAX_VALUES, None)


def failure_within_a_small_budget(first, repeated):
    fold = Fold()
    reader = Reader(fold, Asked(), live=True, runs=fold, max_held_bytes=2**17)
    reader.framer.feed(stream(OPEN, *first, *map(repeated, range(300)), STOP, DONE))
    return next((each.actual for each in reader.findings.list() if each.rule == "event-too-large"), None)


HOARDS = {
    "arguments": ([OPENED], lambda n: call(KIB)),
    "dense arguments": ([call('{"a":[', "f", "c1")], lambda n: call("[]," * 10)),
    "custom input": ([], lambda n: chunk({"tool_calls": [{"index": 0, "custom": {"input": KIB}}]})),
    "calls": ([], lambda n: call("{}", "f", f"c{n}", n, vendor=KIB)),
    "behind a nameless call": ([call("{", id="c1")], lambda n: text(KIB)),
    "behind an open call": ([OPENED, call("", "g", "c2", 1)], lambda n: call("", index=1, vendor=KIB)),
    "undecided": ([text("a", index=1)], lambda n: chunk({"vendor": KIB}, index=1)),
    "carried": ([], lambda n: {**HEAD, "choices": [], f"k{n}": KIB}),
    "usage": ([], lambda n: text("a", usage={**USAGE, f"k{n}": KIB})),
    "finish": ([], lambda n: {**HEAD, "choices": [{**STOP["choices"][0], f"k{n}": KIB}]}),
    "field names": ([], lambda n: chunk({f"{KIB}{n}": [1]})),
}


@pytest.mark.parametrize("name", HOARDS)
def test_what_is_held_has_a_limit(name):
    assert "chunks that must wait" in failure_within_a_small_budget(*HOARDS[name])


@pytest.mark.parametrize(
    "passing",
    [text(KIB), text(KIB, "stop", vendor=KIB), text(KIB, usage=USAGE), {**HEAD, "choices": [], "vendor": KIB}],
    ids=["text", "finishes", "usage", "vendor field"],
)
def test_what_passes_through_has_none(passing):
    assert failure_within_a_small_budget([], lambda n: passing) is None


def test_splitting_a_chunk_does_not_multiply_a_huge_field():
    calls = [{"index": n, "id": f"c{n}", "function": {"name": "f", "arguments": "{}"}} for n in range(200)]
    assert len(repaired(stream(chunk({"tool_calls": calls}, vendor=KIB * 1024), DONE))) < 2**21


def test_floods_of_blank_lines_and_comments_change_nothing():
    head, tail = stream(OPEN, text("Hi")), stream(STOP, DONE)
    assert repaired(head + b"\n \r\n\r" * 50_000 + b": hi\n" * 50_000 + tail) == head + b": hi\n" * 50_000 + tail


def test_the_backlog_shows_a_large_event_coming():
    repairer, event = Repairer(), stream(text(KIB * 100))
    repairer.feed(event[:-3])
    assert repairer.backlog == len(event) - 3
    repairer.feed(event[-3:])
    assert repairer.backlog == 0


def answer_with_logprobs(tokens, **last):
    token = {"token": "ab", "logprob": -0.5, "bytes": [97, 98]}
    content = [{**token, "top_logprobs": [token] * 20}] * tokens + [{**token, "top_logprobs": [], **last}]
    message = {**ROLE, "content": "ab", "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": {"content": content, "refusal": None}}
    usage = {**USAGE, "prompt_cache_hit_tokens": 2}
    return {**HEAD, "object": "chat.completion", "choices": [{**choice, "finish_reason": "stop"}], "usage": usage}


def test_logprobs_are_repaired_without_a_copy():
    body = json.dumps(answer_with_logprobs(200, logprob=None)).encode()
    tracemalloc.start()
    try:
        result = repair_answer(body, None)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert json.loads(result.body) == answer_with_logprobs(200, logprob=-9999)
    assert [finding.rule for finding in result.findings] == ["answer-shape"]
    assert peak < 12 * len(body)


def test_logprobs_stay_with_their_choice_when_choices_are_sorted():
    def choice(index):
        return {"index": index, "text": str(index), "logprobs": {"tokens": [str(index)]}, "finish_reason": "stop"}

    body = json.dumps({"object": "text_completion", "choices": [choice(1), choice(0)]}).encode()
    assert json.loads(repair_answer(body, None).body)["choices"] == [choice(0), choice(1)]


def test_an_answer_that_nobody_waits_for_is_not_repaired():
    body, started, left, outcomes = json.dumps(answer_with_logprobs(1)).encode(), *(threading.Event() for _ in "ab"), []

    def work():
        started.set()
        left.wait(20)
        with pytest.raises(asyncio.CancelledError):
            repair_answer(body, None)
        outcomes.append("stopped")

    async def run():
        task = asyncio.create_task(offload.in_thread(work, 2**30))
        await asyncio.to_thread(started.wait, 20)
        task.cancel()
        await asyncio.wait([task])
        left.set()
        await offload.in_thread(lambda: None, 2**30)

    asyncio.run(run())
    assert outcomes == ["stopped"]


@pytest.fixture
def record():
    token = CURRENT.set(record := Record())
    yield record
    CURRENT.reset(token)


def test_a_sound_answer_passes_and_its_usage_is_recorded(record):
    body = json.dumps(answer_with_logprobs(2)).encode()
    assert Repair().whole(body, None) == (200, body)
    assert (record.usage, record.warnings) == (Usage(3, 2, 2), [])


@pytest.mark.parametrize("lists", [200_000, MAX_VALUES])
def test_an_answer_too_large_to_repair_passes_with_a_warning(record, lists):
    body = b'{"choices":[{"message":{"content":"a"}}],"x":[%b[]]}' % LISTS[: 3 * lists]
    assert Repair().whole(body, None) == (200, body)
    assert "unrepaired" in record.warnings[0]


def test_a_huge_error_is_cut_to_its_start():
    error = json.loads(enveloped("chat", b'{"detail":"No.","x":[%b[]]}' % LISTS, 400)[1])["error"]
    assert (error["type"], "No." in error["message"]) == ("invalid_request_error", True)
    assert len(error["message"]) < 5000
