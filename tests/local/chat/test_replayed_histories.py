"""Whatever a client replays, every real template renders it with its text."""

import pytest

from tests.dialects.histories import CHAT, MESSAGES, RESPONSES, body, in_order, replayed
from tests.local.chat.real_templates import FAMILY, renderer
from tokenwire.dialects.base import Options
from tokenwire.dialects.chat import parse as chat
from tokenwire.dialects.messages import parse as messages
from tokenwire.dialects.responses import parse as responses

DIALECTS = {CHAT: chat, RESPONSES: responses, MESSAGES: messages}


def unread(template, route):
    """The histories that lose a word, or move one."""
    return [
        name
        for name, (history, words) in replayed(route).items()
        if not in_order(
            words, renderer(template).render(DIALECTS[route].parse(body(route, history), Options()).request.input)[0]
        )
    ]


@pytest.mark.parametrize("template", FAMILY)
def test_every_template(template):
    assert unread(template, CHAT) == []


@pytest.mark.parametrize("route", [RESPONSES, MESSAGES])
@pytest.mark.parametrize("template", ["google-gemma-2-2b-it", "mistralai-Mistral-Nemo-Instruct-2407", "Qwen3.5-4B"])
def test_the_other_apis_on_strict_templates(template, route):
    assert unread(template, route) == []
