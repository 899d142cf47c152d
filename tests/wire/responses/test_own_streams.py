"""The reader judges our own encoder, with which it shares no code."""

import pytest

from tests.dialects.responses.scripted import answer, part
from tests.dialects.responses.test_pings import ASK, SCRIPT
from tests.wire.responses.streams import findings, outcome, parsed, repaired
from tokenwire.core import events
from tokenwire.core.errors import ApiError
from tokenwire.dialects.base import Options
from tokenwire.dialects.responses.parse import parse

CUT_CALL = part("tool_call", '{"city":', name="get_weather")
SCRIPTS = {
    "everything": SCRIPT,
    "nothing": answer(),
    "refusal": answer(part("refusal", "No", ".")),
    "cut text": answer(part("text", "On", "ce"), finish="length"),
    "cut call": answer(CUT_CALL, finish="length"),
    "failure": [events.Started(1), *CUT_CALL[:-1], events.Failed(ApiError("Gone.", status=500))],
}


@pytest.mark.parametrize("pings", [0, 8])
@pytest.mark.parametrize("reasoning", [None, {"summary": "auto"}])
@pytest.mark.parametrize("name", SCRIPTS)
def test_our_streams_pass_byte_for_byte(name, reasoning, pings):
    encoder, data = parse(ASK | {"reasoning": reasoning}, Options()).encoder("m"), b""
    for event in SCRIPTS[name]:
        data += b"".join(encoder.ping() for _ in range(pings)) + encoder.stream([event])
    assert (repaired(data), list(findings(data))) == (data, ["stream-failed"] * (name == "failure"))
    assert outcome([data])[0] == parsed(data)[-1]["response"] or name == "failure"
