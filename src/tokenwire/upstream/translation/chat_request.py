"""A `Request` as the body of a streamed chat completion."""

import re
from collections.abc import Iterator
from itertools import takewhile

from msgspec.structs import replace

from tokenwire.core.json import Json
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
    ToolCall,
)
from tokenwire.upstream.translation.writing import (
    NO_CONTENT,
    Recipient,
    conversation_of,
    filled,
    is_prefilled,
    split_system,
    turns,
)

_NOT_IN_A_NAME = re.compile(r"[^\w.\-]", re.ASCII)


def chat_body(request: Request, recipient: Recipient) -> Json:
    conversation = conversation_of(request)
    optional = {
        "model": recipient.model or None,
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
        "messages": list(_messages(conversation.messages, recipient.reasoning_field)),
        **_tool_fields(conversation),
        **({"continue_final_message": True, "add_generation_prompt": False} if is_prefilled(conversation) else {}),
        "stream": True,
        "stream_options": {"include_usage": True},
    }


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
    opening, rest = split_system(messages)
    if opening:
        yield {"role": "system", "content": "\n\n".join(message.text for message in opening)}
    # Only a user message may hold media, and nothing may stand between a call and its result.
    carried: list[ContentPart] = []
    for message, results in turns(rest):
        if message.role == "user":
            yield _user([*carried, *message.parts], message.name) | message.extra
            carried = []
            continue
        if carried:
            yield _user(carried)
        text, carried = _split_at_media(message, f"the {message.role} message")
        fields: Json = {"role": message.role, "content": text or (None if message.tool_calls else NO_CONTENT)}
        fields |= filled({"name": message.name, reasoning_field: message.reasoning})
        yield fields | filled({"tool_calls": list(map(_call, message.tool_calls))}) | message.extra
        for call_id, result in results:
            text, media = _split_at_media(result, f"the result of {call_id}")
            carried += media
            content = text or ("The result is attached below." if media else "")
            yield {"role": "tool", "tool_call_id": call_id, "content": content}
    if carried:
        yield _user(carried)


def _split_at_media(message: Message, source: str) -> tuple[str, list[ContentPart]]:
    """The text that a message starts with, and the rest in its order, for a user message to carry."""
    if not message.has_media:
        return message.text, []
    leading = list(takewhile(lambda part: isinstance(part, TextPart), message.parts))
    return replace(message, content=leading).text, [TextPart(f"Attached to {source}:"), *message.parts[len(leading) :]]


def _user(parts: list[ContentPart], name: str | None = None) -> Json:
    message = Message("user", parts)
    content = list(map(_part, parts)) if message.has_media else message.text or NO_CONTENT
    return filled({"role": "user", "content": content, "name": name})


def _part(part: ContentPart) -> Json:
    match part:
        case TextPart():
            return {"type": "text", "text": part.text}
        case ImagePart():
            detail = "high" if part.detail == "original" else part.detail  # The most that chat completions has.
            return {"type": "image_url", "image_url": filled({"url": part.url, "detail": detail})}
        case FilePart():
            file = {"file_id": part.id, "file_data": part.data, "filename": part.name}
            return {"type": "file", "file": filled(file)}
        case AudioPart():
            return {"type": "input_audio", "input_audio": {"data": part.data, "format": part.format}}


def _call(call: ToolCall) -> Json:
    function = call.extra.get("function", {}) | {
        "name": _NOT_IN_A_NAME.sub("_", call.name),
        "arguments": call.arguments,
    }
    return {**call.extra, "id": call.id, "type": "function", "function": function}
