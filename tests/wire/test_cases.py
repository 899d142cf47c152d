import asyncio

import pytest

import tokenwire
from tests.support import cases
from tests.support.shared import validate
from tests.wire.streams import assert_exact, assert_failed, fired, outcome, repaired, through_the_sdk

ASKED = {"messages": [], "stream_options": {"include_usage": True}}


@pytest.mark.parametrize("request_", [None, ASKED], ids=["capture", "request"])
@pytest.mark.parametrize("name", cases.NAMES)
def test_case(name, request_):
    data, expected = cases.load(name)
    answer, error = outcome([data], request_)
    exact = repaired(data, request_)
    assert repaired(exact, request_) == exact
    assert outcome([exact], request_) == (answer, error)
    assert outcome([bytes([byte]) for byte in data], request_) == (answer, error)
    if expected.get("error"):
        assert error and answer["choices"][0]["finish_reason"] is None
        assert answer["choices"][0]["message"]["content"] == expected["partial_content"]
        assert_failed(exact)
    else:
        cases.assert_right(answer, expected)
        validate(answer, "CreateChatCompletionResponse")
        by_sdk = through_the_sdk(assert_exact(exact))
        by_sdk["choices"][0]["message"]["content"] = by_sdk["choices"][0]["message"]["content"] or None
        cases.assert_right(by_sdk, expected)
        assert fired(exact, request_) <= {"usage-missing"}


@pytest.mark.parametrize("name", cases.NAMES)
def test_every_faulty_case_has_a_finding(name):
    # Reasoning keeps the name that it came with, so that case has no fault.
    assert bool(fired(cases.load(name)[0])) == (name != "reasoning-field-name")


def test_the_async_functions_agree():
    data = cases.load("tool-name-split")[0]

    async def pieces():
        for start in range(0, len(data), 7):
            yield data[start : start + 7]

    async def read():
        exact = b"".join([piece async for piece in tokenwire.arepair(pieces())])
        return await tokenwire.aaccumulate(pieces()), exact, await tokenwire.acheck(pieces())

    assert asyncio.run(read()) == (tokenwire.accumulate([data]), repaired(data), tokenwire.check([data]))
