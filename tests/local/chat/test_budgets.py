"""The work that a conversation can ask of a template is bounded, and ends when its caller leaves."""

import asyncio
import threading

import pytest

from tests.local.chat.real_templates import ASK, call, prompt, said
from tokenwire.core.errors import ContextOverflow
from tokenwire.core.offload import in_thread
from tokenwire.local.chat import history, template
from tokenwire.local.chat.render import MAX_MESSAGES

QWEN = "Qwen-Qwen2.5-7B-Instruct"
# It writes nothing, and would take hours.
CUBIC = template.ChatTemplate(
    "{% for a in messages %}{% for b in messages %}{% for c in messages %}"
    "{% if c.role == 'tool' %}x{% endif %}"
    "{% endfor %}{% endfor %}{% endfor %}",
    bos_token="",
    eos_token="",
)


def test_too_many_messages_are_an_overflow():
    with pytest.raises(ContextOverflow, match=f"takes {MAX_MESSAGES}"):
        prompt(QWEN, [ASK] * (MAX_MESSAGES + 1))


def test_a_slow_template_runs_out_of_time(monkeypatch):
    monkeypatch.setattr(template, "MAX_RENDER_SECONDS", 0.05)
    with pytest.raises(ContextOverflow, match="chat template needs over"):
        CUBIC.render([ASK] * 2000)


def test_a_render_stops_when_its_caller_leaves():
    began, stopped = threading.Event(), threading.Event()

    def render():
        began.set()
        try:
            CUBIC.render([ASK] * 2000)
        except asyncio.CancelledError:
            stopped.set()

    async def leave():
        task = asyncio.create_task(in_thread(render, 0))
        await asyncio.to_thread(began.wait)
        await asyncio.sleep(0.1)
        task.cancel()

    asyncio.run(leave())
    assert stopped.wait(60)


def test_arguments_past_the_budget_stay_text(monkeypatch):
    monkeypatch.setattr(history, "_MOST_ARGUMENT_VALUES", 5)
    calls = [call("a", '{"a": [1, 2, 3]}'), call("b", '{"b": [1, 2, 3]}')]
    text = prompt(QWEN, [ASK, said("assistant", None, tool_calls=calls), ASK])
    assert '{"a": [1, 2, 3]}' in text
    assert '{"arguments": "{\\"b\\": [1, 2, 3]}"}' in text
