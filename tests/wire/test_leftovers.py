"""`parse_markup` and `reasoning_field`."""

import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenwire
from tests.support.strategies import cut_up
from tests.wire.streams import DONE, ROLE, assert_exact, assert_failed, call, chunk, fired, legacy, stream, text
from tokenwire.wire.chat import chunks, runs
from tokenwire.wire.chat.answer import repair_answer
from tokenwire.wire.chat.folding import Folding
from tokenwire.wire.frame import Options
from tokenwire.wire.repair import Repairer

TOOL = {"type": "function", "function": {"name": "f", "parameters": {"properties": {"a": {"type": "integer"}}}}}
REQUEST = {"messages": [{"role": "user", "content": "Hi"}], "tools": [TOOL]}
CALL = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'
XML = "<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call>"
OTHER = CALL.replace('"f"', '"g"')


def saying(pieces, finish="stop"):
    return stream(chunk(ROLE), *map(text, pieces), chunk(finish=finish), DONE)


def repaired(data, request=REQUEST):
    return b"".join(tokenwire.repair([data], request, parse_markup=True))


def summary(choice):
    message = choice["message"]
    made = [json.loads(each["function"]["arguments"]) for each in message.get("tool_calls", ())]
    return message.get("reasoning_content"), message["content"], made, choice["finish_reason"]


def read(data, request=REQUEST):
    return summary(tokenwire.accumulate([data], request, parse_markup=True)["choices"][0])


@pytest.mark.parametrize(
    ("said", "reasoning", "content", "count"),
    [
        ("\n<think>\nHm.\n</think>\n\nHi <think>x</think>", "Hm.", "Hi <think>x</think>", 0),
        ("<think> hm </think> Hi", "hm", "Hi", 0),
        ("</think>\n\nHi", None, "Hi", 0),
        (f"<think>Maybe\n{CALL}\n{CALL}\nNo.</think>Hi", f"Maybe\n{CALL}\n{CALL}\nNo.", "Hi", 0),
        ("<think>Maybe <function=f>\n<parameter=a></think>Hi", "Maybe <function=f>\n<parameter=a>", "Hi", 0),
        (f"<think>Hm.\n{XML}\n", "Hm.", None, 1),
        (f"One moment.\n{CALL}\n{XML}\n", None, "One moment.\n", 2),
        (f"```\nx\n```\n{CALL}\nDone.", None, "```\nx\n```\n\nDone.", 1),
        (f"{OTHER}\n{CALL}", None, f"{OTHER}\n", 1),
        (CALL.removesuffix("</tool_call>"), None, None, 1),
        ('{"name": "f", "parameters": {"a": 1}}', None, None, 1),
    ],
)
def test_markup_is_taken(said, reasoning, content, count):
    for data in (saying([said]), saying(said)):
        assert read(data) == (reasoning, content, [{"a": 1}] * count, "tool_calls" if count else "stop")
        assert_exact(exact := repaired(data))
        assert repaired(exact) == exact and read(exact) == read(data)
    (warning,) = [each for each in tokenwire.check([saying([said])], REQUEST) if each.rule == "markup-in-text"]
    assert "--parse-markup" in warning.expected and warning.event == 2


@pytest.mark.parametrize(
    "said",
    [
        f"```xml\n{CALL}\n```",
        f"~~~\n{XML}\n~~~\n",
        f"````\n```\n{CALL}\n```\n````",
        f"Write `{CALL}` there.",
        f"The model writes {XML}",
        f"Like this: {CALL} and so on.",
        f'It said "{CALL}"',
        f"{CALL} is the format.",
        f"Example:\n\n    {CALL}",
        f"> {CALL}",
        OTHER,
        f"<function=g>\n<parameter=a>\n{CALL}\n</parameter>\n</function>",
        f"Wait.\n{CALL[:-18]}",
        XML[:-30],
        CALL.replace("1", "one"),
        "Hi. <think>Hm.</think>",
        "<think> and </think> are tags.",
        "<think> is a tag.",
        "Hm.</think>\n\nHi",
        '{"name": "f", "age": 3}',
        '{"name": "f", "parameters": {}} is JSON.',
        "[1] See [f(a=1)].",
        " \n",
    ],
)
def test_prose_is_never_eaten(said):
    for data in (saying([said]), saying(said)):
        assert read(data) == (None, said, [], "stop")
        assert "markup-in-text" not in fired(data, REQUEST)


def test_only_calls_that_the_request_allows_are_taken():
    for request in (None, {**REQUEST, "tools": []}, {**REQUEST, "tool_choice": "none"}):
        assert read(saying([CALL]), request) == (None, CALL, [], "stop")
    assert "markup-in-text" in fired(saying([CALL]))


def test_a_stream_without_markup_passes_byte_for_byte():
    data = saying(["\n", "[", "1] a", "\n<", "b>", " <", "think>.\n", "<"])
    assert repaired(data) == data
    data = stream(legacy("<think>a</think>"), legacy("", "stop"), DONE)
    assert repaired(data, None) == data


