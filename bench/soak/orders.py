"""Requests in each API whose answers are known beforehand, from the real model too."""

import json
from dataclasses import dataclass, field
from random import Random
from typing import Literal

from bench.soak.readers import Json
from bench.soak.script import TOOL, Answer

Target = Literal["engine", "alias", "continuing", "upstream", "proxy"]
"""The first four are models of `tokenwire serve`, and have these names there."""

PATHS = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
}
# JSON has one short way to write each of these, and several for the rest.
_PLAIN_WORDS = ("tide", "Zürich", "東京", "🦉", "مرحبا", "42")
_WORDS = (*_PLAIN_WORDS, '"quoted"', "back\\slash", "\n", "\n\ndata: [DONE]\n\n", "\u2028")
_CITY = "Zürich"
_EXAMPLE = (
    {"role": "user", "content": "Count from 72."},
    {"role": "assistant", "content": "72, 73, 74, 75, 76, 77, 78,"},
)


@dataclass
class Order:
    target: Target
    api: str
    streamed: bool
    answer: Answer
    prompt: str = "Go on."
    history: tuple[Json, ...] = ()
    max_tokens: int = 64
    schema: Json | None = None
    tool: Json | None = None
    """The schema of the arguments of `TOOL`, which must then be called."""
    extra: Json = field(default_factory=dict)

    def fields(self) -> Json:
        turns = [*self.history, {"role": "user", "content": self.prompt}]
        own = {"chat": _chat, "completions": _completions, "responses": _responses, "messages": _messages}[self.api]
        usage = self.streamed and own in (_chat, _completions)
        return {
            "model": self.target,
            "stream": self.streamed,
            "temperature": 0,
            **({"stream_options": {"include_usage": True}} if usage else {}),
            **own(self, turns),
            **self.extra,
        }


def _chat(order: Order, turns: list[Json]) -> Json:
    fields: Json = {"messages": turns, "max_tokens": order.max_tokens}
    if order.schema:
        fields["response_format"] = {"type": "json_schema", "json_schema": {"name": "word", "schema": order.schema}}
    if order.tool:
        tools = [{"type": "function", "function": {"name": TOOL, "parameters": order.tool}}]
        fields |= {"tools": tools, "tool_choice": "required", "parallel_tool_calls": len(order.answer.calls) > 1}
    return fields


def _completions(order: Order, _: list[Json]) -> Json:
    return {"prompt": order.prompt, "max_tokens": order.max_tokens}


def _responses(order: Order, turns: list[Json]) -> Json:
    fields: Json = {"input": turns, "max_output_tokens": order.max_tokens}
    if order.schema:
        fields["text"] = {"format": {"type": "json_schema", "name": "word", "schema": order.schema}}
    if order.tool:
        tools = [{"type": "function", "name": TOOL, "parameters": order.tool}]
        fields |= {"tools": tools, "tool_choice": "required", "parallel_tool_calls": len(order.answer.calls) > 1}
    return fields


def _messages(order: Order, turns: list[Json]) -> Json:
    fields: Json = {"messages": turns, "max_tokens": order.max_tokens}
    if order.schema:
        fields["output_config"] = {"format": {"type": "json_schema", "schema": order.schema}}
    if order.tool:
        choice = {"type": "any", "disable_parallel_tool_use": len(order.answer.calls) == 1}
        fields |= {"tools": [{"name": TOOL, "input_schema": order.tool}], "tool_choice": choice}
    return fields


def _compact(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _only(name: str, schema: Json) -> Json:
    return {"type": "object", "properties": {name: schema}, "required": [name], "additionalProperties": False}


def _words(random: Random, least: int, most: int) -> str:
    return " ".join(random.choices(_WORDS, k=random.randint(least, most))) + f" {random.randrange(1000)}"


def _shape(random: Random, api: str | None, streamed: bool | None, *, legacy: bool = True) -> tuple[str, bool]:
    apis = [name for name in PATHS if legacy or name != "completions"]
    return api or random.choice(apis), random.random() < 0.7 if streamed is None else streamed


def counting(
    random: Random, target: Target, tokens: int = 0, *, api: str | None = None, streamed: bool | None = None
) -> Order:
    """The starter model counts on from these numbers with no near tie, and spends a token on each character."""
    first, tokens = random.randrange(10, 42, 2), tokens or random.randint(3, 12)
    api, streamed = _shape(random, api, streamed)
    count = ", ".join(map(str, range(first, first + 4 + tokens)))
    if api == "completions":
        prompt, history, rest = f"Count to 999.\n{count[:15]}", (), count[15:]
    else:
        prompt, history, rest = f"Count from {first}.", _EXAMPLE, count
    answer = Answer(rest[:tokens], finish="length", tokens=tokens)
    return Order(target, api, streamed, answer, prompt, history, tokens, extra={"ignore_eos": True})


def constant(random: Random, target: Target) -> Order:
    """A schema that allows one answer."""
    word = f"{random.choice(_PLAIN_WORDS)} {random.randrange(1000)}"
    answer, schema = Answer(json.dumps({"word": word}, ensure_ascii=False)), _only("word", {"const": word})
    return Order(target, *_shape(random, None, None, legacy=False), answer, schema=schema)


def forced_call(random: Random, target: Target) -> Order:
    """The tool is always the same, because it is part of a long prompt that the cache should hold."""
    answer = Answer(calls=(_compact({"city": _CITY}),), finish="tool_calls")
    return Order(target, *_shape(random, None, None, legacy=False), answer, tool=_only("city", {"const": _CITY}))


def prose(random: Random, target: Target, *, api: str | None = None, streamed: bool | None = None) -> Order:
    """For the scripted upstream only, like `calls`."""
    answer = Answer(_words(random, 8, 40), tokens=random.randint(1, 999))
    # Now and then a prompt is large enough to be parsed on a thread.
    prompt = "Go on. " * (20_000 if random.random() < 0.02 else 1)
    return Order(target, *_shape(random, api, streamed), answer, prompt)


def calls(random: Random, target: Target, *, streamed: bool | None = None) -> Order:
    arguments = tuple(_compact({"city": _words(random, 12, 20)}) for _ in range(random.randint(1, 3)))
    answer = Answer(random.choice(("", "I will look.")), arguments, "tool_calls", random.randint(1, 999))
    return Order(target, *_shape(random, None, streamed, legacy=False), answer, tool=_only("city", {"type": "string"}))
