"""A conversation's messages, in the form that one template takes."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from tokenwire.core.request import Conversation, Message, Tool, ToolCall
from tokenwire.local.chat import lesson
from tokenwire.local.chat.habits import Habits
from tokenwire.local.formats.families import BUILT_IN, Family
from tokenwire.local.formats.writing import write_calls

Json = dict[str, Any]


def escaped(value: Any, escape: Callable[[str], str]) -> Any:
    """Every string of a JSON value, keys too, kept from spelling a control token."""
    if isinstance(value, dict):
        return {escape(key): escaped(item, escape) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item, escape) for item in value]
    return escape(value) if isinstance(value, str) else value


def _parsed(arguments: str) -> Json:
    """A call that `length` cut short can be in the history too. Templates want an object all the same."""
    try:
        value = json.loads(arguments or "{}")
        json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        value = arguments
    return value if isinstance(value, dict) else {"arguments": arguments}


class History:
    def __init__(
        self, conversation: Conversation, family: Family, habits: Habits, escape: Callable[[str], str]
    ) -> None:
        self._conversation = conversation
        self._family = family
        self._habits = habits
        self._escape = escape
        self._native_calls = habits.calls and family is not BUILT_IN
        self._calls: dict[str, tuple[str, str]] = {}
        """For each id that the client used: ours, and the tool's name."""
        self._count = 0
        # The list stays whole under a named tool, so that the prompt's start, and its cache, stay the same.
        offered = [] if conversation.tool_choice == "none" else conversation.tools
        self._definitions = [self._definition(tool) for tool in offered]
        self.tools = self._definitions if habits.tools and family is not BUILT_IN else []

    def _definition(self, tool: Tool) -> Json:
        parameters = {"type": "object", "properties": {}} | tool.parameters
        function = {"name": tool.name, "description": tool.description, "parameters": parameters}
        return {"type": "function", "function": escaped(function, self._escape)}

    def messages(self) -> list[Json]:
        rules: list[str] = []
        turns: list[Json] = []
        for message in self._conversation.messages:
            if message.role == "system" and not turns:
                rules.append(self._escape(message.content))
            else:
                self._append(turns, message)
        if self._definitions and not self.tools:
            rules.append(lesson.instructions(self._family, self._definitions))
            if self._family is BUILT_IN:
                turns = lesson.examples() + turns
        if rules and self._habits.system:
            return [{"role": "system", "content": "\n\n".join(rules)}, *turns]
        return merge_neighbours([*({"role": "user", "content": rule} for rule in rules), *turns]) if rules else turns

    def _append(self, turns: list[Json], message: Message) -> None:
        escape = self._escape
        turn: Json = {"role": message.role, "content": escape(message.content)}
        if message.name:
            turn["name"] = escape(message.name)
        if message.role == "system" and not self._habits.late_system:
            turn["role"] = "user"
        elif message.role == "assistant":
            self._add_calls(turn, message.tool_calls)
            if message.reasoning:
                # Templates differ on the name. One refuses `thinking` beside both text and calls.
                names = ["reasoning_content", "reasoning"] + ["thinking"] * (
                    not (message.content and message.tool_calls)
                )
                turn |= dict.fromkeys(names, escape(message.reasoning))
        elif message.role == "tool":
            given = message.tool_call_id or ""
            call_id, name = self._calls.get(given) or (
                self._id(given, message.name or "tool"),
                turn.get("name", "tool"),
            )
            if self._native_calls:
                turn |= {"tool_call_id": call_id, "name": name}
            else:
                turn = {"role": "user", "content": lesson.result(name, turn["content"])}
                turns[-1:] = merge_neighbours([*turns[-1:], turn])
                return
        turns.append(turn)

    def _add_calls(self, turn: Json, calls: list[ToolCall]) -> None:
        written = []
        for call in calls:
            name, arguments = self._escape(call.name), escaped(_parsed(call.arguments), self._escape)
            self._calls[call.id] = (self._id(call.id, call.name), name)
            self._count += 1
            if self._native_calls:
                as_given = json.dumps(arguments, ensure_ascii=False) if self._habits.arguments_as_text else arguments
                function = {"name": name, "arguments": as_given}
                turn.setdefault("tool_calls", []).append(
                    {"id": self._calls[call.id][0], "type": "function", "function": function}
                )
            else:
                written.append((name, arguments))
        if written:
            turn["content"] = "\n".join(filter(None, [turn["content"], write_calls(self._family, written)]))
        elif calls and self._habits.null_content:
            turn["content"] = None

    def _id(self, given: str, name: str) -> str:
        digest = hashlib.sha256(given.encode()).hexdigest()
        form = self._family.call_id
        return self._escape(form.format(digest=digest, name=name, number=self._count) if form else given)


def merge_neighbours(turns: list[Json]) -> list[Json]:
    """For templates that insist on roles taking turns."""
    merged: list[Json] = []
    for turn in turns:
        last = merged[-1] if merged else None
        if last and last["role"] == turn["role"] != "tool" and "tool_calls" not in last:
            merged[-1] = {**last, **turn, "content": "\n\n".join(filter(None, [last["content"], turn["content"]]))}
        else:
            merged.append(turn)
    return merged


def one_call_per_turn(turns: list[Json]) -> list[Json]:
    """For templates that take a single call in a message: each call, followed by its own result."""
    results = {turn["tool_call_id"]: turn for turn in turns if turn["role"] == "tool"}
    split: list[Json] = []
    moved: set[int] = set()
    for turn in turns:
        if len(calls := turn.get("tool_calls", ())) < 2:
            split += [] if id(turn) in moved else [turn]
            continue
        for position, call in enumerate(calls):
            split.append({**({"role": "assistant", "content": ""} if position else turn), "tool_calls": [call]})
            if result := results.get(call["id"]):
                split.append(result)
                moved.add(id(result))
    return split
