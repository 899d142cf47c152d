"""What holds for every family, on seeded random input."""

import json
from random import Random

import pytest

from tests.markup.reading import canonical, cut, read
from tokenwire.core.request import Tool
from tokenwire.markup.arguments import marker
from tokenwire.markup.calls import Arguments
from tokenwire.markup.cursor import Cursor
from tokenwire.markup.families import FAMILIES
from tokenwire.markup.family import Elements, Literal, Tags
from tokenwire.markup.parser import OutputParser
from tokenwire.markup.writing import write_calls

TYPES = {"text": "string", "note": ["string", "null"], "n": "number", "on": "boolean", "list": "array", "map": "object"}
SCHEMA = {"type": "object", "properties": {key: {"type": kind} for key, kind in TYPES.items()}}
TOOLS = {name: Tool(name, parameters=SCHEMA) for name in ("f", "f2", "files.read-all")}
AWKWARD = [*"\"'\\{}[]()<>,:;=`&\n\t é東🙂\u2028\x00", "\\n", "\\u12", "true", "12", "word", "\r\n", "```", "&amp;"]

pytestmark = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def markup(family):
    return [text for text in map(marker, family.markup) if text]


def parse(family, pieces, tools=TOOLS, **options):
    return read(OutputParser(family, tools, **options), pieces)


def ends_raw_string(family, text):
    """A format with no escapes cannot hold its closer right before what follows a closer."""
    syntax = family.arguments
    if isinstance(syntax, Elements):
        return syntax.tag_open in text
    if isinstance(syntax, Tags):
        closer, followers = syntax.value_close, (marker(syntax.key_open), marker(syntax.close))
    elif isinstance(syntax, Literal) and syntax.quote:
        closer, followers = syntax.quote, tuple(",:]}")
    else:
        return False
    return any(rest.lstrip().startswith(followers) for rest in text.split(closer)[1:])


def random_calls(family, random):
    def text():
        return "".join(random.choice(random.choice((AWKWARD, markup(family)))) for _ in range(random.randrange(6)))

    def arguments():
        raw = text()
        every = {
            "text": "" if ends_raw_string(family, raw) else raw,
            "note": random.choice((None, "nul", "null and void", " 7 ")),
            "n": random.choice((0, -12, 1.5, 2e-9)),
            "on": random.random() < 0.5,
            "list": [text(), [], [1, None]],
            "map": {text(): {"inner": text()}},
        }
        return dict(random.sample(sorted(every.items()), random.randrange(len(every) + 1)))

    return [(random.choice(list(TOOLS)), arguments()) for _ in range(random.randint(1, 3) if family.again else 1)]


def thought(family, text):
    opening, close = family.thinking[0]
    return opening + text + close + family.next_message


def test_written_calls_are_read_back(family):
    random = Random(family.name)
    for _ in range(60):
        calls, reasoning = random_calls(family, random), random.choice(("", "Let me\n\nsee {."))
        output = (reasoning and thought(family, reasoning)) + write_calls(family, calls)
        wanted = [{"name": name, "arguments": arguments} for name, arguments in calls]
        found = parse(family, cut(output, random))
        assert canonical(found) == canonical({"text": "", "reasoning": reasoning, "calls": wanted, "unfinished": []})


def test_any_text_is_read_the_same_however_it_is_cut(family):
    random = Random(family.name)
    for _ in range(100):
        output = write_calls(family, random_calls(family, random)) * random.randrange(3)
        for _ in range(random.randint(1, 8)):
            start = random.choice((0, random.randint(0, len(output))))
            insert = random.choice(random.choice((AWKWARD, markup(family), list(TOOLS), ["long " * 500])))
            output = output[:start] + insert + output[start + random.choice((0, 0, 1, 9)) :]
        options = {
            "tools": random.choice((TOOLS, TOOLS, TOOLS, {})),
            "enforced": frozenset(random.choice((TOOLS, ()))),
            "thinking_until": random.choice((None, None, None, family.thinking[0][1])),
            "continued": random.random() < 0.1,
        }
        whole = parse(family, [output], **options)
        assert parse(family, cut(output, random), **options) == whole, output
        assert all(call["name"] in options["tools"] and isinstance(call["arguments"], dict) for call in whole["calls"])


