"""A Messages request."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, field

from tokenwire.core.errors import unsupported
from tokenwire.core.json import Json
from tokenwire.core.request import AnswerFormat, Conversation, Request
from tokenwire.dialects.base import Options, ParsedRequest
from tokenwire.dialects.body import invalid, report_unknown, typed
from tokenwire.dialects.content import report_dropped
from tokenwire.dialects.messages.encode import MessageEncoder, ThinkingDisplay
from tokenwire.dialects.messages.history import read_history
from tokenwire.dialects.messages.tools import GivenTool, ToolChoice, read_tools
from tokenwire.dialects.parameters import MAX_STOPS, SamplingParameters, Stop, stated_sampling, token_limit
from tokenwire.dialects.tools import Effort, check_tools

_WITHOUT_EFFECT = {"metadata", "cache_control", "service_tier", "inference_geo", "speed", "betas", "anthropic_version"}
_DROPPED = {"context_management", "container", "mcp_servers", "fallbacks", "resumption"}


class _Thinking(Struct):
    type: Literal["enabled", "adaptive", "disabled", "between_tools"]
    budget_tokens: Annotated[int, Meta(ge=0)] | None = None
    display: str | None = None

    @property
    def off(self) -> bool:
        return self.type in ("disabled", "between_tools")


class _Format(Struct):
    type: Literal["json_schema"]
    schema: Json


class _Output(Struct):
    effort: Effort | None = None
    format: _Format | None = None
    task_budget: Json | None = None


class _Thread(Struct):
    type: str


class _Prompt(Struct, kw_only=True):
    """All that counting tokens needs."""

    messages: Annotated[list[Json], Meta(min_length=1)]
    model: str | None = None
    system: str | list[Any] = ""
    tools: list[GivenTool] = field(default_factory=list)
    tool_choice: ToolChoice = field(default_factory=ToolChoice)
    thinking: _Thinking | None = None
    output_config: _Output = field(default_factory=_Output)
    output_format: _Format | None = None
    thread: _Thread | None = None


class _Body(_Prompt, kw_only=True):
    max_tokens: int
    compaction: Json | None = None
    stream: bool = False
    stop_sequences: Annotated[list[Stop], Meta(max_length=MAX_STOPS)] = field(default_factory=list)


def parse(body: Json, options: Options) -> ParsedRequest:
    given = typed(body, _Body)
    if given.compaction is not None:
        raise unsupported("compaction", "'compaction' is not supported here. Ask the model for a summary.")
    _report_others(body)
    request = Request(
        model=given.model,
        input=_conversation(given),
        sampling=typed(body, SamplingParameters).sampling,
        stated=stated_sampling(body),
        max_tokens=token_limit(given.max_tokens, "max_tokens", least=0),
        stop=tuple(filter(None, given.stop_sequences)),
    )
    return ParsedRequest(request, given.stream, partial(MessageEncoder, _display(given.thinking)))


def parse_count(body: Json) -> Request:
    given = typed(body, _Prompt)
    _report_others(body)
    return Request(given.model, _conversation(given))


def _report_others(body: Json) -> None:
    known = (*_Body.__struct_fields__, *SamplingParameters.__struct_fields__)
    others = {name for name in body if body[name] is not None}.difference(known)
    for name in others & _DROPPED:
        report_dropped("field", name)
    report_unknown(others - _DROPPED - _WITHOUT_EFFECT)


def _conversation(given: _Prompt) -> Conversation:
    if given.thread and given.thread.type != "create":
        raise unsupported("thread", "This server holds no threads. Send the whole conversation.")
    if given.thread:
        report_dropped("field", "thread")
    if given.output_config.task_budget:
        report_dropped("field", "task_budget")
    choice = given.tool_choice
    tools = read_tools(given.tools, given.messages, choice)
    check_tools(tools, choice.mode, choice.named)
    messages, answer_format = read_history(given.system, given.messages), _answer_format(given)
    prefilled = messages[-1].role == "assistant" and not messages[-1].tool_calls
    if prefilled and answer_format:
        raise invalid("messages", "a last assistant turn cannot be continued under an output format")
    return Conversation(
        messages,
        tools,
        choice.mode,
        choice.named,
        parallel_calls=not choice.disable_parallel_tool_use,
        answer_format=answer_format,
        reasoning_effort=_effort(given),
        continue_last=prefilled or None,
    )


def _answer_format(given: _Prompt) -> AnswerFormat | None:
    if given.output_config.format:
        return AnswerFormat(given.output_config.format.schema, "output_config.format.schema")
    return AnswerFormat(given.output_format.schema, "output_format.schema") if given.output_format else None


def _effort(given: _Prompt) -> str | None:
    thinking = given.thinking
    if thinking and thinking.off:
        return "none"
    effort = next(_turn_efforts(given.messages), given.output_config.effort)
    if effort or not thinking or thinking.type == "adaptive":
        return effort
    budget = thinking.budget_tokens
    return "medium" if budget is None else "low" if budget < 4096 else "medium" if budget < 16384 else "high"


def _turn_efforts(turns: list[Json]) -> Iterator[Effort]:
    """The efforts that turns set, newest first."""
    for turn in reversed(turns):
        match turn.get("output_config"):
            case {"effort": effort} if effort in get_args(Effort):
                yield effort
            case {"effort": str(unknown)}:
                report_dropped("effort", unknown)


def _display(thinking: _Thinking | None) -> ThinkingDisplay:
    if thinking and thinking.off:
        return "none"
    return "omitted" if thinking and thinking.display == "omitted" else "shown"
