"""A conversation's messages, in the form that one template takes."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tokenwire.core.history import Step, pair_results
from tokenwire.core.json import Json, count_values
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import Conversation, Message, Tool, ToolCall
from tokenwire.local.chat import tool_prompt
from tokenwire.local.chat.capabilities import TemplateCapabilities, with_reasoning
from tokenwire.markup.families import BUILT_IN
from tokenwire.markup.family import Family
from tokenwire.markup.signs import is_written_by
from tokenwire.markup.writing import write_calls

_DEEPEST_ARGUMENTS = 64
_MOST_ARGUMENT_VALUES = 1_000_000
_SURROGATE = re.compile("[\ud800-\udfff]")


def escaped(value: Any, escape: Callable[[str], str], room: int = 256) -> Any:
    """Every string of a JSON value, keys too, kept from spelling a control token."""
    checkpoint()
    if not room:
        raise RecursionError
    if isinstance(value, dict):
        return {escape(key): escaped(item, escape, room - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item, escape, room - 1) for item in value]
    return escape(value) if isinstance(value, str) else value


class History:
    """Fits the messages and tools of one conversation to what a template can do."""

    def __init__(
        self,
        conversation: Conversation,
        family: Family,
        capabilities: TemplateCapabilities,
        escape: Callable[[str], str],
    ) -> None:
        self._conversation = conversation
        self._family = family
        self._capabilities = capabilities
        self._escape = escape
        self._native_calls = family is not BUILT_IN and is_written_by(family, capabilities.written_call)
        self._native_results = self._native_calls or (family is not BUILT_IN and capabilities.results)
        self._call_count = 0
        self._values_left = _MOST_ARGUMENT_VALUES
        # The list stays whole under a named tool, so that the prompt's start, and its cache, stay the same.
        offered = [] if conversation.tool_choice == "none" else conversation.tools
        self._definitions = [self._definition(tool) for tool in offered]
        template_lists_tools = (
            capabilities.tools and family is not BUILT_IN and (self._native_calls or not capabilities.written_call)
        )
        self.tools = self._definitions if template_lists_tools else []

    def _definition(self, tool: Tool) -> Json:
        parameters = {"type": "object", "properties": {}} | tool.parameters
        function = {"name": tool.name, "description": tool.description, "parameters": parameters}
        return {"type": "function", "function": escaped(function, self._escape)}

    def messages(self) -> list[Json]:
        instructions: list[str] = []
        turns: list[Json] = []
        for step in pair_results(self._conversation.messages):
            checkpoint()
            if step.message.role == "system" and not turns:
                instructions.append(self._escape(step.message.text))
            else:
                first, *others = self._turns(step)
                # Some clients send an answer's text and its calls as two messages.
                turns += (
                    [*_merged([turns.pop(), first]), *others] if turns and "tool_calls" in first else [first, *others]
                )
        if self.tools and self._capabilities.tools_need_question and (not turns or turns[0]["role"] != "user"):
            turns.insert(0, {"role": "user", "content": ""})
        if self._definitions and not self.tools:
            instructions.append(tool_prompt.instructions(self._family, self._definitions))
        if self._capabilities.needs_reasoning:
            turns = [with_reasoning(turn, "") | turn if turn["role"] == "assistant" else turn for turn in turns]
        return self._with_instructions(turns, "\n\n".join(filter(None, instructions))) if instructions else turns

    def _with_instructions(self, turns: list[Json], instructions: str) -> list[Json]:
        capabilities = self._capabilities
        asks = [position for position, turn in enumerate(turns) if turn["role"] == "user"]
        if capabilities.system and (capabilities.lasting_system or asks[-1:] == [len(turns) - 1]):
            return [{"role": "system", "content": instructions}, *turns]
        # A template that has a system message only beside the last question gets it in that same place.
        place = asks[-1] if capabilities.system and asks else 0
        joined = _merged([{"role": "user", "content": instructions}, *turns[place : place + 1]])
        return [*turns[:place], *joined, *turns[place + 1 :]]

    def _turns(self, step: Step) -> list[Json]:
        message, escape = step.message, self._escape
        turn: Json = {"role": message.role, "content": escape(message.text)}
        if message.role == "tool":
            return [{"role": "user", "content": tool_prompt.result(escape(message.name or "tool"), turn["content"])}]
        if message.name:
            turn["name"] = escape(message.name)
        if message.role == "system" and not self._capabilities.late_system:
            turn["role"] = "user"
        if message.role == "assistant" and message.reasoning:
            turn = with_reasoning(turn, escape(message.reasoning))
        pairs = [(call, step.results.get(position, [])) for position, call in enumerate(message.tool_calls)]
        # Where a message holds one call at most, each is followed by its own result.
        groups = [pairs] if self._family.again else [[pair] for pair in pairs]
        turns = []
        for group in filter(None, groups):
            turns += self._exchange(turn, group)
            turn = {"role": "assistant", "content": ""}
        return turns or [turn]

    def _exchange(self, turn: Json, pairs: list[tuple[ToolCall, list[Message]]]) -> list[Json]:
        calls, results = [], []
        for position, (call, outputs) in enumerate(pairs):
            checkpoint()
            name, call_id = self._escape(call.name), self._id(call, position)
            calls.append((call_id, name, self._arguments(call.arguments)))
            for content in (self._escape(output.text) for output in outputs):
                if self._native_results:
                    results.append({"role": "tool", "content": content, "tool_call_id": call_id, "name": name})
                else:
                    results.append({"role": "user", "content": tool_prompt.result(name, content)})
        if results:
            results[-1]["content"] += self._family.tool_prompt.after_results
        if self._native_calls:
            turn = turn | {"tool_calls": [self._call(*call) for call in calls]}
        else:
            written = write_calls(self._family, [call[1:] for call in calls])
            turn = turn | {"content": "\n".join(filter(None, [turn["content"], written]))}
        return [turn, *_merged(results)]

    def _arguments(self, text: str) -> Json:
        """A call's arguments as the object that templates want, even if `length` cut them short."""
        with suppress(ValueError, RecursionError):
            value = self._parsed(text.strip() or "{}")
            if isinstance(value, str):  # Some clients encode the string that they were given once more.
                value = self._parsed(value)
            if isinstance(value, dict | None):
                return dict(escaped(value or {}, self._escape_argument, _DEEPEST_ARGUMENTS))
        return {"arguments": self._escape(text)}

    def _parsed(self, text: str) -> Any:
        """Parse JSON that came inside a string, where the limit on a body's values did not see it."""
        if (count := count_values(text, self._values_left)) > self._values_left:
            raise ValueError("too many values")
        self._values_left -= count
        return json.loads(text)

    def _escape_argument(self, text: str) -> str:
        # JSON escapes can spell lone surrogates, which the request was cleaned of.
        return self._escape(_SURROGATE.sub("\ufffd", text))

    def _call(self, call_id: str, name: str, arguments: Json) -> Json:
        given = json.dumps(arguments, ensure_ascii=False) if self._capabilities.arguments_as_text else arguments
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": given}}

    def _id(self, call: ToolCall, position: int) -> str:
        """An id of our own, the same from turn to turn. A client's may repeat, or break a template's rules."""
        digest = hashlib.sha256(f"{self._call_count} {call.id}".encode()).hexdigest()
        number = position if self._capabilities.numbers_each_turn else self._call_count
        self._call_count += 1
        return self._escape(
            (self._family.call_id or "{digest:.9}").format(digest=digest, name=call.name, number=number)
        )


