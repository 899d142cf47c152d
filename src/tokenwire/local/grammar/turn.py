"""What one conversation allows the model to write: the grammar that holds it to that, and the parser that reads it."""

from dataclasses import dataclass, field
from typing import Any

from tokenwire.core.errors import ApiError
from tokenwire.core.request import Conversation, Tool
from tokenwire.local.grammar import schema as schemas
from tokenwire.local.grammar.grammar import Offer, TurnGrammar
from tokenwire.markup.families import BUILT_IN, Family
from tokenwire.markup.parser import OutputParser


@dataclass(frozen=True)
class Turn:
    family: Family
    tools: dict[str, Tool] = field(default_factory=dict)
    enforced: frozenset[str] = frozenset()
    thinking_until: str | None = None
    continued: bool = False
    grammar: str | None = None
    json_answer: bool = False

    def parser(self) -> OutputParser:
        return OutputParser(
            self.family,
            self.tools,
            enforced=self.enforced,
            thinking_until=self.thinking_until,
            continued=self.continued,
            json_answer=self.json_answer,
        )


def plan_turn(
    conversation: Conversation, family: Family, *, thinking_until: str | None, may_think: bool, continued: bool
) -> Turn:
    tools, must_call = conversation.callable_tools, conversation.tool_choice == "required"
    answer = None
    if conversation.answer_format and not must_call:
        answer = _answer_schema(conversation.answer_format.schema, conversation.answer_format.param)
    offers = [Offer(tool.name, _tool_schema(tool, family, tool.strict or must_call)) for tool in tools]
    grammar = None
    if conversation.tools or answer is not None:
        parallel = conversation.parallel_calls and not conversation.named_tool
        grammar = TurnGrammar(family, offers, parallel=parallel).source(
            must_call=must_call, answer=answer, thinking_until=thinking_until, may_think=may_think and not continued
        )
        if len(offers) > 1:
            try:
                schemas.check(grammar)
            except schemas.Unenforceable as cause:
                raise _refusal("tools", cause) from None
    enforced = frozenset(offer.name for offer in offers if offer.schema is not None)
    by_name = {tool.name: tool for tool in tools}
    return Turn(family, by_name, enforced, thinking_until, continued, grammar, answer is not None)


def _refusal(param: str, cause: Exception) -> ApiError:
    return ApiError(f"The schema in '{param}' cannot be enforced: {cause}", param=param, code="invalid_json_schema")


def _answer_schema(schema: Any, param: str) -> Any:
    try:
        narrow = schemas.narrowed({"type": "object"} if schema is None else schema)
        schemas.check(f"start: {schemas.as_rule(narrow, spaced=False)}")
    except schemas.Unenforceable as cause:
        raise _refusal(param, cause) from None
    return narrow


def _tool_schema(tool: Tool, family: Family, must_hold: bool) -> Any:
    # A grammar fixes the order of keys, and a model that knows tools loses an argument that it meant to write later.
    # One that was never trained on them gains far more than it loses.
    if not must_hold and family is not BUILT_IN:
        return None
    try:
        given = {"type": "object", **tool.parameters}
        if given["type"] != "object":
            raise schemas.Unenforceable("its 'type' must be \"object\"")
        if given.keys() <= {"type", "properties", "required", "title", "description"} and not given.get("required"):
            given["additionalProperties"] = False
        narrow = schemas.narrowed(given)
        schemas.check(f"start: {schemas.as_rule(narrow, spaced=True)}")
        if family.arguments:
            alone = TurnGrammar(family, [Offer(tool.name, narrow)], parallel=False)
            schemas.check(alone.source(must_call=True, answer=None, thinking_until=None, may_think=False))
    except schemas.Unenforceable as cause:
        if must_hold:
            raise _refusal(tool.param, cause) from None
        return None
    return narrow
