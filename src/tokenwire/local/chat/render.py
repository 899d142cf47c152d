"""A conversation as the text of a prompt, and what the model may write after it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from tokenwire.core.errors import ApiError, ContextOverflow, unsupported
from tokenwire.core.history import omitted
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import Conversation, ImagePart, MediaPart, Message
from tokenwire.local.chat.call_text import remove_call_text, restore_call_text
from tokenwire.local.chat.capabilities import TemplateCapabilities, as_blocks, as_text_part
from tokenwire.local.chat.definitions import whole_definition
from tokenwire.local.chat.history import History, alternating, escaped
from tokenwire.local.chat.images import (
    NumberedImage,
    as_parts,
    has_images,
    mark_placeholders,
    marked_text,
    split_at_images,
)
from tokenwire.local.chat.template import ChatTemplate, TemplateRefusal
from tokenwire.local.grammar.turn import Turn, plan_turn
from tokenwire.markup.family import Family
from tokenwire.markup.parser import open_thinking

MAX_MESSAGES = 50_000

# Marks where a continued message ends. A lone surrogate, so no request can hold it.
_CUT_HERE = "\udffe"
_RESERVED = {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token", "raise_exception", "strftime_now"}
_NO_PROJECTOR = " It reads text only. If it is a vision model, pull it again for its projector, or give --mmproj FILE."
_SWITCHES = ("enable_thinking", "thinking")
_EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}
_KIMI_EFFORTS = {"none": "low", "minimal": "low", "medium": "high", "xhigh": "max"}


class ChatRenderer:
    """Writes conversations as prompts, with one model's template."""

    def __init__(self, template: ChatTemplate, family: Family, escape: Callable[[str], str]) -> None:
        self.capabilities = TemplateCapabilities.of(template)
        self.family = family
        self._template = template
        self._escape = escape
        self._thinks = any(close in template.source for _, close in family.thinking) or any(family.answer)

    def render(self, conversation: Conversation) -> tuple[str, Turn]:
        """The prompt, with a mark for each numbered image, and the rules for the answer that follows it."""
        _check_length(conversation.messages)
        asked = _images_in_question(conversation)
        conversation = replace(conversation, messages=list(map(_as_text, conversation.messages)))
        if thought := self._unfinished_thought(conversation):
            return self._inside_thought(conversation, *thought)
        continued = _continues(conversation)
        variables = self._variables(conversation)
        text = self._text(conversation, variables, continued)
        _check_shown(asked, text)
        thinking_until = None if continued else open_thinking(self.family, text)
        if thinking_until and variables.get("enable_thinking") is False:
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
            continued=continued,
        )
        return text, turn

    def _unfinished_thought(self, conversation: Conversation) -> tuple[str, str, str] | None:
        """Of a last message that stops in mid-thought: the opening marker, the thinking so far, the closing marker."""
        last, pairs = conversation.messages[-1], self.family.thinking
        if last.role != "assistant" or last.tool_calls or conversation.continue_last is False:
            return None
        if last.reasoning and not last.text:
            opening, close = next((pair for pair in pairs if pair[1] in self._template.source), pairs[0])
            # Markers in the form of a tag have a line of their own, and the parser took the break for markup.
            return opening, "\n" * (not opening.endswith(("|>", "]"))) + last.reasoning, close
        begun = last.text.lstrip()
        for opening, close in pairs:
            if begun.startswith(opening) and close not in begun:
                return opening, begun.removeprefix(opening), close
        return None

    def _inside_thought(self, conversation: Conversation, opening: str, thought: str, close: str) -> tuple[str, Turn]:
        """The prompt that goes on with a thought. It starts a new turn, as templates close or drop a past one's."""
        earlier = replace(conversation, messages=conversation.messages[:-1] or [Message("user", "")])
        text = self._text(earlier, self._variables(conversation) | dict.fromkeys(_SWITCHES, True), False)
        # A template with no switch may have closed the thinking, with or without opening it.
        text = text.rstrip().removesuffix(close) if text.rstrip().endswith(close) else text
        text = text.rstrip() if text.rstrip().endswith(opening) else text + opening
        turn = plan_turn(conversation, self.family, thinking_until=close, may_think=True, continued=True)
        return text + self._escape(thought), turn

    def _text(self, conversation: Conversation, variables: dict[str, Any], continued: bool) -> str:
        history = History(conversation, self.family, self.capabilities, self._escape)
        messages = history.messages()
        if continued:
            messages[-1]["content"] += _CUT_HERE
        variables = variables | {"add_generation_prompt": not continued}
        if history.tools:
            variables["tools"] = [whole_definition(tool, self._template) for tool in history.tools]
        text, cut, _ = self._render(messages, variables).partition(_CUT_HERE)
        if continued and not cut:
            raise ApiError("The model's chat template drops the message to continue.", param="messages")
        return text

    def _render(self, messages: list[dict[str, Any]], variables: dict[str, Any]) -> str:
        try:
            return self._fill(messages, variables)
        except TemplateRefusal as refusal:
            with suppress(TemplateRefusal):
                return self._fill(alternating(messages), variables)
            message = f"The model's chat template rejects these messages: {refusal}"
            raise ApiError(message, param="messages", code="invalid_value") from None

    def _fill(self, messages: list[dict[str, Any]], variables: dict[str, Any]) -> str:
        removed: dict[str, str] = {}
        if not self.capabilities.text_before_calls:
            messages, removed = remove_call_text(messages, self.family)
        turns = [turn | {"content": self._content(turn)} for turn in messages]
        # Failing that, the marks go through the template as text.
        text = self._with_image_parts(turns, variables) or self._write(turns, variables)
        return restore_call_text(text, removed, self.family) if removed else text

    def _with_image_parts(self, turns: list[dict[str, Any]], variables: dict[str, Any]) -> str | None:
        """The prompt with images where the template puts them, if it has any and the template places them all."""
        roles, contents, parted = self.capabilities.image_roles, [], []
        for turn in turns:
            if turn["role"] in roles and isinstance(turn["content"], str) and has_images(turn["content"]):
                contents.append(turn["content"])
                turn = turn | {"content": as_parts(turn["content"])}
            parted.append(turn)
        if contents:
            with suppress(TemplateRefusal):
                return mark_placeholders(self._write(parted, variables), self.capabilities.image_placeholder, contents)
        return None

    def _write(self, turns: list[dict[str, Any]], variables: dict[str, Any]) -> str:
        if self.capabilities.typed_content:
            turns = [turn | {"content": as_text_part(turn["content"])} for turn in turns]
        return self._template.render(turns, **variables)

    def _content(self, turn: dict[str, Any]) -> Any:
        if self.capabilities.reasoning_blocks and turn.get("reasoning"):
            return as_blocks(turn["reasoning"], turn["content"])
        return (
            None if self.capabilities.null_content and "tool_calls" in turn and not turn["content"] else turn["content"]
        )

    def _variables(self, conversation: Conversation) -> dict[str, Any]:
        variables: dict[str, Any] = {}
        if effort := conversation.reasoning_effort:
            variables = dict.fromkeys(_SWITCHES, effort != "none")
            variables["reasoning_effort"] = self._level(effort)
            variables["thinking_effort"] = _KIMI_EFFORTS.get(effort, effort)
        for switch in _SWITCHES:
            if isinstance(wanted := conversation.template_variables.get(switch), bool):
                variables |= dict.fromkeys(_SWITCHES, wanted)
        if variables.get("enable_thinking") is False and self.family.thinking_off:
            variables.update([self.family.thinking_off])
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


