import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.strategies import cut_up, json_values
from tokenwire.wire.partial_json import PartialJson


def read(*pieces):
    parser = PartialJson()
    for piece in pieces:
        parser.feed(piece)
        parser.value()
    return parser


@given(st.data(), json_values, st.booleans())
def test_valid_json_reads_the_same_however_it_is_cut(data, value, escaped):
    text = (
        json.dumps({"a": value}, ensure_ascii=escaped, indent=1).replace("\ud83d", "🐢").replace("\\ud83d", "\\u00e9")
    )
    parser = read(*data.draw(cut_up(text)))
    assert (parser.complete, parser.value()) == (True, json.loads(text))
    prefix = read(text[: data.draw(st.integers(0, len(text) - 1))])
    assert not (prefix.broken or prefix.complete)


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*'{}[]",:\\1-.e0 ', "true", "nul", '"a"']), max_size=8))
def test_it_accepts_what_json_does(pieces):
    try:
        valid = json.loads("[" + "".join(pieces) + "]") is not None
    except ValueError:
        valid = False
    assert read("[", *pieces, "]").complete == valid


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("", None),
        ('{"ci', {}),
        ('{"city":', {}),
        ('{"city":"Par', {"city": "Par"}),
        ('{"a":[1,2', {"a": [1, 2]}),
        ('{"a":[1,-', {"a": [1]}),
        ('{"a":tr', {}),
        ('{"a":"x\\u00', {"a": "x"}),
        ('{"a":"x\\ud83d', {"a": "x"}),
        ('{"a":"\\ud83d\\udc22', {"a": "🐢"}),
    ],
)
def test_the_value_so_far(text, value):
    assert read(*text).value() == value
