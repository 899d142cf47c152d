import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from tests.support.strategies import json_values
from tokenwire.core.errors import ApiError
from tokenwire.dialects import completions
from tokenwire.dialects.base import Options
from tokenwire.dialects.chat import parse as chat
from tokenwire.server.http.body import make_strict


@pytest.mark.parametrize("dialect", [chat, completions])
@settings(max_examples=500)
@given(data=st.data())
def test_any_value_in_any_field_is_read_or_refused_by_name(dialect, data):
    field = data.draw(st.sampled_from(dialect._Body.__struct_fields__))
    body = {
        "model": "m",
        "messages": [{"role": "user", "content": "hi"}],
        "prompt": "hi",
        field: data.draw(json_values),
    }
    try:
        make_strict(body)
        call = dialect.parse(body, Options())
    except ApiError as error:
        assert error.status == 400
        assert error.param.startswith(field)
    else:
        assert msgpack.encode(call.request.sampling)