def _merged(turns: list[Json]) -> list[Json]:
    """The messages, with neighbours of one role joined."""
    runs: list[list[Json]] = []
    for turn in turns:
        last = runs[-1][-1] if runs else None
        if last and last["role"] == turn["role"] != "tool" and "tool_calls" not in last:
            runs[-1].append(turn)
        else:
            runs.append([turn])
    return [
        {key: value for turn in run for key, value in turn.items()}
        | {"content": "\n\n".join(turn["content"] for turn in run if turn["content"])}
        for run in runs
    ]


def alternating(turns: list[Json]) -> list[Json]:
    """The messages with the user first, and an answer between any two of the user's, as strict templates demand."""
    fitted: list[Json] = []
    asked = False
    for turn in _merged(turns):
        if turn["role"] in ("user", "assistant") and (turn["role"] == "user") == asked:
            fitted.append({"role": "assistant", "content": " "} if asked else {"role": "user", "content": ""})
        is_empty_answer = turn["role"] == "assistant" and not (turn["content"] or "tool_calls" in turn)
        fitted.append(turn | {"content": " "} if is_empty_answer else turn)
        if turn["role"] != "system":
            asked = turn["role"] != "assistant" or "tool_calls" in turn
    return fitted if any(turn["role"] == "user" for turn in fitted) else [*fitted, {"role": "user", "content": ""}]
