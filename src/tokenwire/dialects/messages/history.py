"""The system prompt and the turns of a Messages request."""

import json
import re
from collections.abc import Iterable
from itertools import chain, groupby
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tokenwire.core.json import Json
from tokenwire.core.request import Message, ToolCall
from tokenwire.dialects.body import convert, invalid
from tokenwire.dialects.messages.content import Blocks, Content, each_block
from tokenwire.dialects.messages.dropped import report_dropped
from tokenwire.dialects.messages.signature import omitted_thinking
from tokenwire.dialects.tools import Effort

TOOL_CHANGES = ("tool_addition", "tool_removal")
_ANTHROPIC_ONLY = ("redacted_thinking", "fallback", "mcp_tool_listing", "container_upload")

# Claude Code puts this first, with a value that changes on each request. No prefix cache would survive it.
_BILLING_HEADER = re.compile(r"\A\s*x-anthropic-billing-header:[^\n]*\n*", re.IGNORECASE)

_Placed = Iterable[tuple[str, Json, str]]
_Id = Annotated[str, Meta(min_length=1)]


class _TurnOutput(Struct):
    effort: Effort | None = None


class Turn(Struct):
    role: Literal["user", "assistant", "system"]
    content: Blocks | None = None
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: _TurnOutput | None = None


class _Compaction(Struct):
    content: str | None = None


class _Thinking(Struct):
    thinking: str
    signature: str | None = None


class _ToolUse(Struct):
    id: _Id
    name: str
    input: Json


class _ToolResult(Struct):
    tool_use_id: _Id
    content: Blocks | None = None
    is_error: bool | None = None


def read_history(system: Blocks, turns: list[Turn]) -> list[Message]:
    messages = _system(each_block(system, "system"))
    last_question = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=0)
    shown = [
        (index, turn)
        for index, turn in enumerate(turns)
        if not (turn.role == "system" and turn.clear_at == "next_user_message" and index < last_question)
    ]
    # Neighbouring turns of one role are a single turn in this API.
    for role, run in groupby(shown, lambda pair: pair[1].role):
        blocks = chain.from_iterable(_blocks(turn, f"messages[{index}].content") for index, turn in run)
        messages += {"system": _system, "user": _user, "assistant": _assistant}[role](blocks)
    if messages and messages[-1].role == "assistant" and not (messages[-1].content or messages[-1].tool_calls):
        messages.pop()  # An empty prefill.
    if not messages:
        raise invalid("messages", "they hold no content")
    return messages


def _blocks(turn: Turn, param: str) -> _Placed:
    if turn.content is None and turn.role != "system":
        raise invalid(param, "a turn needs content")
    return each_block(turn.content or [], param)


def _system(blocks: _Placed) -> list[Message]:
    content = Content()
    for kind, block, param in blocks:
        if kind == "text":
            content.add(kind, block, param)
        elif kind not in TOOL_CHANGES:
            raise invalid(param, f"a system prompt cannot hold a block of type {kind[:40]!r}")
    content.texts = [_BILLING_HEADER.sub("", text) for text in content.texts]
    return [Message("system", content.text)] if content.text else []


def _user(blocks: _Placed) -> list[Message]:
    results, content = [], Content()
    for kind, block, param in blocks:
        if kind != "tool_result":
            content.add(kind, block, param)
            continue
        result, output = convert(block, _ToolResult, param), Content()
        output.add_all(result.content or "", f"{param}.content")
        text = f"Error: {output.text}" if result.is_error else output.text
        results.append(Message("tool", text, tool_call_id=result.tool_use_id, attachments=output.attachments))
    if results and not (content.text or content.attachments):
        return results
    return [*results, Message("user", content.text, attachments=content.attachments)]


def _assistant(blocks: _Placed) -> list[Message]:
    content, thoughts, calls = Content(), [], []
    for kind, block, param in blocks:
        if kind == "text":
            content.add(kind, block, param)
        elif kind == "thinking":
            thought = convert(block, _Thinking, param)
            thoughts.append(thought.thinking or omitted_thinking(thought.signature or ""))
        elif kind == "compaction":
            summary = convert(block, _Compaction, param).content
            content.texts.append(f"{summary}\n\n" if summary else "")
        elif kind == "tool_use":
            use = convert(block, _ToolUse, param)
            calls.append(ToolCall(use.id, use.name, json.dumps(use.input, ensure_ascii=False)))
        elif kind in _ANTHROPIC_ONLY or kind.endswith(("_tool_use", "_tool_result")):
            report_dropped("block", kind)
        else:
            raise invalid(param, f"an assistant turn cannot hold a block of type {kind[:40]!r}")
    # An answer is cut into blocks at any point, such as around a citation, so nothing goes between them.
    return [Message("assistant", "".join(content.texts), tool_calls=calls, reasoning="".join(thoughts) or None)]
