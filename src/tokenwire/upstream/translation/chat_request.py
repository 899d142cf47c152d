"""A `Request` as the body of a streamed chat completion."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from tokenwire.core.errors import unsupported
from tokenwire.core.history import Step, pair_results
from tokenwire.core.json import Json
from tokenwire.core.log import warn_once
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import (
    AnswerFormat,
    AudioPart,
    ContentPart,
    Conversation,
    FilePart,
    ImagePart,
    Message,
    Request,
    TextPart,
    Tool,
)

_NO_RESULT = "No result: the call was not completed."
NO_CONTENT = "(empty)"
_NOT_IN_A_NAME = re.compile(r"[^\w.\-]", re.ASCII)


def chat_body(request: Request, model: str, reasoning_field: str) -> Json:
    """The body to send. Earlier turns' reasoning goes under `reasoning_field`."""
    conversation = request.input
    if not isinstance(conversation, Conversation):
        raise unsupported("prompt", "A raw prompt cannot be translated to a chat completion.")
    optional = {
        "model": model or None,
        "n": request.n if request.n > 1 else None,
        # Servers refuse a limit of 0, or take it for none.
        "max_tokens": 1 if request.max_tokens == 0 else request.max_tokens,
        "stop": list(request.stop) or None,
        "logprobs": True if request.top_logprobs is not None else None,
        "top_logprobs": request.top_logprobs or None,
        "response_format": conversation.answer_format and _response_format(conversation.answer_format),
        "reasoning_effort": conversation.reasoning_effort,
        "chat_template_kwargs": conversation.template_variables or None,
        **{name: getattr(request.sampling, name) for name in sorted(request.stated)},
    }
    return {
        **{name: value for name, value in optional.items() if value is not None},
        "messages": list(_messages(conversation.messages, reasoning_field)),
        **_tool_fields(conversation),
        **({"continue_final_message": True, "add_generation_prompt": False} if _is_prefilled(conversation) else {}),
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def _is_prefilled(conversation: Conversation) -> bool:
    if conversation.continue_last is False or not conversation.messages:
        return False
    last = conversation.messages[-1]
    return last.role == "assistant" and bool(last.text) and not last.tool_calls


def _response_format(answer: AnswerFormat) -> Json:
    if answer.schema is None:
        return {"type": "json_object"}
    schema = {"name": "response", "schema": answer.schema, "strict": answer.strict}
    return {"type": "json_schema", "json_schema": schema}


def _tool_fields(conversation: Conversation) -> Json:
    if not conversation.tools:
        return {}
    fields: Json = {"tools": [_tool(tool) for tool in conversation.tools]}
    if conversation.named_tool:
        fields["tool_choice"] = {"type": "function", "function": {"name": conversation.named_tool}}
    elif conversation.tool_choice != "auto":
        fields["tool_choice"] = conversation.tool_choice
    if not conversation.parallel_calls:
        fields["parallel_tool_calls"] = False
    return fields


def _tool(tool: Tool) -> Json:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function | ({"strict": True} if tool.strict else {})}


def _messages(messages: list[Message], reasoning_field: str) -> Iterator[Json]:
    """The messages in a form that strict upstreams take: each call has one result, and each result has a call."""
    # Many chat templates take one system message only.
    opening = list(takewhile(lambda message: message.role == "system" and not message.has_media, messages))
    if opening:
        yield {"role": "system", "content": "\n\n".join(message.text for message in opening)}
    # Only a user message may hold media, and nothing may stand between a call and its result.
    carried: list[ContentPart] = []
    for step in pair_results(messages[len(opening) :]):
        checkpoint()
        message = _orphan_as_user(step.message) if step.message.role == "tool" else step.message
        if message.role == "user":
            yield _user([*carried, *message.parts], message.name) | message.extra
            carried = []
            continue
        if carried:
            yield _user(carried)
        text, carried = _split_at_media(message, f"the {message.role} message")
        fields: Json = {"role": message.role, "content": text or (None if message.tool_calls else NO_CONTENT)}
        fields |= _filled({"name": message.name, reasoning_field: message.reasoning})
        calls = _calls(message)
        yield fields | _filled({"tool_calls": calls}) | message.extra
        for call_id, result in _results(step, calls):
            text, rest = _split_at_media(result, f"the result of {call_id}")
            carried += rest
            content = text or ("The result is attached below." if rest else "")
            yield {"role": "tool", "tool_call_id": call_id, "content": content}
    if carried:
        yield _user(carried)


def _filled(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def _orphan_as_user(result: Message) -> Message:
    warn_once("Sending a tool result that answers no call as a user message")
    return Message("user", [TextPart(f"Result of {result.name or 'tool'}:"), *result.parts])


def _split_at_media(message: Message, source: str) -> tuple[str, list[ContentPart]]:
    """The text that a message starts with, and the rest in its order, for a user message to carry."""
    if not message.has_media:
        return message.text, []
    leading = list(takewhile(lambda part: isinstance(part, TextPart), message.parts))
    return replace(message, content=leading).text, [TextPart(f"Attached to {source}:"), *message.parts[len(leading) :]]


def _user(parts: list[ContentPart], name: str | None = None) -> Json:
    message = Message("user", parts)
    content = list(map(_part, parts)) if message.has_media else message.text or NO_CONTENT
    return _filled({"role": "user", "content": content, "name": name})


def _part(part: ContentPart) -> Json:
    match part:
        case TextPart():
            return {"type": "text", "text": part.text}
        case ImagePart():
            detail = "high" if part.detail == "original" else part.detail  # The most that chat completions has.
            return {"type": "image_url", "image_url": _filled({"url": part.url, "detail": detail})}
        case FilePart():
            file = {"file_id": part.id, "file_data": part.data, "filename": part.name}
            return {"type": "file", "file": _filled(file)}
        case AudioPart():
            return {"type": "input_audio", "input_audio": {"data": part.data, "format": part.format}}


def _calls(message: Message) -> list[Json]:
    calls, taken = [], set()
    for position, call in enumerate(message.tool_calls):
        checkpoint()
        call_id = f"{call.id}_{position}" if call.id in taken else call.id
        taken.add(call_id)
        function = {"name": _NOT_IN_A_NAME.sub("_", call.name), "arguments": _as_object(call.arguments)}
        function = call.extra.get("function", {}) | function
        calls.append({**call.extra, "id": call_id, "type": "function", "function": function})
    return calls


def _as_object(arguments: str) -> str:
    """Arguments that parse as an object. Servers parse past calls, and one that was cut short would be a 400."""
    if arguments.strip() in ("", "null"):
        return "{}"
    with suppress(ValueError, RecursionError):
        msgspec.json.decode(arguments, type=msgspec.Raw)  # Checks the text and builds nothing.
        if arguments.lstrip().startswith("{"):
            return arguments
    warn_once("Wrapping a past call's arguments, which are not a JSON object")
    return json.dumps({"arguments": arguments}, ensure_ascii=False)


def _results(step: Step, calls: list[Json]) -> Iterator[tuple[str, Message]]:
    """One result for each call, with the call's id."""
    for position, results in step.results.items():
        yield calls[position]["id"], Message("tool", [part for result in results for part in result.parts])
    for position, call in enumerate(calls):
        if position not in step.results:
            warn_once("Adding a note as the result of a call that has none")
            yield call["id"], Message("tool", _NO_RESULT)
