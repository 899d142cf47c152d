from itertools import accumulate
from random import Random

import pytest

from tests.markup.reading import cut, fixtures, parser_for, read
from tokenwire.core import events
from tokenwire.core.request import Tool
from tokenwire.core.stops import TextPiece
from tokenwire.local.parts import PartWriter
from tokenwire.markup.families import FAMILIES
from tokenwire.markup.parser import OutputParser

CALL = [
    "<tool_call>",
    '\n{"',
    "name",
    '": "',
    "f",
    '", "arguments":',
    ' {"',
    "a",
    '": "',
    "END",
    '"}}\n',
    "</tool_call>",
]


def write(tokens, stops=(), parser=None):
    """The writer, and its parts as (kind, deltas). A logprob's offset is its token's number."""
    writer = PartWriter(0, parser or OutputParser(FAMILIES["hermes"], {"f": Tool("f")}), stops)
    for number, token in enumerate(tokens):
        if writer.stops.matched is None:
            writer.add(TextPiece(token, [events.TokenLogprob(token.encode(), -1.0, (), number)]))
    writer.end()
    parts, is_open = [], False
    for event in writer.take():
        assert is_open != isinstance(event, events.PartStarted)
        is_open = not isinstance(event, events.PartEnded)
        if isinstance(event, events.PartStarted):
            parts.append((event.kind, []))
        elif isinstance(event, events.PartDelta):
            parts[-1][1].append(event)
    assert not is_open
    return writer, parts


def texts(parts):
    return [(kind, [delta.text for delta in deltas]) for kind, deltas in parts]


def test_a_delta_is_one_whole_token_with_its_own_logprob():
    tokens = ["One", ".\n", "\n", "a <", "tool", "box ", "two", "\n"]
    _, [(kind, deltas)] = write(tokens)
    assert kind == "text"
    assert [(delta.text, [entry.token.decode() for entry in delta.logprobs]) for delta in deltas] == [
        (token, [token]) for token in tokens
    ]


def test_parts_follow_each_other_without_their_markup():
    writer, parts = write(["<think>", "\nHm", ".\n", "So", ".\n", "</think>", "\n\n", "Wait", ".\n", *CALL, *CALL])
    arguments = ("tool_call", ['{"', "a", '": "', "END", '"}'])
    assert texts(parts) == [("reasoning", ["Hm", ".\n", "So", "."]), ("text", ["Wait", "."]), arguments, arguments]
    assert (writer.calls, writer.broken_call) == (2, False)
    assert [entry.token for delta in parts[1][1] for entry in delta.logprobs] == [b"Wait", b".\n"]


def test_recorded_outputs_keep_their_text_and_claim_each_logprob_once():
    for fixture, about in fixtures():
        tokens = cut(fixture["raw_output"], Random(fixture["id"]))
        found = read(parser_for(fixture, about), tokens)
        writer, parts = write(tokens, parser=parser_for(fixture, about))
        for kind in ("text", "reasoning"):
            sent = [delta.text for each, deltas in parts if each == kind for delta in deltas]
            assert "".join(sent) == found[kind], fixture["id"]
            assert all(any(text in token for token in tokens) for text in sent)
        claimed = [entry.offset for _, deltas in parts for delta in deltas for entry in delta.logprobs]
        assert claimed == sorted(set(claimed)), fixture["id"]
        assert writer.calls == len(found["calls"]) + len(found["unfinished"])
        assert writer.broken_call == bool(found["unfinished"])


def test_a_stop_string_ends_text_and_all_that_follows():
    writer, parts = write(["Go", " E", "ND", " on", *CALL], ["END"])
    assert texts(parts) == [("text", ["Go", " "])]
    assert (writer.stops.matched, writer.calls) == ("END", 0)


def test_a_stop_string_in_a_held_token_still_stops():
    writer, parts = write(["Go", " END\n", *CALL], ["END"])
    assert texts(parts) == [("text", ["Go", " "])]
    assert (writer.stops.matched, writer.calls) == ("END", 0)


def test_a_stop_string_in_reasoning_or_arguments_is_data():
    writer, parts = write(["<think>", "END", "</think>", "E", *CALL], ["END"])
    assert [(kind, "".join(sent)) for kind, sent in texts(parts)] == [
        ("reasoning", "END"),
        ("text", "E"),
        ("tool_call", '{"a": "END"}'),
    ]
    assert writer.stops.matched is None


def test_a_last_token_without_text_keeps_its_place_and_opens_no_part_after_a_call():
    _, [(_, deltas)] = write(["Hi", "\n", ""])
    assert [entry.offset for delta in deltas for entry in delta.logprobs] == [0, 1, 2]
    assert [kind for kind, _ in write([*CALL, ""])[1]] == ["tool_call"]


@pytest.mark.parametrize(
    ("tokens", "count"),
    [
        (["<think>", "a", "b", "</think>", "\n\n", "Hi"], 4),
        (["<", "think", ">", "a", "</", "think", ">\n", "Hi"], 7),
        (["<think>", "a", "\n", "</"], 4),
        (["Hi", "<think>"], 0),
    ],
)
def test_reasoning_tokens_are_those_that_start_before_the_thinking_ends(tokens, count):
    writer, _ = write(tokens)
    starts = [0, *accumulate(map(len, tokens[:-1]))]
    assert sum(start < writer.thought_until for start in starts) == count
