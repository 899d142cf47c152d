import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwire.dialects.responses.custom import InputReader


def read(pieces):
    reader = InputReader()
    return "".join(map(reader.feed, pieces)), reader.rest()


@given(st.text(), st.booleans(), st.sampled_from([None, 2]), st.integers(1, 9))
def test_any_text_streams_out_however_it_is_escaped_and_cut(text, ascii_only, indent, size):
    arguments = json.dumps({"input": text}, ensure_ascii=ascii_only, indent=indent)
    assert read(arguments[start : start + size] for start in range(0, len(arguments), size)) == (text, "")


@given(st.lists(st.sampled_from(['{"input":"', "\\", "u", "d83d", "de00", '"', "}", "n", "é", " " * 130])))
def test_broken_arguments_give_valid_text_that_does_not_depend_on_the_cuts(pieces):
    arguments = "".join(pieces)
    assert "".join(read(arguments)).encode() == "".join(read([arguments])).encode()


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ('{"patch": "a"}', "a"),
        ('{"why": "b", "input": "a"}', "a"),
        ('{"input": "a", "why": "b"}', "a"),
        ('"a"', "a"),
        ("*** Begin Patch", "*** Begin Patch"),
        ('{"input": "\\d+\\user"}', "\\d+\\user"),
        ('{"input": "\\ud83d"}', "\ufffd"),
        ('{"input": 3}', '{"input": 3}'),
    ],
)
def test_input_written_another_way_is_not_lost(arguments, text):
    assert "".join(read(arguments)) == text
