"""A `Request` as the body of a streamed Responses request. The upstream is asked to store nothing."""

from collections.abc import Iterator
from mimetypes import guess_type

from tokenwire.core.errors import unsupported
from tokenwire.core.json import Json
from tokenwire.core.log import warn_once
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import (
    AnswerFormat,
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
from tokenwire.upstream.translation import writing
from tokenwire.upstream.translation.writing import NO_CONTENT, Recipient, filled, plain_name

REASONING_ITEMS = {"reasoning": ("id", "summary", "content", "encrypted_content")}
ENCRYPTED_REASONING = "reasoning.encrypted_content"
_SAMPLING = ("temperature", "top_p")


def responses_body(request: Request, recipient: Recipient) -> Json:
    """The body to send. The API has no stop strings, so the answer's reader watches for them."""
    conversation = writing.conversation_of(request)
    if writing.is_prefilled(conversation):
        if conversation.continue_last:
            message = "This model's upstream has the Responses API, which cannot continue an assistant's message."
            raise unsupported("messages", f"{message} End with a user's message.")
        warn_once("Translation starts a new turn after a last assistant message: the Responses API has no prefill.")
    answer, effort = conversation.answer_format, conversation.reasoning_effort
    opening, rest = writing.split_system(conversation.messages)
    # The input may not be empty, and JSON mode looks only there for the word that it requires.
    if not rest or (answer and answer.schema is None):
        opening, rest = [], conversation.messages
    logprobs = ["message.output_text.logprobs"] if request.top_logprobs is not None else []
    optional = {
        "model": recipient.model,
        "instructions": "\n\n".join(message.text for message in opening),
        "max_output_tokens": None if request.max_tokens is None else max(request.max_tokens, 1),
        "top_logprobs": request.top_logprobs,
        "text": answer and {"format": _format(answer)},
        # Without a summary, the caller would see none of the reasoning that it asked for.
        "reasoning": effort and {"effort": effort, **({} if effort == "none" else {"summary": "auto"})},
    }
    return {
        **filled(optional),
        "input": list(_items(rest, recipient.issuer)) or [_message("user", NO_CONTENT)],
        **_tool_fields(conversation),
        **writing.sampling_fields(request, "Responses", _SAMPLING),
        "include": [ENCRYPTED_REASONING, *logprobs],
        "store": False,
        "stream": True,
    }


def _format(answer: AnswerFormat) -> Json:
    if answer.schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "name": "response", "schema": answer.schema, "strict": answer.strict}


def _tool_fields(conversation: Conversation) -> Json:
    if not conversation.tools:
        return {}
    fields: Json = {"tools": list(map(_tool, conversation.tools))}
    if conversation.named_tool:
        fields["tool_choice"] = {"type": "function", "name": plain_name(conversation.named_tool)}
    elif conversation.tool_choice != "auto":
        fields["tool_choice"] = conversation.tool_choice
    if not conversation.parallel_calls:
        fields["parallel_tool_calls"] = False
    return fields


def _tool(tool: Tool) -> Json:
    parameters = {"type": "object", "properties": {}, **tool.parameters}
    # Left out, `strict` is true in this API, and every optional argument becomes a required one.
    fields = {"type": "function", "name": plain_name(tool.name), "parameters": parameters, "strict": tool.strict}
    return fields | filled({"description": tool.description})


def _items(history: list[Message], issuer: str) -> Iterator[Json]:
    """Only reasoning has an id. On any other item, one would name something that the upstream has not stored."""
    for message, results in writing.turns(history, strict_ids=True):
        if message.role != "assistant":
            yield _message("user" if message.has_media else message.role, _content(message) or NO_CONTENT)
            continue
        text = [_message("assistant", said)] if (said := writing.answer_text(message)) else []
        yield from writing.with_reasoning(message, issuer, text, list(map(_call, message.tool_calls)), REASONING_ITEMS)
        for call_id, result in results:
            yield {"type": "function_call_output", "call_id": call_id, "output": _content(result)}


def _message(role: str, content: str | list[Json]) -> Json:
    return {"type": "message", "role": role, "content": content}


def _call(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": plain_name(call.name), "arguments": call.arguments}


def _content(message: Message) -> str | list[Json]:
    return list(map(_part, message.parts)) if message.has_media else message.text


def _part(part: ContentPart) -> Json:
    checkpoint()
    match part:
        case TextPart():
            return {"type": "input_text", "text": part.text}
        case ImagePart():
            return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
        case FilePart(data=str(data)):
            name = part.name or "document.pdf"
            url = data if data.startswith("data:") else f"data:{guess_type(name)[0] or 'text/plain'};base64,{data}"
            return {"type": "input_file", "filename": name, "file_data": url}
        case FilePart():
            return {"type": "input_file", "file_id": part.id}
        case _:
            return _part(writing.unreadable(part, "the Responses API takes no audio"))
