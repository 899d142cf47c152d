"""A chat completion request."""

from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from tokenwire.core.errors import unsupported
from tokenwire.core.json import Json
from tokenwire.core.request import AnswerFormat, Conversation, Message, Request, Tool
from tokenwire.dialects.base import Options, ParsedRequest
from tokenwire.dialects.body import convert, invalid
from tokenwire.dialects.chat.encode import ChatEncoder
from tokenwire.dialects.content import Location, string
from tokenwire.dialects.history import MessageBuilder, last_results, question_index, read_roles
from tokenwire.dialects.parameters import Parameters, TopLogprobs, read_parameters, stated_sampling, token_limit
from tokenwire.dialects.tools import Effort, check_tools


class _Function(Struct):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None

    def tool(self, param: str) -> Tool:
        return Tool(self.name, self.description or "", self.parameters or {}, bool(self.strict), f"{param}.parameters")


class _Tool(Struct):
    type: str = "function"
    function: _Function | None = None


class _Allowed(Struct):
    tools: list[_Tool]
    mode: Literal["auto", "required"] = "auto"


class _ToolChoice(Struct):
    function: _Function | None = None
    name: str | None = None
    allowed_tools: _Allowed | None = None


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Json | None = None
    schema: Json | None = None


class _Body(Parameters, kw_only=True):
    messages: Annotated[list[Json], Meta(min_length=1)]
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    tools: list[_Tool] = field(default_factory=list)
    tool_choice: Literal["none", "auto", "required", "any"] | _ToolChoice | None = None
    parallel_tool_calls: bool = True
    functions: list[_Function] = field(default_factory=list)
    function_call: Literal["none", "auto"] | _ToolChoice | None = None
    response_format: _Format | None = None
    reasoning_effort: Effort | None = None
    chat_template_kwargs: Json = field(default_factory=dict)
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None


def parse(body: Json, options: Options) -> ParsedRequest:
    given = read_parameters(body, _Body)
    if given.top_logprobs and not given.logprobs:
        raise invalid("top_logprobs", "it needs 'logprobs' set to true")
    older_limit = token_limit(given.max_tokens, "max_tokens")
    request = Request(
        model=given.model,
        input=_conversation(given),
        sampling=given.sampling,
        stated=stated_sampling(body),
        n=given.n,
        max_tokens=token_limit(given.max_completion_tokens, "max_completion_tokens") or older_limit,
        stop=given.stops,
        prediction=given.predicted_text,
        top_logprobs=given.top_logprobs if given.logprobs else None,
    )
    encoder = partial(ChatEncoder, request, options, given.include_usage, bool(given.functions))
    return ParsedRequest(request, given.stream, encoder)


def _conversation(given: _Body) -> Conversation:
    if given.tools and given.functions:
        raise invalid("functions", "it cannot be used with 'tools'")
    tools = [function.tool(f"functions[{index}]") for index, function in enumerate(given.functions)]
    tools += [
        _function(tool, f"tools[{index}]").tool(f"tools[{index}].function") for index, tool in enumerate(given.tools)
    ]
    param = "tool_choice" if given.tool_choice else "function_call"
    choice, named = given.tool_choice or given.function_call or "auto", None
    if isinstance(choice, _ToolChoice) and choice.allowed_tools:
        allowed = {_function(tool, param).name for tool in choice.allowed_tools.tools}
        tools, choice = [tool for tool in tools if tool.name in allowed], choice.allowed_tools.mode
    elif isinstance(choice, _ToolChoice):
        named = choice.function.name if choice.function else choice.name or ""
        choice = "required"
    mode = "required" if choice == "any" else choice
    check_tools(tools, mode, named, param)
    messages, continue_last = _messages(given.messages), given.continue_final_message
    if continue_last is None and given.add_generation_prompt is not None:
        continue_last = not given.add_generation_prompt
        if continue_last and messages[-1].role != "assistant":
            raise invalid("add_generation_prompt", "it can be false only to continue a last assistant message")
    return Conversation(
        messages,
        tools,
        mode,
        named,
        parallel_calls=given.parallel_tool_calls and not given.functions,
        answer_format=_answer_format(given.response_format),
        reasoning_effort=given.reasoning_effort,
        template_variables=given.chat_template_kwargs,
        continue_last=continue_last,
    )


def _messages(given: list[Json]) -> list[Message]:
    roles = read_roles(given)
    question, results = question_index(roles), last_results(roles)
    messages = []
    for index, (message, role) in enumerate(zip(given, roles, strict=True)):
        builder = MessageBuilder(role, index)
        builder.add(message, Location(f"messages[{index}]", index == question, index in results))
        messages += builder.build("\n", "\n")
    return messages


def _function(tool: _Tool, param: str) -> _Function:
    if tool.type != "function":
        raise unsupported(
            f"{param}.type", f"Only function tools work here, and '{param}' is of type {tool.type[:40]!r}."
        )
    if tool.function is None:
        raise invalid(f"{param}.function", "a function tool needs it")
    return tool.function


def _answer_format(given: _Format | None) -> AnswerFormat | None:
    if given is None or given.type == "text":
        return None
    if given.json_schema is None and (given.schema is not None or given.type == "json_object"):
        return AnswerFormat(given.schema, "response_format.schema", strict=False)  # llama.cpp's spelling.
    param = "response_format.json_schema.schema"
    fields = given.json_schema or {}
    if (schema := fields.get("schema")) is None:
        raise invalid(param, "a json_schema format needs it")
    described = {"description": text} if (text := string(fields, "description")) else {}
    return AnswerFormat(described | convert(schema, Json, param), param, fields.get("strict") is True)
