import json
from pathlib import Path

import pytest

from tests.clients import silent
from tests.support.process import STARTER

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.parametrize("framework", ["langchain", "pydantic_ai", "openai_agents"])
def test_a_streamed_tool_loop_calls_once_and_answers_from_the_result(python_bin, isolated, target, framework):
    command = python_bin / "python", PROGRAMS / f"loop_{framework}.py", STARTER
    seen = json.loads(isolated(*command, OPENAI_BASE_URL=target.url, OPENAI_API_KEY="dummy"))

    assert seen["cities"] == ["Paris"]
    assert "23" in seen["answer"]
    assert len(seen["deltas"]) > 1
    assert "".join(seen["deltas"]) == seen["answer"]
    (first_id, first_input, first_output), (second_id, second_input, second_output) = seen["turns"]
    assert first_id != second_id
    assert 0 < first_input < second_input
    assert min(first_output, second_output) > 0


@pytest.mark.parametrize("framework", ["pydantic_ai", "openai_agents"])
def test_a_silent_response(python_bin, isolated, pinging, framework):
    command = python_bin / "python", PROGRAMS / f"loop_{framework}.py", STARTER
    seen = json.loads(isolated(*command, OPENAI_BASE_URL=pinging.url, OPENAI_API_KEY="dummy"))

    assert (seen["cities"], "".join(seen["deltas"]), seen["answer"]) == (["Paris"], silent.TEXT, silent.TEXT)
