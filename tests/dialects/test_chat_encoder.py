import pytest

from tokenwire.core import events
from tokenwire.core.answer import Answer
from tokenwire.dialects.base import Options
from tokenwire.dialects.chat.parse import parse

FUNCTION = {"name": "f"}


@pytest.mark.parametrize(
    ("fields", "finish", "key"),
    [
        ({"tools": [{"type": "function", "function": FUNCTION}]}, "tool_calls", "tool_calls"),
        ({"functions": [FUNCTION]}, "function_call", "function_call"),
        ({"functions": [FUNCTION], "function_call": FUNCTION}, "stop", "function_call"),
    ],
)
def test_a_call_finishes_in_the_form_that_it_was_asked_in(fields, finish, key):
    answer = Answer()
    call = events.PartStarted(0, "tool_call", "call_1", "f"), events.PartDelta(0, "{}"), events.PartEnded(0)
    for event in (events.Started(1), *call, events.ChoiceFinished(0, "tool_calls"), events.Usage(1, 1)):
        answer.add(event)
    asked = parse({"model": "m", "messages": [{"role": "user", "content": "?"}], **fields}, Options())
    (choice,) = asked.encoder("m").whole(answer)["choices"]
    assert choice["finish_reason"] == finish
    assert choice["message"].keys() & {"tool_calls", "function_call"} == {key}
