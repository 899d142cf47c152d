"""Captures as editors and shells save them."""

import asyncio
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenwire
from tests.support import cases
from tests.support.strategies import cut_up
from tests.wire.streams import DONE, ROLE, assert_failed, chunk, outcome, stream, text

OPEN, STOP = chunk(ROLE), chunk(finish="stop")


def spelt_out(*texts):
    return stream(OPEN, *(json.dumps(text(each), ensure_ascii=False) for each in texts), STOP, DONE).decode()


def results(data):
    return outcome(data), b"".join(tokenwire.repair(data)), tokenwire.check(data)


def crlf(capture):
    return capture.replace("\n", "\r\n")


class Trickle(io.RawIOBase):
    """A pipe that has these pieces ready, one at a time."""

    def __init__(self, pieces):
        self.pieces = filter(None, pieces)

    def readable(self):
        return True

    def readinto(self, buffer):
        piece = next(self.pieces, b"")
        buffer[: len(piece)] = piece
        return len(piece)


SAVES = {
    "bom": lambda capture: capture.encode("utf-8-sig"),
    "crlf": lambda capture: crlf(capture).encode(),
    "powershell": lambda capture: crlf("\ufeff" + capture).encode("utf-16-le"),
    "big-endian": lambda capture: crlf("\ufeff" + capture).encode("utf-16-be"),
    "no-final-newline": lambda capture: capture.rstrip("\n").encode(),
    "more-final-newlines": lambda capture: (capture + "\n\n").encode(),
    "trailing-spaces": lambda capture: capture.replace("\n", " \t\n").encode(),
}
CAPTURES = {name: cases.load(name)[0].decode().replace("\r", "") for name in cases.NAMES} | {
    "scripts": spelt_out("Zoë’s ", "語", "🐢\u2028", "ਊ"),
    "headers": "HTTP/1.1 200 OK\ncontent-type: text/event-stream\n\n" + spelt_out("Hi"),
}


@pytest.mark.parametrize("save", SAVES)
def test_a_saved_capture_gives_the_clean_one_s_results(save):
    for name, capture in CAPTURES.items():
        assert results(SAVES[save](capture)) == results([capture.encode()]), name


@given(st.data(), st.sampled_from(sorted(SAVES)), st.sampled_from(["scripts", "headers", "plain-json-answer"]))
def test_a_file_may_arrive_in_any_pieces(data, save, name):
    pieces = data.draw(cut_up(SAVES[save](CAPTURES[name])))
    assert outcome(io.BufferedReader(Trickle(pieces))) == outcome(pieces) == outcome([CAPTURES[name].encode()])


def test_utf_16_is_read_asynchronously_too():
    async def pieces():
        for byte in SAVES["powershell"](CAPTURES["scripts"]):
            yield bytes([byte])

    assert asyncio.run(tokenwire.aaccumulate(pieces())) == tokenwire.accumulate(CAPTURES["scripts"].encode())


def test_what_is_truly_on_the_wire_is_still_a_fault():
    def rules(data, **options):
        return [finding.rule for finding in tokenwire.check(data, **options)]

    data = SAVES["crlf"](spelt_out("Hi"))
    assert (rules(data), rules(iter([data])), rules(data, live=True)) == ([], ["sse-line-ending"], ["sse-line-ending"])
    assert "unreadable" in rules(spelt_out("Hi").encode("utf-16"), live=True)


@pytest.mark.parametrize(
    ("word", "code_page"),
    [("café", "cp1252"), ("it’s", "cp1252"), ("Grüße", "cp1252"), ("привет", "cp1251"), ("日本語", "cp932")],
)
@given(data=st.data())
def test_a_code_page_is_refused_by_name(data, word, code_page):
    saved = spelt_out("So ", word, ".").encode(code_page)
    (answer, error), exact, (finding,) = results(saved)
    assert error["message"] == finding.actual
    assert (finding.rule, finding.actual[:19], "ANSI" in finding.actual) == ("unreadable", "Line 5 is not UTF-8", True)
    assert answer["choices"][0]["message"]["content"] == "So "
    assert_failed(exact)
    assert outcome(io.BufferedReader(Trickle(data.draw(cut_up(saved))))) == (answer, error)


@given(st.data(), st.text("aé語🐢", min_size=1))
def test_characters_that_the_server_cut_are_no_code_page(data, whole):
    events = [stream(text("@")).replace(b"@", piece) for piece in data.draw(cut_up(whole.encode()))]
    saved = stream(OPEN) + b"".join(events) + stream(STOP, DONE)
    assert results(saved) == results([saved])
    assert tokenwire.accumulate(saved)["choices"][0]["message"]["content"] == whole


def test_a_file_cut_inside_a_character_is_a_cut_stream():
    saved = spelt_out("Hi", "語").encode().partition(b"\x9e")[0]
    assert outcome(saved)[1]["code"] == "stream_truncated"


def test_what_follows_the_stream_may_be_in_any_encoding():
    clean = spelt_out("Hi").encode()
    assert results(clean + "PS C:\\Users\\Zoë> ".encode("cp1252")) == results(clean)


@given(st.binary(max_size=12))
def test_any_bytes_are_an_error_event(data):
    assert_failed(b"".join(tokenwire.repair(data)))
