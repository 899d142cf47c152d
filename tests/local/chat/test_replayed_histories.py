"""Whatever a client replays, every real template renders it with its text."""

from random import Random

import pytest

from tests.dialects.histories import CHAT, MESSAGES, RESPONSES, conversation, in_order, replayed
from tests.local.chat.real_templates import ASK, FAMILY, TOOLS, calling, prompt, renderer, result, said


def unread(template, route):
    """The histories that lose a word, or move one."""

    def rendered(history):
        return renderer(template).render(conversation(route, history))[0]

    return [name for name, (history, words) in replayed(route).items() if not in_order(words, rendered(history))]


@pytest.mark.parametrize("template", FAMILY)
def test_every_template(template):
    assert unread(template, CHAT) == []


@pytest.mark.parametrize("route", [RESPONSES, MESSAGES])
@pytest.mark.parametrize("template", ["google-gemma-2-2b-it", "mistralai-Mistral-Nemo-Instruct-2407", "Qwen3.5-4B"])
def test_the_other_apis_on_strict_templates(template, route):
    assert unread(template, route) == []


@pytest.mark.parametrize("template", FAMILY)
def test_no_order_of_messages_is_refused(template):
    messages = [message for history, _ in replayed(CHAT).values() for message in history[1:-1]]
    random = Random(template)
    for _ in range(20):
        history = random.choices(messages, k=random.randint(1, 5))
        # An open question is read strictly, so the history ends in a sound one or in an answer.
        history += random.choice([[ASK], [ASK, said("system", "Go")], [calling("a"), result("a", "ok")]])
        assert prompt(template, history, tools=random.choice([TOOLS, None])), history
