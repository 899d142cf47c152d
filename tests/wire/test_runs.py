"""Skipping the rules inside a run of like chunks must change nothing."""

import json
import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import cases
from tests.wire.streams import DONE, HEAD, ROLE, USAGE, call, chunk, legacy, outcome, stream, text
from tokenwire.wire.chat import chunks, runs
from tokenwire.wire.repair import Repairer

KINDS = {
    "text": text,
    "legacy": legacy,
    "arguments": call,
    "other call": lambda piece: call(piece, index=1),
    "named again": lambda piece: call(piece, "f", "call_1"),
    "reasoning": lambda piece: chunk({"reasoning": piece, "content": None}),
    "role again": lambda piece: chunk({**ROLE, "content": piece}),
    "padded": lambda piece: text(piece, obfuscation="x" * len(piece)),
    "no finish key": lambda piece: {**HEAD, "choices": [{"index": 0, "delta": {"content": piece}}]},
    "other choice": lambda piece: text(piece, index=1),
    "finishing": lambda piece: text(piece, "stop"),
    "usage": lambda piece: text(piece, usage=USAGE),
    "vendor": lambda piece: text(piece, extra={"content": "same", "list": [1]}),
    "echoed": lambda piece: text(piece, token=piece),
    "ids": lambda piece: chunk({"content": piece, "token_ids": [1]}),
}
pieces = st.sampled_from(["a", "bc", "", "é", '"', '","x":"', "\ud83d", "\ude00", "{}", '{"a":', "1}", "null", "\n"])
stretches = st.builds(
    lambda kind, texts: [KINDS[kind](piece) for piece in texts],
    st.sampled_from(list(KINDS)),
    st.lists(pieces, min_size=3, max_size=8),
)
breaks = st.sampled_from([[chunk(ROLE)], [call("", "f", "call_1")], [chunk(finish="stop")], [{"error": "x"}], [DONE]])
requests = st.sampled_from([None, {"messages": []}, {"n": 2}, {"stream_options": {"include_usage": True}}])


def everything(data, request):
    repairer = Repairer(request)
    return repairer.feed(data) + repairer.end(), repairer.findings, outcome([data], request)


def assert_same_without_runs(data, request):
    with mock.patch.object(runs, "shape_of", return_value=None):
        expected = everything(data, request)
    assert everything(data, request) == expected
    repairer, events = Repairer(request), re.findall(rb".*?\n\n|.+", data, re.DOTALL)
    assert (b"".join(map(repairer.feed, events)) + repairer.end(), repairer.findings) == expected[:2]


@settings(max_examples=600)
@given(st.lists(stretches | breaks, max_size=6), requests)
def test_any_stream_reads_the_same_without_runs(parts, request):
    assert_same_without_runs(stream(*(item for part in parts for item in part)), request)


@pytest.mark.parametrize("name", cases.NAMES)
def test_a_case_reads_the_same_without_runs(name):
    assert_same_without_runs(cases.load(name)[0], None)


@pytest.mark.parametrize("kind", ["text", "legacy", "arguments", "reasoning", "role again", "padded", "no finish key"])
def test_the_rules_see_only_the_start_of_a_run(kind):
    opening = [call("", "f", "call_1"), call('{"key":"')] if kind == "arguments" else []
    data = stream(*opening, *(json.dumps(KINDS[kind](str(n)), separators=(",", ":")) for n in range(100)), DONE)
    with mock.patch.object(chunks.ChunkRepairer, "add", autospec=True, side_effect=chunks.ChunkRepairer.add) as add:
        outcome([data])
    assert add.call_count < 6
    assert_same_without_runs(data, None)
