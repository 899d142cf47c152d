"""The sifter, which is not told the family, on the recorded outputs of `canitoolcall` and on every row's own calls."""

import json
from random import Random
from unittest import mock

import pytest

from tests.markup.reading import canonical, cut, fixtures, parser_for, read
from tests.markup.test_parser_properties import TOOLS, random_calls, thought
from tokenwire.core.request import Tool
from tokenwire.markup.cursor import Cursor
from tokenwire.markup.families import FAMILIES
from tokenwire.markup.sifter import Sifter
from tokenwire.markup.writing import write_calls


def sift(tools, pieces):
    sifter = Sifter(tools)
    for piece in pieces:
        sifter.feed(piece, None)
    sifter.end(cut_short=False)
    sifted = sifter.take()
    made = [{"name": name, "arguments": json.loads(text)} for found in sifted.found for name, text in found.calls]
    return "".join(sifted.text), "".join(sifted.reasoning), made


def test_it_takes_nearly_every_recorded_call_and_invents_none():
    right = total = 0
    for fixture, about in fixtures():
        functions = [tool["function"] for tool in fixture["tools"]]
        tools = {each["name"]: Tool(each["name"], parameters=each.get("parameters") or {}) for each in functions}
        output = fixture["raw_output"]
        whole = sift(tools, [output])
        assert sift(tools, cut(output, Random(fixture["id"]))) == whole, fixture["id"]
        known = read(parser_for(fixture, about), [output])["calls"]
        assert all(call in known for call in whole[2]), fixture["id"]
        total += bool(known)
        right += bool(known) and canonical(whole[2]) == canonical(known)
    assert right >= 0.95 * total > 300


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_every_family_is_recognised_and_can_be_quoted(family):
    random = Random(family.name)
    for _ in range(8):
        made = random_calls(family, random)
        written = write_calls(family, made)
        text, reasoning, found = sift(TOOLS, cut(thought(family, "Hm.") + written, random))
        assert (text, reasoning) == ("", "Hm."), written
        assert canonical(found) == canonical([{"name": name, "arguments": given} for name, given in made])
    written = write_calls(family, [("f", {"n": 1}), ("f2", {"text": "a"})][: 2 if family.again else 1])
    for prose in (f"```\n{written}\n```", f"It writes {written} for that.", f"It writes `{written}`", written[:-30]):
        if len(written) > 60 or prose != written[:-30]:
            text, _, found = sift(TOOLS, cut(prose, random))
            assert (text, found) == (prose, []) or (prose == written[:-30] and len(found) == 1)
    assert sift({"g": Tool("g")}, [written]) == (written, "", [])


@pytest.mark.parametrize("line", ["<tool_call>\n", "<function=f>\n<parameter=a>\n", '<tool_call>{"x":[\\"\n', "[<]"])
@pytest.mark.parametrize("start", ["", "<think>"])
def test_work_grows_with_the_text(start, line):
    def characters_read(count):
        lengths, take = [], Cursor.take

        def counted(cursor, wanted):
            lengths.append(len(taken := take(cursor, wanted)) + 1)
            return taken

        with mock.patch.object(Cursor, "take", counted):
            said = sift({"f": Tool("f")}, [start, *[line] * count])
        assert (said[0] or said[1]).strip() == (line * count).strip()
        return sum(lengths)

    assert characters_read(300) < 4 * characters_read(100)
