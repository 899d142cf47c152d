"""What one conversation allows the model to write: the grammar that it needs, and the parser that reads it."""

from dataclasses import dataclass

from msgspec import Struct

from tokenwire.core.errors import ApiError
from tokenwire.core.request import AnswerFormat, Conversation, Tool
from tokenwire.markup.family import Family
from tokenwire.markup.parser import OutputParser


class GrammarSpec(Struct, frozen=True):
    """All that a turn's grammar is built from."""

    family: str
    tools: list[Tool]
    """Those that may be called."""
    must_call: bool
    parallel: bool
    answer_format: AnswerFormat | None
    thinking_until: str | None
    may_think: bool

    @property
    def param(self) -> str:
        """The parameter to name when the grammar as a whole is at fault."""
        return self.answer_format.param if self.answer_format else "tools"


class Grammar(Struct, frozen=True):
    """A Lark grammar that is known to compile."""

    source: str
    enforced: frozenset[str]
    """The tools whose arguments it holds to their schemas."""
    memory: int = 0
    """The bytes that building and compiling it took."""
    slow: bool = False
    """It took too long to build for other grammars to wait behind it."""


@dataclass(frozen=True)
class Turn:
    family: Family
    tools: dict[str, Tool]
    thinking_until: str | None
    continued: bool
    json_answer: bool
    grammar_spec: GrammarSpec | None
    """None if the model is free to write anything."""

    @property
    def chooses_freely(self) -> bool:
        """Whether the model's first token chooses between a call and free text."""
        must_call = bool(self.grammar_spec and self.grammar_spec.must_call)
        return bool(self.tools) and not (must_call or self.json_answer or self.continued)

    def parser(self, grammar: Grammar | None = None) -> OutputParser:
        return OutputParser(
            self.family,
            self.tools,
            enforced=grammar.enforced if grammar else frozenset(),
            thinking_until=self.thinking_until,
            continued=self.continued,
            json_answer=self.json_answer,
        )


def plan_turn(
    conversation: Conversation, family: Family, *, thinking_until: str | None, may_think: bool, continued: bool
) -> Turn:
    """Decide what the model may write next. No schema is read yet: that is `GrammarBuilder`'s work."""
    tools, must_call = conversation.callable_tools, conversation.tool_choice == "required"
    answer_format = None if must_call else conversation.answer_format
    spec = None
    if conversation.tools or answer_format:
        spec = GrammarSpec(
            family.name,
            tools,
            must_call=must_call,
            parallel=conversation.parallel_calls and not conversation.named_tool,
            answer_format=answer_format,
            thinking_until=thinking_until,
            may_think=may_think and not continued,
        )
    return Turn(family, {tool.name: tool for tool in tools}, thinking_until, continued, bool(answer_format), spec)


def schema_error(param: str, cause: object) -> ApiError:
    return ApiError(f"The schema in '{param}' cannot be enforced: {cause}", param=param, code="invalid_json_schema")
