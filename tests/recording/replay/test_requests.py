"""Which requests are the same, and how a difference is shown."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwire.recording.replay.requests import differences, digest, parse, route_name

LEAVES = (
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from([0.5, 1.0]) | st.text("aé\ud83d\x1b", max_size=2)
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab.", max_size=2), inner, max_size=3)
)


def parsed(value, **options):
    return parse(json.dumps(value, **options).encode(), "")


def shown(given, recorded):
    return [str(each) for each in differences(parsed(given), parsed(recorded))]


@given(VALUES, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_key_order_spacing_and_encoding_make_no_other_request(value, encoding):
    other = json.dumps(value, sort_keys=True, indent=3, ensure_ascii=False).encode(encoding, "surrogatepass")
    assert digest(parse(other, "beta=true")) == digest(parsed(value))


@given(VALUES, VALUES)
def test_requests_differ_somewhere_exactly_when_their_digests_do(one, other):
    lines = shown(one, other)
    assert bool(lines) == (digest(parsed(one)) != digest(parsed(other)))
    assert all(line.isprintable() for line in lines)


@given(st.binary(max_size=20), st.text(max_size=20))
def test_any_body_can_be_told_from_a_request(body, query):
    request, other = parse(body, query), parsed({"model": "longer than any of these bodies"})
    assert digest(request) != digest(other)
    assert str(next(differences(request, other))).isprintable()


def test_a_number_is_its_value_and_no_boolean():
    assert shown({"temperature": 1.0}, {"temperature": 1}) == []
    assert shown({"stream": 1, "seed": 2**64}, {"stream": True, "seed": 2**64 + 1}) == [
        "stream is 1, and was true",
        "seed is 18446744073709551616, and was 18446744073709551617",
    ]


def test_a_long_text_is_shown_where_it_parts():
    (line,) = shown({"system": "a" * 5000 + " at 10:31. " + "b" * 5000}, {"system": "a" * 5000 + " at 09:15. "})
    assert line == f'system is "...{"a" * 16} at 10:31. {"b" * 33}...", and was "...{"a" * 16} at 09:15. "'


def test_an_inserted_message_is_one_difference():
    talk = [{"role": "user", "content": str(turn)} for turn in range(9)]
    assert shown({"messages": [{"role": "system"}, *talk]}, {"messages": talk}) == [
        'messages[0] is {"role": "system"}, and was absent'
    ]
    assert shown({"a b": talk[:8]}, {"a b": talk}) == ['["a b"][8] is absent, and was {"role": "user", "content": "8"}']


def test_a_form_is_the_same_under_another_boundary():
    def form(boundary, content):
        return parse(b"--%b\r\n\r\n%b\r\n--%b--\r\n" % (boundary, content, boundary), "")

    assert form(b"one", b"sound") == form(b"other", b"sound") != form(b"one", b"noise")


def test_without_a_body_the_query_counts_but_not_its_keys():
    assert parse(b"", "limit=2&order=asc&key=secret") == parse(b"", "order=asc&limit=2") != parse(b"", "limit=3")


@pytest.mark.parametrize(
    ("text", "recorded", "same"),
    [
        ("key sk-other, twice: sk-other.", "key ********, twice: ********.", True),
        ("sk-a-much-longer-one", "********", True),
        ("lock sk-other", "key ********", False),
        ("aba", "ab****ba", False),
        ("a bold b", "a ** b", False),
    ],
)
def test_asterisks_stand_for_any_secret(text, recorded, same):
    (difference,) = differences(text, recorded)
    assert difference.is_redaction == same


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/v1/messages", "/messages", "/v1/messages/"])
def test_a_route_is_found_under_any_usual_base_url(path):
    assert route_name("POST", path) == "POST /v1/messages"
