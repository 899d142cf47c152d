"""A Messages request."""

from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from tokenwire.core.errors import unsupported
from tokenwire.core.request import AnswerFormat, Conversation, Request, Sampling, Tool
from tokenwire.dialects.base import Call, Json, Options
from tokenwire.dialects.body import convert, invalid, report_unknown, typed
from tokenwire.dialects.messages.content import Blocks
from tokenwire.dialects.messages.dropped import report_dropped
from tokenwire.dialects.messages.encode import PING, MessageEncoder, ThinkingDisplay
from tokenwire.dialects.messages.history import Turn, read_history
from tokenwire.dialects.parameters import MAX_STOPS, Fraction, Stop, stated_sampling
from tokenwire.dialects.tools import Effort, check_tools

_WITHOUT_EFFECT = {"metadata", "cache_control", "service_tier", "inference_geo", "speed", "betas", "anthropic_version"}
_DROPPED = {"context_management", "container", "mcp_servers"}


class _Tool(Struct):
    type: str | None = None
    name: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    input_examples: list[Json] | None = None
    strict: bool | None = None


class _Choice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class _Thinking(Struct):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: Annotated[int, Meta(ge=0)] | None = None
    display: str | None = None


class _Format(Struct):
    type: Literal["json_schema"]
    schema: Json


class _Output(Struct):
    effort: Effort | None = None
    format: _Format | None = None


class _Prompt(Struct, kw_only=True):
    """All that counting tokens needs."""

    messages: Annotated[list[Turn], Meta(min_length=1)]
    model: str | None = None
    system: Blocks = ""
    tools: list[_Tool] = field(default_factory=list)
    tool_choice: _Choice = field(default_factory=_Choice)
    thinking: _Thinking | None = None
    output_config: _Output = field(default_factory=_Output)
    output_format: _Format | None = None


class _Body(_Prompt, kw_only=True):
    max_tokens: Annotated[int, Meta(ge=1)]
    stream: bool = False
    stop_sequences: Annotated[list[Stop], Meta(max_length=MAX_STOPS)] = field(default_factory=list)
    temperature: Annotated[float, Meta(ge=0, le=2)] = 1.0
    top_p: Fraction = 1.0
    top_k: Annotated[int, Meta(ge=0, lt=2**31)] = 0


def parse(body: Json, options: Options) -> Call:
    given = typed(body, _Body)
    _report_others(body)
    request = Request(
        model=given.model,
        input=_conversation(given),
        sampling=Sampling(temperature=given.temperature, top_p=given.top_p, top_k=given.top_k),
        stated=stated_sampling(body).intersection(_Body.__struct_fields__),
        max_tokens=given.max_tokens,
        stop=tuple(filter(None, given.stop_sequences)),
    )
    return Call(request, given.stream, partial(MessageEncoder, _display(given.thinking)), PING)


def parse_count(body: Json) -> Request:
    given = typed(body, _Prompt)
    _report_others(body)
    return Request(given.model, _conversation(given))


def _report_others(body: Json) -> None:
    others = {name for name in body if body[name] is not None}.difference(_Body.__struct_fields__)
    for name in others & _DROPPED:
        report_dropped("field", name)
    report_unknown(others - _DROPPED - _WITHOUT_EFFECT)


def _conversation(given: _Prompt) -> Conversation:
    choice = given.tool_choice
    named = convert(choice.name, str, "tool_choice.name") if choice.type == "tool" else None
    mode: Literal["none", "auto", "required"] = "required"
    if choice.type == "none" or choice.type == "auto":
        mode = choice.type
    tools = _tools(given.tools, mode == "required", named)
    check_tools(tools, mode, named)
    messages, answer_format = read_history(given.system, given.messages), _answer_format(given)
    prefilled = messages[-1].role == "assistant" and not messages[-1].tool_calls
    if prefilled and answer_format:
        raise invalid("messages", "a last assistant turn cannot be continued under an output format")
    return Conversation(
        messages,
        tools,
        mode,
        named,
        parallel_calls=not choice.disable_parallel_tool_use,
        answer_format=answer_format,
        reasoning_effort=_effort(given),
        continue_last=prefilled or None,
    )


def _tools(given: list[_Tool], must_call: bool, named: str | None) -> list[Tool]:
    """The client's own tools. Those that Anthropic defines or runs come with no schema to show a model."""
    tools = []
    for index, tool in enumerate(given):
        param = f"tools[{index}]"
        if tool.type not in (None, "custom"):
            if named is not None and named == tool.name:
                raise unsupported(param, f"'tool_choice' asks for {tool.type[:40]!r}, a tool that only Anthropic has.")
            report_dropped("tool", tool.type)
            continue
        if tool.name is None or tool.input_schema is None:
            raise invalid(param, "a tool needs 'name' and 'input_schema'")
        if tool.input_examples:
            report_dropped("field", "input_examples")
        tools.append(
            Tool(tool.name, tool.description or "", tool.input_schema, bool(tool.strict), f"{param}.input_schema")
        )
    if must_call and given and not tools:
        raise unsupported("tool_choice", "'tool_choice' asks for a call, and only Anthropic has the tools offered.")
    return tools


def _answer_format(given: _Prompt) -> AnswerFormat | None:
    if given.output_config.format:
        return AnswerFormat(given.output_config.format.schema, "output_config.format.schema")
    return AnswerFormat(given.output_format.schema, "output_format.schema") if given.output_format else None


def _effort(given: _Prompt) -> str | None:
    thinking = given.thinking
    if thinking and thinking.type == "disabled":
        return "none"
    if given.output_config.effort or not thinking or thinking.type == "adaptive":
        return given.output_config.effort
    budget = thinking.budget_tokens
    return "medium" if budget is None else "low" if budget < 4096 else "medium" if budget < 16384 else "high"


def _display(thinking: _Thinking | None) -> ThinkingDisplay:
    if thinking and thinking.type == "disabled":
        return "none"
    return "omitted" if thinking and thinking.display == "omitted" else "shown"