def _check_length(messages: list[Message]) -> None:
    if (count := sum(1 + len(message.tool_calls) for message in messages)) > MAX_MESSAGES:
        problem = f"The conversation has {count} messages and tool calls, and a local model takes {MAX_MESSAGES}."
        raise ContextOverflow(f"{problem} Shorten it.", limit=0, prompt_tokens=0, param="messages")


def _images_in_question(conversation: Conversation) -> list[NumberedImage]:
    parts = (part for message in conversation.messages if message.has_media for part in message.parts)
    return [part for part in parts if isinstance(part, NumberedImage) and part.param]


def _check_shown(images: list[NumberedImage], prompt: str) -> None:
    shown = set(split_at_images(prompt)) if images else set()
    for image in images:
        if image.number not in shown:
            message = f"The model's chat template drops the image in '{image.param}'."
            raise ApiError(message, param=image.param, code="invalid_value")


def _as_text(message: Message) -> Message:
    """The message with marks for numbered images, and notes for other media. Those in the question are refused."""
    checkpoint()
    if not message.has_media:
        return message
    parts = list(message.parts)
    for index, part in enumerate(parts):
        if isinstance(part, MediaPart) and not isinstance(part, NumberedImage):
            if part.param:
                advice = _NO_PROJECTOR if isinstance(part, ImagePart) else ""
                problem = f"This model cannot read '{part.param}', which is of type {part.kind!r}."
                raise unsupported(part.param, problem + advice)
            parts[index] = omitted(part.kind)
    return replace(message, content=marked_text(parts))


def _continues(conversation: Conversation) -> bool:
    """Whether the answer goes on from the last message."""
    last = conversation.messages[-1]
    possible = last.role == "assistant" and bool(last.text) and not last.tool_calls and not conversation.answer_format
    if conversation.continue_last and not possible:
        message = "Only a last assistant message with text and no calls can be continued, and not under a schema."
        raise ApiError(message, param="continue_final_message", code="invalid_value")
    return possible and conversation.continue_last is not False
