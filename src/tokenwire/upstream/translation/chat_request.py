"""A `Request` as the body of a streamed chat completion."""

from collections.abc import Iterator
from itertools import takewhile

from tokenwire.core.errors import unsupported
from tokenwire.core.json import Json
from tokenwire.core.request import AnswerFormat, Conversation, Message, Request, Tool, ToolCall
from tokenwire.upstream.translation.cache import Recollection


def chat_body(request: Request, model: str, recalled: Recollection) -> Json:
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
        "messages": list(_messages(conversation.messages, recalled)),
        **_tool_fields(conversation),
        **({"continue_final_message": True, "add_generation_prompt": False} if _is_prefilled(conversation) else {}),
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def _is_prefilled(conversation: Conversation) -> bool:
    if conversation.continue_last is False or not conversation.messages:
        return False
    last = conversation.messages[-1]
    return last.role == "assistant" and bool(last.content) and not last.tool_calls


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


def _messages(messages: list[Message], recalled: Recollection) -> Iterator[Json]:
    # Many chat templates take one system message only.
    opening = list(takewhile(lambda message: message.role == "system" and not message.attachments, messages))
    if opening:
        yield {"role": "system", "content": "\n\n".join(message.content for message in opening)}
    # Only a user message may hold attachments, and nothing may stand between a call and its result.
    carried: list[Json] = []
    for message in messages[len(opening) :]:
        if message.role == "user":
            yield _user(message, carried)
            carried = []
            continue
        if carried and message.role != "tool":
            yield {"role": "user", "content": carried}
            carried = []
        if message.attachments:
            source = (
                f"the result of {message.tool_call_id}" if message.role == "tool" else f"the {message.role} message"
            )
            carried += [_text(f"Attached to {source}:"), *message.attachments]
        yield _not_a_user(message, recalled)
    if carried:
        yield {"role": "user", "content": carried}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _user(message: Message, carried: list[Json]) -> Json:
    content: str | list[Json] = message.content
    if carried or message.attachments:
        content = [*carried, *([_text(message.content)] if message.content else []), *message.attachments]
    return {"role": "user", "content": content, **({"name": message.name} if message.name else {})}


def _not_a_user(message: Message, recalled: Recollection) -> Json:
    if message.role == "tool":
        content = message.content or ("The result is attached below." if message.attachments else "")
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}
    fields: Json = {"role": message.role, "content": message.content}
    if message.name:
        fields["name"] = message.name
    if message.reasoning:
        fields[recalled.reasoning_field] = message.reasoning
    if message.tool_calls:
        fields |= {"content": message.content or None, "tool_calls": []}
    for call in message.tool_calls:
        opaque = recalled.opaque(call.id, call.name)
        fields["tool_calls"].append(_call(call, opaque.get("call", {})))
        fields |= opaque.get("message", {})
    return fields


def _call(call: ToolCall, opaque: Json) -> Json:
    function = {**opaque.get("function", {}), "name": call.name, "arguments": call.arguments or "{}"}
    return {**opaque, "id": call.id, "type": "function", "function": function}