def test_prose_is_kept_exactly(family):
    random = Random(family.name)
    for _ in range(100):
        prose = "".join(random.choices(AWKWARD, k=random.randrange(12)))
        for tools in (TOOLS, {}):
            assert parse(family, cut(prose, random), tools)["text"] == prose


def test_nothing_is_a_call_without_tools(family):
    output = write_calls(family, [("f", {"text": "Oslo"})])
    found = parse(family, [output], {})
    assert found["calls"] == found["unfinished"] == []
    assert found["text"] == output or (any(family.answer) and "Oslo" in found["text"])


def test_a_call_to_another_tool_is_no_call_and_leaks_no_markup(family):
    output = write_calls(family, [("other", {"text": "Oslo"})])
    may_be_prose = family.leads[0][0] == family.bare
    assert parse(family, [output]) == {"text": output * may_be_prose, "reasoning": "", "calls": [], "unfinished": []}


def test_a_call_cut_anywhere_leaks_nothing(family):
    lead = next(lead for lead in family.leads if lead[0] != family.bare)
    written = write_calls(family, [("f", {"text": "Oslo", "note": "x"})])
    output = lead.replace("№", "0") + written[len(family.leads[0]) :]
    arguments = '{"text": "Oslo", "note": "x"}'
    for length in range(len(lead), len(output) - len(family.close + family.end)):
        found = parse(family, [output[:length]])
        assert found["text"] == "", output[:length]
        if "Oslo" not in output[:length]:
            assert all(arguments.startswith(sent) for _, sent in found["unfinished"])


def test_a_cut_in_the_markup_after_a_call_leaks_nothing(family):
    # Where a brace alone opens a call, the start of a second may be prose.
    for count in (1,) if family.bare == "{" else (1, 2):
        output = write_calls(family, [("f", {"text": "Oslo"})] * count)
        for length in range(output.index("Oslo"), len(output)):
            assert parse(family, [output[:length]])["text"] == "", output[:length]


@pytest.mark.parametrize("opened_by_prompt", [False, True])
def test_reasoning_is_never_text_wherever_the_limit_falls(family, opened_by_prompt):
    (opening, close), reasoning = family.thinking[0], "If a < b,\n\nthen no."
    for length in range(len(reasoning) + 1):
        output = opening * (not opened_by_prompt) + reasoning[:length]
        found = parse(family, list(output), thinking_until=close if opened_by_prompt else None)
        assert (found["text"], found["reasoning"]) == ("", reasoning[:length])


@pytest.mark.parametrize("key", ["text", "note", "undeclared"])
def test_a_string_flows_while_it_is_written(family, key):
    start = write_calls(family, [("f", {key: "Once upon a time"})]).partition(" a time")[0]
    parser = OutputParser(family, TOOLS)
    sent = "".join(item.text for character in start for item in parser.feed(character) if isinstance(item, Arguments))
    assert sent == f'{{"{key}": "Once upon'


def test_an_enforced_list_flows_while_it_is_written(family):
    start = write_calls(family, [("f", {"list": ["Once upon a time"]})]).partition(" a time")[0]
    parsed = OutputParser(family, TOOLS, enforced=frozenset(TOOLS)).feed(start)
    assert parsed[-1].text == '{"list": ["Once upon'


@pytest.mark.parametrize(("depth", "whole"), [(90, True), (5000, False)])
def test_nesting_has_a_limit(family, depth, whole):
    nested = "[" * depth + "]" * depth
    output = write_calls(family, [("f", {"list": [777]})]).replace("[777]", nested)
    found = parse(family, [output], enforced=frozenset(TOOLS))
    assert found["calls"] == ([{"name": "f", "arguments": {"list": json.loads(nested)}}] if whole else [])
    assert len(found["unfinished"]) == (not whole)


def test_work_grows_linearly(family, monkeypatch):
    copied, take = [], Cursor.take
    monkeypatch.setattr(Cursor, "take", lambda self, count: copied.append(len(self.text)) or take(self, count))

    def work(size):
        copied.clear()
        parse(family, [write_calls(family, [("f", {"text": '\\"<' * size, "list": ["a"] * size})])])
        parse(family, [(family.opens[0] + '{"a": [') * (size // 10) + "]}" * size])
        return sum(copied)

    assert work(4000) < 6 * work(1000)
