import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.strategies import cut_up
from tokenwire import EventTooLarge, ServerSentEvent, SSEDecoder
from tokenwire.sse import EventSplitter


def decode(pieces, **options):
    decoder, events = SSEDecoder(**options), []
    try:
        for piece in pieces:
            events += decoder.feed(piece)
    except EventTooLarge as error:
        return [*events, *error.events, "too large"]
    return events


@pytest.mark.parametrize(
    ("data", "events"),
    [
        (b"data: a\ndata:b\ndata\ndata:  c\n\n", [("a\nb\n\n c",)]),
        (b"\xef\xbb\xbfdata: a\r\n\r\n\xef\xbb\xbfdata: b\r\rdata: c\r\r", [("a",), ("c",)]),
        (b": hello\n\nevent: lost\n\ndata\n\ndata: unfinished\n", [("",)]),
        (
            b"event: e\nid: 1\nretry: 5\ndata: a\n\nid: \0\nretry: x\ndata: b\n\n",
            [("a", "e", "1", 5), ("b", "message", "1", 5)],
        ),
        ("data: a\u2028\x0b\x0c\x85b\n\n".encode() + b"data: \xff\n\n", [("a\u2028\x0b\x0c\x85b",), ("\ufffd",)]),
    ],
)
def test_the_standard(data, events):
    assert decode([data]) == decode(bytes([byte]) for byte in data) == [ServerSentEvent(*event) for event in events]


@settings(max_examples=500)
@given(
    st.data(), st.lists(st.sampled_from(["data:", "event:", " ", "\n", "\n\n", "\r", "🐢", "\ufeff", ":"]), max_size=20)
)
def test_cuts_never_matter(data, parts):
    whole = "".join(parts).encode()
    assert decode(data.draw(cut_up(whole)), max_event_bytes=16) == decode([whole], max_event_bytes=16)


@pytest.mark.parametrize("large", [b"data: " + b"x" * 200, b"data: x\n" * 100])
def test_an_event_is_capped(large):
    assert decode([b"data: a\n\n" + large], max_event_bytes=100) == [ServerSentEvent("a"), "too large"]


@given(
    st.lists(
        st.sampled_from([b"data: x", b"data", b"database", b"event: e", b": c", b"\n", b"\n\n", b"\r", b"\r\n"]),
        max_size=40,
    ).map(b"".join),
    st.integers(1, 9),
)
def test_split_events_are_the_decoders_however_the_bytes_come(body, size):
    splitter = EventSplitter()
    split = [event for start in range(0, len(body), size) for event in splitter.feed(body[start : start + size])]
    assert [SSEDecoder().feed(event) for event in split] == [[event] for event in SSEDecoder().feed(body)]
