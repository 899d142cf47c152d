"""A request for a response."""

from functools import partial
from typing import Any, Literal, NamedTuple

from msgspec import Struct, field

from tokenwire.core.errors import ApiError, unsupported
from tokenwire.core.json import Json
from tokenwire.core.record import warn
from tokenwire.core.request import AnswerFormat, Conversation, Message, Request
from tokenwire.dialects.base import Options, ParsedRequest
from tokenwire.dialects.body import invalid, typed
from tokenwire.dialects.content import report_dropped, string
from tokenwire.dialects.parameters import Parameters, TopLogprobs, read_parameters, stated_sampling, token_limit
from tokenwire.dialects.responses.encode import ResponseContext, ResponseEncoder
from tokenwire.dialects.responses.history import as_messages
from tokenwire.dialects.responses.items import TOOL_LISTS, as_item, new_id, read_item, referred_id
from tokenwire.dialects.responses.toolbox import Mode, Toolbox
from tokenwire.dialects.tools import Effort

_REFUSED = {
    "conversation": "Conversation objects are not supported here. Use 'previous_response_id', or send the history.",
    "prompt": "Stored prompts are not supported here. Send the text as 'instructions'.",
    "context_management": "Compaction is not supported here. Leave out 'context_management'.",
    "moderation": "Moderation is not supported here. Leave it out.",
    "messages": "The Responses API takes 'input' in place of 'messages'.",
    "max_tokens": "The Responses API takes 'max_output_tokens' in place of 'max_tokens'.",
    "max_completion_tokens": "The Responses API takes 'max_output_tokens' in place of 'max_completion_tokens'.",
    "response_format": "The Responses API takes 'text.format' in place of 'response_format'.",
    "reasoning_effort": "The Responses API takes 'reasoning.effort' in place of 'reasoning_effort'.",
}
_WITHOUT_EFFECT = ("client_metadata", "prompt_cache_options")

Detail = Literal["auto", "concise", "detailed", "none"]


class Recalled(NamedTuple):
    """What the store holds of a request's references."""

    conversation: list[Json] | None
    """Every item up to the end of the previous response."""
    items: dict[str, Json]


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str | None = None
    description: str | None = None
    schema: Json | None = None
    strict: bool | None = None


class _Text(Struct):
    format: _Format | None = None
    verbosity: Literal["low", "medium", "high"] | None = None


class _Reasoning(Struct):
    effort: Effort | None = None
    summary: Detail | None = None
    generate_summary: Detail | None = None
    mode: Any = None
    context: Any = None


class _Referring(Struct):
    input: str | list[Any] | None = None
    previous_response_id: str | None = None


class _Body(Parameters, kw_only=True):
    input: str | list[Any] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    background: bool = False
    include: list[str] = field(default_factory=list)
    max_output_tokens: int | None = None
    max_tool_calls: int | None = None
    top_logprobs: TopLogprobs = 0
    tools: list[Json] = field(default_factory=list)
    tool_choice: Mode | Json = "auto"
    parallel_tool_calls: bool = True
    text: _Text = field(default_factory=_Text)
    reasoning: _Reasoning = field(default_factory=_Reasoning)
    truncation: Literal["auto", "disabled"] = "disabled"
    chat_template_kwargs: Json = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    user: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None


def references(body: Json) -> tuple[str | None, list[str]]:
    """The ids of the previous response and of the items that the server must fetch before it calls `parse`."""
    given = typed(body, _Referring)
    ids = (referred_id(item) for item in given.input if isinstance(item, dict)) if isinstance(given.input, list) else ()
    return given.previous_response_id, list(filter(None, ids))


def parse(body: Json, options: Options, recalled: Recalled | None = None) -> ParsedRequest:
    given = _read_body(body)
    earlier = _earlier(given.previous_response_id, recalled)
    inputs = _inputs(given.input, earlier, recalled)
    toolbox = Toolbox()
    tools = toolbox.add(given.tools, "tools")
    lists = (item.get("tools") for item in earlier + inputs if item["type"] in TOOL_LISTS)
    toolbox.add_found([tool for listed in lists if isinstance(listed, list) for tool in listed])
    offer = toolbox.offer(given.tool_choice)
    messages = [Message("system", given.instructions)] if given.instructions else []
    messages += as_messages(earlier, inputs)
    if not messages:
        raise invalid("input", "it holds no message")
    conversation = Conversation(
        messages,
        *offer,
        parallel_calls=given.parallel_tool_calls,
        answer_format=_answer_format(given.text.format),
        reasoning_effort=given.reasoning.effort,
        template_variables=given.chat_template_kwargs,
        continue_last=False,
    )
    logprobs = given.top_logprobs or "message.output_text.logprobs" in given.include
    request = Request(
        model=given.model,
        input=conversation,
        sampling=given.sampling,
        stated=stated_sampling(body),
        max_tokens=given.max_output_tokens,
        stop=given.stops,
        top_logprobs=given.top_logprobs if logprobs else None,
    )
    echo = _echo(given, tools, stored=given.store and options.keep_responses > 0)
    if given.background and not echo["store"]:
        cause = "this server stores none" if given.store else "'store' is false"
        raise unsupported("background", f"A background response must be stored, and {cause}.")
    context = ResponseContext(echo, toolbox, "reasoning.encrypted_content" in given.include, earlier, inputs)
    return ParsedRequest(request, given.stream, partial(ResponseEncoder, context))


