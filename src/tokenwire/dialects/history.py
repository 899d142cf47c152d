"""The messages of a request, in the spelling of any of the three APIs. See `content` for how strictly they are read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from tokenwire.core.json import Json
from tokenwire.core.log import warn_once
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import ContentPart, Message, Role, SignedReasoning, TextPart, ToolCall
from tokenwire.dialects.body import invalid
from tokenwire.dialects.content import (
    Location,
    as_text,
    each_block,
    joined,
    picked,
    read_block,
    read_parts,
    report_dropped,
    string,
)
from tokenwire.dialects.marks import SIGNATURE, Carried
from tokenwire.dialects.tools import LONGEST_TOOL_NAME

TOOL_CHANGES = ("tool_addition", "tool_removal")
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "chatbot"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation"), "tool"),
}
_ANTHROPIC_ONLY = ("redacted_thinking", "fallback", "mcp_tool_listing", "container_upload")
_MESSAGE_EXTRAS = ("reasoning_details", "extra_content")
_CALL_EXTRAS = ("extra_content",)


def read_role(message: Json, param: str, is_last: bool) -> Role:
    """The message's role. An unknown one is the user's, except in the last message, where it is a mistake."""
    checkpoint()
    name = as_text(message.get("role"))
    if role := _ROLES.get(name.lower()):
        return role
    if is_last:
        raise invalid(f"{param}.role", "it must be a role such as 'system', 'user' or 'assistant'")
    warn_once("Reading a message with the unknown role %a as the user's", name)
    return "user"


def read_roles(messages: list[Json]) -> list[Role]:
    last = len(messages) - 1
    return [read_role(message, f"messages[{index}]", index == last) for index, message in enumerate(messages)]


def question_index(roles: Sequence[Role | None]) -> int | None:
    """Which message asks the question: the user's last, unless it has an answer. A prefill is no answer."""
    for index in reversed(range(len(roles))):
        if roles[index] == "user":
            return index
        if roles[index] == "assistant" and index < len(roles) - 1:
            break
    return None


def last_results(roles: Sequence[Role | None]) -> set[int]:
    """Which messages are the tool results that end the conversation."""
    tail = takewhile(lambda index: roles[index] not in ("user", "assistant"), reversed(range(len(roles))))
    return {index for index in tail if roles[index] == "tool"}


def tool_call(call_id: str, name: Any, arguments: Any, extra: Json | None = None) -> ToolCall:
    """A past call, whatever became of its name and arguments."""
    # A prompt repeats the name in each of the call's results.
    name = as_text(name)[:LONGEST_TOOL_NAME] or "unknown"
    return ToolCall(call_id, name, "{}" if arguments is None else as_text(arguments), extra or {})


@dataclass(slots=True)
class MessageBuilder:
    """Gathers a client's message, or several that its API counts as one."""

    role: Role
    index: int
    """Its place in the request, from which missing call ids are made."""
    parts: list[ContentPart] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    signed: list[SignedReasoning] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[tuple[Json, Location]] = field(default_factory=list)
    fields: Json = field(default_factory=dict)

    def add(self, message: Json, place: Location) -> None:
        checkpoint()
        self.fields |= message
        content = message.get("content")
        if content is None and place.strict:
            raise invalid(f"{place.param}.content", f"a {self.role} message needs content")
        self.add_content(content or message.get("refusal") or content, place.at(".content"))
        listed = message.get("tool_calls") or message.get("function_call") or []
        for call in listed if isinstance(listed, list) else [listed]:
            if isinstance(call, dict):
                self._add_call(call)
            else:
                report_dropped("call of the type", type(call).__name__)

    def add_content(self, content: Any, place: Location) -> None:
        for block in each_block(content, place):
            self._add_block(*block)

    def _add_block(self, kind: str, block: Json, place: Location) -> None:
        if kind == "tool_result":
            self.results.append((block, place))
        elif kind in ("tool_use", "tool_call", "function_call"):
            self._add_call(block)
        elif kind in ("thinking", "reasoning") and self.role == "assistant":
            parts = read_parts(block.get("thinking") or block.get("reasoning") or block.get("text"), place)
            texts = [part.text for part in parts if isinstance(part, TextPart)]
            carried = SIGNATURE.unpack(as_text(block.get("signature"))) or Carried("")
            self.thoughts += filter(None, texts or [carried.text])
            self.signed += [carried.signed] if carried.signed else []
        elif kind == "compaction":
            self.parts += [TextPart(f"{summary}\n\n")] if (summary := string(block, "content")) else []
        elif kind in _ANTHROPIC_ONLY or kind.endswith(("_tool_use", "_tool_result")):
            report_dropped("block", kind)
        elif kind not in TOOL_CHANGES:
            self.parts += read_block(kind, block, place)

    def _add_call(self, call: Json) -> None:
        checkpoint()
        if self.role != "assistant":
            report_dropped("call in a message of the role", self.role)
            return
        function = next((call[key] for key in ("function", "custom") if isinstance(call.get(key), dict)), call)
        arguments = next(iter(picked(function, ("arguments", "input", "args")).values()), None)
        call_id = as_text(call.get("call_id") or call.get("id")) or f"call_{self.index}_{len(self.calls)}"
        self.calls.append(tool_call(call_id, function.get("name"), arguments, picked(call, _CALL_EXTRAS)))

    def build(self, text_separator: str, thought_separator: str) -> list[Message]:
        """The tool results that it holds, and then the message itself unless they were all of it."""
        fields, content = self.fields, joined(self.parts, text_separator)
        reasoning = string(fields, "reasoning_content") or string(fields, "reasoning")
        message = Message(
            self.role,
            content,
            string(fields, "name"),
            self.calls,
            as_text(fields.get("tool_call_id")) or None,
            reasoning or thought_separator.join(self.thoughts) or None,
            picked(fields, _MESSAGE_EXTRAS),
            self.signed,
        )
        if not self.results:
            return [message]
        results = [_result(block, place.param, is_last=place.strict and not content) for block, place in self.results]
        if self.role == "assistant":
            return [message, *results]
        return [*results, message] if content else results


def _result(block: Json, param: str, *, is_last: bool) -> Message:
    # The user did not choose what a tool gave back, so it is never read strictly.
    parts = without_blanks(read_parts(block.get("content"), Location(f"{param}.content", in_last_results=is_last)))
    if block.get("is_error") is True:
        match parts:
            case [TextPart() as first, *rest]:
                parts = [TextPart(f"Error: {first.text}", first.extra), *rest]
            case _:
                parts = [TextPart("Error: "), *parts]
    call_id = as_text(block.get("tool_use_id")) or None
    return Message("tool", joined(parts, "\n\n"), tool_call_id=call_id)


def without_blanks(parts: list[ContentPart]) -> list[ContentPart]:
    return [part for part in parts if not isinstance(part, TextPart) or part.text]
