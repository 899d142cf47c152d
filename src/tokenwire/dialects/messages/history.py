"""The system prompt and the turns of a Messages request."""

import re
from itertools import groupby

from tokenwire.core.json import Json
from tokenwire.core.request import Message, TextPart
from tokenwire.dialects.body import invalid
from tokenwire.dialects.content import Location
from tokenwire.dialects.history import MessageBuilder, last_results, question_index, read_roles, without_blanks

# Claude Code puts this first, with a value that changes on each request. No prefix cache would survive it.
_BILLING_HEADER = re.compile(r"\A\s*x-anthropic-billing-header:[^\n]*\n*", re.IGNORECASE)


def read_history(system: str | list[Json], turns: list[Json]) -> list[Message]:
    prompt = MessageBuilder("system", 0)
    prompt.add_content(system, Location("system", strict=True))
    messages = _messages(prompt)
    roles = read_roles(turns)
    question, results = question_index(roles), last_results(roles)
    last_user = max((index for index, role in enumerate(roles) if role == "user"), default=0)
    shown = (
        index
        for index, role in enumerate(roles)
        if not (role == "system" and turns[index].get("clear_at") == "next_user_message" and index < last_user)
    )
    # Neighbouring turns of one role are a single turn in this API. Tool results that come as turns stay apart.
    for (role, _), run in groupby(shown, lambda index: (roles[index], roles[index] == "tool" and index)):
        indexes = list(run)
        builder = MessageBuilder(role, indexes[0])
        for index in indexes:
            builder.add(turns[index], Location(f"messages[{index}]", index == question, index in results))
        messages += _messages(builder)
    while messages and messages[-1].role == "assistant" and not (messages[-1].parts or messages[-1].tool_calls):
        messages.pop()  # An empty prefill.
    if not messages:
        raise invalid("messages", "they hold no content")
    return messages


def _messages(builder: MessageBuilder) -> list[Message]:
    if builder.role == "system":
        builder.parts = [
            TextPart(_BILLING_HEADER.sub("", part.text), part.extra) if isinstance(part, TextPart) else part
            for part in builder.parts
        ]
    builder.parts = without_blanks(builder.parts)
    # An answer is cut into blocks at any point, such as around a citation, so nothing goes between them.
    messages = builder.build("" if builder.role == "assistant" else "\n\n", "")
    return [message for message in messages if message.role != "system" or message.parts]
