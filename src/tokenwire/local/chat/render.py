"""A conversation as the text of a prompt, and what the model may write after it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tokenwire.core.errors import ApiError
from tokenwire.core.request import Conversation
from tokenwire.local.chat.habits import Habits
from tokenwire.local.chat.history import History, escaped, merge_neighbours, one_call_per_turn
from tokenwire.local.chat.template import ChatTemplate, TemplateRefusal
from tokenwire.local.formats.families import Family
from tokenwire.local.formats.parser import open_thinking
from tokenwire.local.formats.turn import Turn, plan_turn

# Marks where a continued message ends. A lone surrogate, so no request can hold it.
_CUT_HERE = "\udffe"
_RESERVED = {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token", "raise_exception", "strftime_now"}
_EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}


class ChatRenderer:
    def __init__(self, template: ChatTemplate, family: Family, escape: Callable[[str], str]) -> None:
        self.habits = Habits.of(template)
        self.family = family
        self._template = template
        self._escape = escape
        self._thinks = any(close in template.source for _, close in family.thinking) or any(family.answer)

    def render(self, conversation: Conversation) -> tuple[str, Turn]:
        history = History(conversation, self.family, self.habits, self._escape)
        messages, continued = history.messages(), _continues(conversation)
        if continued:
            messages[-1]["content"] += _CUT_HERE
        variables = self._variables(conversation) | {"add_generation_prompt": not continued}
        if history.tools:
            variables["tools"] = history.tools
        if self.family.again is None:
            messages = one_call_per_turn(messages)
        text = self._render(messages, variables)
        if continued:
            text, cut, _ = text.partition(_CUT_HERE)
            if not cut:
                raise ApiError("The model's chat template drops the message to continue.", param="messages")
        # A prompt that has closed the thinking, as with thinking switched off, leaves none to come.
        closed = any(text.rstrip().endswith(close) for _, close in self.family.thinking)
        thinking_until = open_thinking(self.family, text)
        turn = plan_turn(
            conversation,
            self.family,
            thinking_until=thinking_until,
            may_think=self._thinks and not closed,
            continued=continued and not thinking_until,
        )
        return text, turn

    def _render(self, messages: list[dict[str, Any]], variables: dict[str, Any]) -> str:
        try:
            return self._template.render(messages, **variables)
        except TemplateRefusal as refusal:
            with suppress(TemplateRefusal):
                return self._template.render(merge_neighbours(messages), **variables)
            message = f"The model's chat template rejects these messages: {refusal}"
            raise ApiError(message, param="messages", code="invalid_value") from None

    def _variables(self, conversation: Conversation) -> dict[str, Any]:
        variables: dict[str, Any] = {}
        if effort := conversation.reasoning_effort:
            variables = dict.fromkeys(("enable_thinking", "thinking"), effort != "none")
            known = f"'{effort}'" in self._template.source or f'"{effort}"' in self._template.source
            variables["reasoning_effort"] = effort if known else _EFFORTS.get(effort, effort)
        if reserved := sorted(_RESERVED & conversation.template_variables.keys()):
            raise ApiError(f"'chat_template_kwargs' cannot set {reserved[0]!r}.", param="chat_template_kwargs")
        return variables | dict(escaped(conversation.template_variables, self._escape))


def _continues(conversation: Conversation) -> bool:
    last = conversation.messages[-1]
    possible = (
        last.role == "assistant" and bool(last.content) and not last.tool_calls and not conversation.answer_format
    )
    if conversation.continue_last and not possible:
        message = "Only a last assistant message with text and no calls can be continued, and not under a schema."
        raise ApiError(message, param="continue_final_message", code="invalid_value")
    return possible and conversation.continue_last is not False
