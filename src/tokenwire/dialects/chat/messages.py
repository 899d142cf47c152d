"""The messages of a chat completion request."""

import json
from collections import OrderedDict
from typing import Any, Literal

from msgspec import Struct

from tokenwire.core.errors import unsupported
from tokenwire.core.request import Message, Role, ToolCall
from tokenwire.dialects.body import invalid

_ROLES: dict[str, Role] = {"developer": "system", "function": "tool"}


class _Part(Struct):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None
    thinking: "str | list[_Part] | None" = None


class _Function(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None

    def call(self, call_id: str) -> ToolCall:
        given = self.arguments
        return ToolCall(
            call_id, self.name, given if isinstance(given, str) else json.dumps(given or {}, ensure_ascii=False)
        )


class _Call(Struct):
    function: _Function
    id: str | None = None


class GivenMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part | str] | None = None
    name: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    function_call: _Function | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None


def read_messages(given: list[GivenMessage]) -> list[Message]:
    messages = []
    unanswered: OrderedDict[str, None] = OrderedDict()
    for index, message in enumerate(given):
        param = f"messages[{index}]"
        role: Role = _ROLES.get(message.role, message.role)  # type: ignore[arg-type]
        listed = message.tool_calls or ([_Call(message.function_call)] if message.function_call else [])
        calls = [call.function.call(call.id or f"call_{index}_{place}") for place, call in enumerate(listed)]
        if calls and role != "assistant":
            raise invalid(f"{param}.tool_calls", "only an assistant message makes calls")
        answers = None
        if role == "tool":
            # The older API has no ids, so there a result answers the first call that has none yet.
            answers = message.tool_call_id or next(iter(unanswered), None)
            if answers is None:
                raise invalid(f"{param}.tool_call_id", "a tool message must say which call it answers")
            unanswered.pop(answers, None)
        elif calls:
            unanswered = OrderedDict.fromkeys(call.id for call in calls)
        content, reasoning = _content(message, f"{param}.content"), _reasoning(message, f"{param}.content")
        messages.append(Message(role, content, message.name, calls, answers, reasoning))
    return messages


def _content(message: GivenMessage, param: str) -> str:
    content = message.content
    if content is None and message.role in ("system", "developer", "user"):
        raise invalid(param, f"a {message.role} message needs content")
    if isinstance(content, list):
        parts = [(index, part) for index, part in enumerate(content) if not _is_thinking(message, part)]
        content = "\n".join(_text(part, f"{param}[{index}]") for index, part in parts)
    return content or message.refusal or ""


def _is_thinking(message: GivenMessage, part: _Part | str) -> bool:
    return message.role == "assistant" and isinstance(part, _Part) and part.type == "thinking"


def _reasoning(message: GivenMessage, param: str) -> str | None:
    """From either field, or from content parts as Mistral's and Anthropic's clients keep it."""
    if given := message.reasoning_content or (message.reasoning if isinstance(message.reasoning, str) else None):
        return given
    thoughts = []
    for index, part in enumerate(message.content if isinstance(message.content, list) else []):
        if isinstance(part, _Part) and _is_thinking(message, part) and part.thinking:
            pieces = [part.thinking] if isinstance(part.thinking, str) else part.thinking
            thoughts += [_text(piece, f"{param}[{index}].thinking") for piece in pieces]
    return "\n".join(thoughts) or None


def _text(part: _Part | str, param: str) -> str:
    if isinstance(part, str):
        return part
    if part.type not in ("text", "input_text", "output_text", "refusal"):
        raise unsupported(param, f"This model reads text only, and '{param}' is of type {part.type[:40]!r}.")
    text = part.refusal if part.type == "refusal" else part.text
    if text is None:
        raise invalid(param, "a text part needs 'text'")
    return text