def _read_body(body: Json) -> _Body:
    for name, advice in _REFUSED.items():
        if body.get(name):
            raise unsupported(name, advice)
    given = read_parameters({name: body[name] for name in body if name not in (*_REFUSED, *_WITHOUT_EFFECT)}, _Body)
    if given.input is None and not given.previous_response_id:
        raise ApiError("Missing required parameter: 'input'.", param="input", code="missing_required_parameter")
    given.max_output_tokens = token_limit(given.max_output_tokens, "max_output_tokens")
    if given.n != 1:
        raise unsupported("n", "A response has one answer. Leave out 'n'.")
    # Clients send these unasked, so a refusal would lock them out.
    if given.text.verbosity not in (None, "medium"):
        report_dropped("setting", "text.verbosity")
    if given.truncation == "auto":
        report_dropped("setting", "truncation")
    if given.reasoning.mode not in (None, "standard"):
        report_dropped("setting", "reasoning.mode")
    if given.reasoning.context not in (None, "auto"):
        report_dropped("setting", "reasoning.context")
    return given


def _not_stored(what: str, param: str, status: int, code: str | None, recalled: Recalled | None) -> ApiError:
    reason = "It was not stored with this key, was deleted or has expired" if recalled else "This server stores nothing"
    return ApiError(f"{what} not found. {reason}.", status=status, param=param, code=code)


def _earlier(response_id: str | None, recalled: Recalled | None) -> list[Json]:
    if not response_id:
        return []
    items = recalled.conversation if recalled else None
    if items is None:
        what = f"Previous response with id {response_id[:80]!r}"
        raise _not_stored(what, "previous_response_id", 400, "previous_response_not_found", recalled)
    return items


def _inputs(given: str | list[Any] | None, earlier: list[Json], recalled: Recalled | None) -> list[Json]:
    listed = [{"role": "user", "content": given}] if isinstance(given, str) else given or []
    found = recalled.items if recalled else {}
    taken = {item["id"] for item in earlier}
    items = []
    for index, each in enumerate(listed):
        is_last = index == len(listed) - 1
        if (entry := as_item(each, f"input[{index}]", is_last)) is None:
            continue
        if (reference := referred_id(entry)) and reference not in found:
            if is_last:
                raise _not_stored(f"Item with id {reference[:80]!r}", f"input[{index}].id", 404, None, recalled)
            continue  # A client that replays its history by reference would be refused on every later turn.
        item = read_item(found[reference] if reference else entry, f"input[{index}]", is_last)
        # Ids are the cursors of `input_items`, so none may come twice.
        if not string(item, "id") or item["id"] in taken:
            item["id"] = new_id(item["type"])
        taken.add(item["id"])
        items.append(item)
    if missing := len(listed) - len(items):
        warn(f"Left out {missing} of the input's references, whose items are null or not stored.")
    return items


def _answer_format(given: _Format | None) -> AnswerFormat | None:
    if given is None or given.type == "text":
        return None
    param = "text.format.schema"
    if given.type == "json_object":
        return AnswerFormat(None, param)
    if given.schema is None:
        raise invalid(param, "a json_schema format needs it")
    described = {"description": given.description} if given.description else {}
    return AnswerFormat(described | given.schema, param, bool(given.strict))


def _echoed_format(given: _Format) -> Json:
    if given.type != "json_schema":
        return {"type": given.type}
    described = {"description": given.description} if given.description else {}
    name = given.name or "response"
    return {"type": given.type, "name": name, **described, "schema": given.schema, "strict": bool(given.strict)}


def _echo(given: _Body, tools: list[Json], stored: bool) -> Json:
    summary = given.reasoning.summary or given.reasoning.generate_summary
    choice = given.tool_choice
    if isinstance(choice, dict):
        choice = {"type": "function", **({"mode": "auto"} if "tools" in choice else {}), **choice}
    return {
        "background": given.background,
        "frequency_penalty": given.frequency_penalty,
        "instructions": given.instructions,
        "max_output_tokens": given.max_output_tokens,
        "max_tool_calls": given.max_tool_calls,
        "metadata": given.metadata,
        "parallel_tool_calls": given.parallel_tool_calls,
        "presence_penalty": given.presence_penalty,
        "previous_response_id": given.previous_response_id or None,
        "prompt_cache_key": given.prompt_cache_key,
        "reasoning": {"effort": given.reasoning.effort, "summary": None if summary == "none" else summary},
        "safety_identifier": given.safety_identifier,
        "service_tier": "default",
        "store": stored,
        "temperature": given.temperature,
        "text": {"format": _echoed_format(given.text.format or _Format()), "verbosity": "medium"},
        "tool_choice": choice,
        "tools": tools,
        "top_logprobs": given.top_logprobs,
        "top_p": given.top_p,
        "truncation": "disabled",
        **({"user": given.user} if given.user else {}),
    }
