from hypothesis import given
from hypothesis import strategies as st

from tokenwire.core.stops import StopFilter, TextPiece
from tokenwire.local.text import Detokenizer

words = st.text("ab\n", min_size=1, max_size=4)


@given(st.lists(st.one_of(st.binary(min_size=1, max_size=3), st.sampled_from([b"\xf0\x9f", b"\xa6", b"\x80"]))))
def test_tokens_decode_as_their_joined_bytes(pieces):
    detokenizer = Detokenizer(pieces, frozenset())
    out = [piece for token in range(len(pieces)) for piece in detokenizer.add(token, None)] + detokenizer.flush()
    assert "".join(piece.text for piece in out) == b"".join(pieces).decode(errors="replace")


@given(st.lists(words, max_size=12), st.lists(words, max_size=3))
def test_a_stop_cuts_where_reading_by_characters_would(tokens, stops):
    text = expected = "".join(tokens)
    for end in range(len(text) + 1):
        if hits := [stop for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(map(len, hits))]
            break
    stop_filter, out = StopFilter(stops), []
    for token in tokens:
        if stop_filter.matched is None:
            out += [piece.text for piece in stop_filter.add(TextPiece(token))]
    out += [piece.text for piece in stop_filter.flush()]
    assert "".join(out) == expected
    assert out[:-1] == tokens[: max(0, len(out) - 1)]


def test_text_waits_only_while_it_may_be_a_stop():
    stop_filter = StopFilter(["END"])
    released = [[piece.text for piece in stop_filter.add(TextPiece(token))] for token in ["a", " E", "N", "T", "b"]]
    assert released == [["a"], [], [], [" E", "N", "T"], ["b"]]