def test_length_stays_and_a_failure_keeps_the_text():
    assert read(saying([CALL, "\n", CALL[:-12]], "length")) == (None, CALL[:-12], [{"a": 1}], "length")
    assert_failed(cut := repaired(stream(chunk(ROLE), text("Hi\n"), text(CALL[:30]))))
    with pytest.raises(tokenwire.StreamError) as failure:
        tokenwire.accumulate([cut])
    assert failure.value.partial["choices"][0]["message"]["content"] == "Hi\n" + CALL[:30]


def test_calls_follow_the_servers_own_and_are_not_made_twice():
    own = [call("", "f", "c"), call('{"a":1}'), chunk(finish="tool_calls")]
    data = stream(chunk(ROLE), text(CALL + CALL.replace("1", "2")), *own, DONE)
    assert read(data) == (None, None, [{"a": 1}, {"a": 2}], "tool_calls")
    assert_exact(repaired(data))


def test_text_and_thoughts_leave_as_they_come():
    repairer = Repairer({**REQUEST, "n": 2}, parse_markup=True)
    repairer.feed(stream(chunk(ROLE), chunk(ROLE, index=1)))
    assert b'"reasoning_content":"Hm"' in repairer.feed(stream(text("<think>Hm")))
    assert b'"content":"Hi <to"' in repairer.feed(stream(text("</think>Hi <to")))
    assert b'"content":"o.\\n"' in repairer.feed(stream(text("o.\n" + CALL[:20])))
    repairer.feed(stream(text("<", index=1)))
    assert b'"content":"\\nOk"' in repairer.feed(stream(text(CALL[20:] + "\nOk")))


def test_each_choice_of_a_whole_answer_is_parsed():
    said = [f"<think>Hm.</think>{CALL}", "Hi"]
    parts = [each for n in (0, 1) for each in (chunk({**ROLE, "content": said[n]}, index=n), chunk(None, "stop", n))]
    whole = json.dumps(tokenwire.accumulate([stream(*parts, DONE)])).encode()
    body, findings, _ = repair_answer(whole, {**REQUEST, "n": 2}, parse_markup=True)
    expected = [("Hm.", None, [{"a": 1}], "tool_calls"), (None, "Hi", [], "stop")]
    assert list(map(summary, json.loads(body)["choices"])) == expected
    assert [finding.rule for finding in findings] == ["markup-parsed"]


def test_the_accumulator_reports_what_was_parsed():
    accumulator = tokenwire.Accumulator(REQUEST, parse_markup=True)
    sent = [chunk(ROLE), text(f"Hi.\n{CALL}\n<"), chunk(finish="stop")]
    updates = [update for each in sent for update in accumulator.add(each)] + accumulator.end()
    assert [each.text for each in updates if isinstance(each, tokenwire.ContentFinished)] == ["Hi.\n\n<"]
    assert [each.name for each in updates if isinstance(each, tokenwire.ToolCallFinished)] == ["f"]


def test_markup_that_never_ends_is_held_only_up_to_the_limit():
    folding = Folding(Options(REQUEST, parse_markup=True), max_held_bytes=2**20)
    folding.reader.framer.feed(stream(text("<function=f>\n<parameter=a>\n"), *[text("x" * 10_000)] * 100))
    with pytest.raises(tokenwire.StreamError, match="more than 1 MiB"):
        folding.result()


BITS = [CALL, XML, OTHER, "<think>", "</think>", "<tool_call>", "\n", "\n", " ", "Hi.", "so", "`", "```", "<", "[", "é"]


@settings(max_examples=200)
@given(st.data(), st.lists(st.sampled_from(BITS), max_size=7).map("".join), st.sampled_from(["stop", "length"]))
def test_cuts_never_matter_and_nothing_is_lost(data, said, finish):
    whole, pieces = read(saying([said], finish)), saying(data.draw(cut_up(said)), finish)
    assert read(pieces) == whole
    assert_exact(exact := repaired(pieces))
    assert read(exact) == whole
    assert repaired(exact) == exact
    with mock.patch.object(runs, "shape_of", return_value=None):
        assert repaired(pieces) == exact
    if "markup-in-text" not in fired(pieces, REQUEST) and finish == "stop":
        assert whole == (None, said, [], finish)


@pytest.mark.parametrize(("given_", "wanted"), [("reasoning", "reasoning_content"), ("reasoning_content", "reasoning")])
def test_reasoning_goes_under_the_field_asked_for(given_, wanted):
    def thinking(*fields):
        thoughts = [chunk(dict.fromkeys(fields, str(n))) for n in range(50)]
        return stream(chunk(ROLE), *thoughts, *[text("Hi")] * 50, chunk(finish="stop"), DONE)

    for data in (thinking(given_), thinking(wanted), thinking(given_, wanted)):
        repairer = Repairer(REQUEST, reasoning_field=wanted)
        assert (repairer.feed(data), repairer.findings) == (thinking(wanted), [])
    with mock.patch.object(chunks.ChunkRepairer, "add", autospec=True, side_effect=chunks.ChunkRepairer.add) as add:
        Repairer(REQUEST, reasoning_field=wanted, parse_markup=True).feed(thinking(given_))
    assert add.call_count < 10  # Both options leave the fast path open.
    parsed = Repairer(REQUEST, reasoning_field=wanted, parse_markup=True).feed(saying(["<think>Hm</think>Hi"]))
    assert tokenwire.accumulate([parsed])["choices"][0]["message"][wanted] == "Hm"
