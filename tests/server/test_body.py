"""The one parse of a request's body."""

import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwire.core.budget import MemoryBudget, Reservation
from tokenwire.core.errors import ApiError
from tokenwire.core.json import MAX_NESTING
from tokenwire.server.http.body import Body, make_strict, read_object

texts = st.text(st.sampled_from('a"\\é\ud83d'), max_size=5)
values = st.recursive(st.integers() | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner))


def strict(data):
    make_strict(fields := read_object(data, lambda _: None))
    return fields


@given(st.dictionaries(texts, values), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_only_half_characters_change(fields, encoding):
    text = json.dumps(fields, ensure_ascii=False)
    assert strict(json.dumps(fields).encode(encoding)) == json.loads(text.replace("\ud83d", "\ufffd"))


@given(st.binary(max_size=30) | st.text('{}[]":,1eN-a\\', max_size=30).map(str.encode))
def test_any_bytes_are_an_object_or_a_clear_error(data):
    with suppress(ApiError):
        assert isinstance(strict(data), dict)


@pytest.mark.parametrize("value", ["NaN", "-Infinity", "1e999", "[" * MAX_NESTING + "]" * MAX_NESTING])
def test_what_a_relay_tolerates_is_refused_where_it_is_read(value):
    data = b'{"a": %b}' % value.encode()
    assert "a" in read_object(data, lambda _: None)
    with pytest.raises(ApiError, match=r"finite|nested"):
        strict(data)


@pytest.mark.parametrize(("texts", "times"), [(["x" * 2**20, "🙂"], 3), (["x" * 2**20 + "🙂"], 9)])
def test_an_emoji_reserves_memory_only_for_the_string_that_holds_it(texts, times):
    data = json.dumps({"input": texts}, ensure_ascii=False).encode()
    body = Body(data, "application/json", Reservation(MemoryBudget()))
    body.memory.grow(len(data))
    asyncio.run(body.parse())
    asyncio.run(body.strict_fields())
    assert round(body.memory.size / len(data)) == times
