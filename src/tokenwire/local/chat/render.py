"""A conversation as the text of a prompt, and what the model may write after it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tokenwire.core.errors import ApiError
from tokenwire.core.request import Conversation
from tokenwire.local.chat.asides import put_back, set_aside
from tokenwire.local.chat.definitions import whole_definition
from tokenwire.local.chat.habits import Habits, as_blocks
from tokenwire.local.chat.history import History, alternating, escaped
from tokenwire.local.chat.template import ChatTemplate, TemplateRefusal
from tokenwire.local.formats.families import Family
from tokenwire.local.formats.parser import open_thinking
from tokenwire.local.formats.turn import Turn, plan_turn

# Marks where a continued message ends. A lone surrogate, so no request can hold it.
_CUT_HERE = "\udffe"
_RESERVED = {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token", "raise_exception", "strftime_now"}
_SWITCHES = ("enable_thinking", "thinking")
_EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}
_KIMI_EFFORTS = {"none": "low", "minimal": "low", "medium": "high", "xhigh": "max"}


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
        begun = messages[-1]["content"] if continued else ""
        if continued:
            messages[-1]["content"] += _CUT_HERE
        variables = self._variables(conversation) | {"add_generation_prompt": not continued}
        if history.tools:
            variables["tools"] = [whole_definition(tool, self._template) for tool in history.tools]
        text = self._render(messages, variables)
        if continued:
            text, cut, _ = text.partition(_CUT_HERE)
            if not cut:
                raise ApiError("The model's chat template drops the message to continue.", param="messages")
            thinking_until = self._unfinished_thinking(begun)
        elif (thinking_until := open_thinking(self.family, text)) and variables.get("enable_thinking") is False:
            # The template has no switch, and opens the thinking whatever was asked.
            text, thinking_until = text + thinking_until, None
        # A prompt that has closed the thinking, as with thinking switched off, leaves none to come.
        ends = (*(close for _, close in self.family.thinking), self.family.answer[0])
        closed = text.rstrip().endswith(tuple(filter(None, ends)))
        turn = plan_turn(
            conversation,
            self.family,
            thinking_until=thinking_until,
            may_think=self._thinks and not closed,
            continued=continued and not thinking_until,
        )
        return text, turn

    def _unfinished_thinking(self, begun: str) -> str | None:
        pairs = self.family.thinking
        return next((end for start, end in pairs if begun.lstrip().startswith(start) and end not in begun), None)

    def _render(self, messages: list[dict[str, Any]], variables: dict[str, Any]) -> str:
        try:
            return self._fill(messages, variables)
        except TemplateRefusal as refusal:
            with suppress(TemplateRefusal):
                return self._fill(alternating(messages), variables)
            message = f"The model's chat template rejects these messages: {refusal}"
            raise ApiError(message, param="messages", code="invalid_value") from None

    def _fill(self, messages: list[dict[str, Any]], variables: dict[str, Any]) -> str:
        messages, asides = (messages, {}) if self.habits.text_before_calls else set_aside(messages, self.family)
        text = self._template.render([turn | {"content": self._content(turn)} for turn in messages], **variables)
        return put_back(text, asides, self.family) if asides else text

    def _content(self, turn: dict[str, Any]) -> Any:
        if self.habits.reasoning_blocks and turn.get("reasoning"):
            return as_blocks(turn["reasoning"], turn["content"])
        return None if self.habits.null_content and "tool_calls" in turn and not turn["content"] else turn["content"]

    def _variables(self, conversation: Conversation) -> dict[str, Any]:
        variables: dict[str, Any] = {}
        if effort := conversation.reasoning_effort:
            variables = dict.fromkeys(_SWITCHES, effort != "none")
            variables["reasoning_effort"] = self._level(effort)
            variables["thinking_effort"] = _KIMI_EFFORTS.get(effort, effort)
        for switch in _SWITCHES:
            if isinstance(wanted := conversation.template_variables.get(switch), bool):
                variables |= dict.fromkeys(_SWITCHES, wanted)
        if reserved := sorted(_RESERVED & conversation.template_variables.keys()):
            raise ApiError(f"'chat_template_kwargs' cannot set {reserved[0]!r}.", param="chat_template_kwargs")
        return variables | dict(escaped(conversation.template_variables, self._escape))

    def _level(self, effort: str) -> str:
        """The nearest effort that the template knows. Most take low, medium and high without naming them."""
        source = self._template.source
        names = ("none", "no_think") if effort == "none" else (effort,)
        level = next((name for name in names if f"'{name}'" in source or f'"{name}"' in source), None)
        level = level or _EFFORTS.get(effort, effort)
        question = [{"role": "user", "content": "?"}]
        return "high" if level == "medium" and not self._template.attempt(question, reasoning_effort=level) else level


def _continues(conversation: Conversation) -> bool:
    last = conversation.messages[-1]
    possible = (
        last.role == "assistant" and bool(last.content) and not last.tool_calls and not conversation.answer_format
    )
    if conversation.continue_last and not possible:
        message = "Only a last assistant message with text and no calls can be continued, and not under a schema."
        raise ApiError(message, param="continue_final_message", code="invalid_value")
    return possible and conversation.continue_last is not False
