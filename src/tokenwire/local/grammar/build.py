"""From a turn's tools and answer format to a grammar that compiles. This runs in the builder's child process."""

import re
from typing import Any

from llguidance import LLMatcher

from tokenwire.core.request import AnswerFormat, Tool
from tokenwire.local.grammar.lark import GrammarTool, TurnGrammar
from tokenwire.local.grammar.native import BYTE_TOKENIZER, LIMITS
from tokenwire.local.grammar.schema import Unenforceable, as_rule, narrowed
from tokenwire.local.grammar.turn import Grammar, GrammarSpec, schema_error
from tokenwire.markup.families import FAMILIES
from tokenwire.markup.family import Family

MAX_GRAMMAR_BYTES = 8 * 2**20

_PLAIN_KEYWORDS = {"type", "properties", "required", "title", "description"}


def build_grammar(spec: GrammarSpec) -> Grammar:
    """Write a turn's grammar and check it. An `ApiError` names the parameter whose schema cannot be enforced."""
    family = FAMILIES[spec.family]
    answer = _answer_schema(spec.answer_format) if spec.answer_format else None
    tools = [GrammarTool(tool.name, _tool_schema(tool, family, tool.strict or spec.must_call)) for tool in spec.tools]
    source = TurnGrammar(family, tools, parallel=spec.parallel).source(
        must_call=spec.must_call, answer=answer, thinking_until=spec.thinking_until, may_think=spec.may_think
    )
    try:
        _check(source)
    except Unenforceable as cause:
        raise schema_error("tools" if tools else spec.param, cause) from None
    return Grammar(source, frozenset(tool.name for tool in tools if tool.schema is not None))


def _answer_schema(answer_format: AnswerFormat) -> Any:
    try:
        schema = narrowed({"type": "object"} if answer_format.schema is None else answer_format.schema)
        _check(f"start: {as_rule(schema)}")
    except Unenforceable as cause:
        raise schema_error(answer_format.param, cause) from None
    return schema


def _tool_schema(tool: Tool, family: Family, must_enforce: bool) -> Any:
    """The schema to hold a tool's arguments to, or None to let any through."""
    # A grammar fixes the order of keys, and a model that knows tools loses an argument that it meant to write later.
    # One that knows them poorly or not at all gains far more than it loses.
    if not (must_enforce or family.always_enforced):
        return None
    try:
        given = {"type": "object", **tool.parameters}
        if given["type"] != "object":
            raise Unenforceable("its 'type' must be \"object\"")
        if given.keys() <= _PLAIN_KEYWORDS and not given.get("required"):
            given["additionalProperties"] = False
        schema = narrowed(given)
        _check(f"start: {as_rule(schema)}")
        if family.arguments:
            alone = TurnGrammar(family, [GrammarTool(tool.name, schema)], parallel=False)
            _check(alone.source(must_call=True, answer=None, thinking_until=None, may_think=False))
    except Unenforceable as cause:
        if must_enforce:
            raise schema_error(tool.param, cause) from None
        return None
    return schema


def _check(source: str) -> None:
    """Compile a grammar and take its first step, or say why that fails."""
    if len(source) > MAX_GRAMMAR_BYTES:
        raise Unenforceable(f"its grammar is larger than {MAX_GRAMMAR_BYTES // 2**20} MiB")
    matcher = LLMatcher(BYTE_TOKENIZER, source, log_level=0, limits=LIMITS)
    if not matcher.is_error() and not any(matcher.compute_logit_bias()[:256]):
        raise Unenforceable("nothing satisfies it, as when a '$ref' leads only to itself")
    if matcher.is_error():
        # The first lines give the cause. The rest quote the grammar.
        cause = " ".join(re.split(r"\n\s*\d+ \|", matcher.get_error())[0].split())
        cause = re.sub(r"^at \d+\(\d+\): (?:failed to compile JSON schema: )?", "", cause)[:400]
        raise Unenforceable(f"'pattern' is not a regular language: {cause}" if "regex" in cause else cause)
