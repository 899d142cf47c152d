"""A `Request` as the body of a streamed Messages request."""

from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from tokenwire.core.errors import unsupported
from tokenwire.core.json import Json
from tokenwire.core.log import warn_once
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import (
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
from tokenwire.upstream.translation.writing import NO_CONTENT, Recipient, filled, plain_name, report_dropped

THINKING_BLOCKS = {"thinking": ("thinking", "signature"), "redacted_thinking": ("data",)}
_LEAST_BUDGET = 1024
_BUDGETS = {"minimal": _LEAST_BUDGET, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24000, "max": 32000}
_SAMPLING = ("temperature", "top_p", "top_k")
_ANY_OBJECT = "Answer with one JSON object and nothing else, and with no code fence around it."
# How each format starts in base64. Upstreams refuse an image whose stated type is wrong.
_IMAGE_TYPES = {"iVBOR": "image/png", "/9j/": "image/jpeg", "R0lGO": "image/gif", "UklGR": "image/webp"}
_PDF_START = "JVBER"


def messages_body(request: Request, recipient: Recipient) -> Json:
    """The body to send. The request must have a `max_tokens`."""
    conversation = writing.conversation_of(request)
    if request.top_logprobs is not None:
        raise unsupported("logprobs", "This model's upstream has the Messages API, which gives no logprobs.")
    opening, rest = writing.split_system(conversation.messages)
    system = _blocks(part for message in opening for part in message.parts)
    output: Json = {}
    if answer := conversation.answer_format:
        output = {"format": {"type": "json_schema", "schema": answer.schema or {"type": "object"}}}
        system += [] if answer.schema else [text_block(_ANY_OBJECT)]
    messages = _messages(rest, recipient.issuer, prefilled=writing.is_prefilled(conversation) and not answer)
    thinking = _thinking(conversation, request.max_tokens or 0, messages)
    optional = {
        "model": recipient.model,
        "system": system,
        "thinking": thinking,
        "output_config": output,
        # Upstreams refuse one of white space alone. The answer's reader watches for those.
        "stop_sequences": [stop for stop in request.stop if not stop.isspace()],
    }
    return {
        **filled(optional),
        "max_tokens": request.max_tokens,
        "messages": messages,
        **_tool_fields(conversation),
        **_sampling(request, thinks="budget_tokens" in thinking),
        "stream": True,
    }


def _sampling(request: Request, *, thinks: bool) -> Json:
    fields = writing.sampling_fields(request, "Messages", _SAMPLING)
    if fields.get("temperature", 0) > 1:
        warn_once("Translation lowers the temperature to 1, the most that the Messages API takes.")
        fields["temperature"] = 1.0
    # These two values turn their field off, and some models refuse `top_p` beside a temperature.
    fields = {name: value for name, value in fields.items() if (name, value) not in (("top_p", 1), ("top_k", 0))}
    if not thinks:
        return fields
    for name in fields.keys() - ({"temperature"} if fields.get("temperature") == 1 else set()):
        report_dropped(name, "the Messages API does not take it with thinking")
    return {}


def _thinking(conversation: Conversation, max_tokens: int, messages: list[Json]) -> Json:
    """Thinking on a budget, which most servers know. A model that only has adaptive thinking says so."""
    if (effort := conversation.reasoning_effort) is None:
        return {}
    if effort == "none":
        return {"type": "disabled"}
    obstacles = {
        "a forced call": conversation.tool_choice == "required",
        "a prefill": messages[-1]["role"] == "assistant",
        f"a limit of {_LEAST_BUDGET} tokens or less": max_tokens <= _LEAST_BUDGET,
        "a tool loop that began without it": not _turn_began_with_thinking(messages),
    }
    if obstacle := next((name for name, holds in obstacles.items() if holds), None):
        report_dropped("the thinking budget", f"the Messages API does not take it with {obstacle}")
        return {}
    # The budget counts against the limit, and the answer needs some of that too.
    return {"type": "enabled", "budget_tokens": max(min(_BUDGETS[effort], max_tokens * 3 // 4), _LEAST_BUDGET)}


def _turn_began_with_thinking(messages: list[Json]) -> bool:
    """Whether the answer that the last tool results continue starts with thinking. True if they continue none."""
    began = True
    for message in reversed(messages):
        first = message["content"][0]["type"]
        if message["role"] == "assistant":
            began = first in THINKING_BLOCKS
        elif first != "tool_result":
            break
    return began


def _tool_fields(conversation: Conversation) -> Json:
    if not conversation.tools:
        return {}
    choice: Json = {"type": "any" if conversation.tool_choice == "required" else conversation.tool_choice}
    if conversation.named_tool:
        choice = {"type": "tool", "name": plain_name(conversation.named_tool)}
    if not conversation.parallel_calls and choice["type"] != "none":
        choice["disable_parallel_tool_use"] = True
    tools = {"tools": list(map(_tool, conversation.tools))}
    return tools if choice == {"type": "auto"} else tools | {"tool_choice": choice}


def _tool(tool: Tool) -> Json:
    schema = {"type": "object", **(tool.parameters or {"properties": {}})}
    optional = filled({"description": tool.description, "strict": tool.strict})
    return {"name": plain_name(tool.name), **optional, "input_schema": schema}


def _messages(history: list[Message], issuer: str, *, prefilled: bool) -> list[Json]:
    """Turns that alternate from the user's, none of them empty, with each call's result first in the next."""
    messages: list[Json] = []

    def add(role: str, blocks: list[Json]) -> None:
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})

    for message, results in writing.turns(history, strict_ids=True):
        if message.role != "assistant":
            if message.role == "system":
                warn_once("Translation sends a late system message as a user message, for the Messages API.")
            add("user", _blocks(message.parts) or [text_block(NO_CONTENT)])
            continue
        text = _blocks([TextPart(writing.answer_text(message))] if message.has_media else message.parts)
        calls = list(map(_tool_use, message.tool_calls))
        add("assistant", writing.with_reasoning(message, issuer, text, calls, THINKING_BLOCKS))
        add("user", [_tool_result(call_id, result) for call_id, result in results])
    if not messages or messages[0]["role"] != "user":
        messages.insert(0, empty_question())
    if messages[-1]["role"] == "assistant" and prefilled:
        *earlier, last = (block for block in messages[-1]["content"] if block["type"] == "text")
        messages[-1]["content"] = [*earlier, last | {"text": last["text"].rstrip()}]
    elif messages[-1]["role"] == "assistant":
        messages.append(empty_question())
    return messages


def empty_question() -> Json:
    return {"role": "user", "content": [text_block(NO_CONTENT)]}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _tool_use(call: ToolCall) -> Json:
    # Left as text: parsed, arguments could take many times the memory that their request was allowed.
    arguments = msgspec.Raw(call.arguments.encode(errors="replace"))
    return {"type": "tool_use", "id": call.id, "name": plain_name(call.name), "input": arguments}


def _tool_result(call_id: str, result: Message) -> Json:
    blocks = _blocks(result.parts)
    # A cache breakpoint belongs on the result, and not inside it.
    marks = [block.pop("cache_control") for block in blocks if "cache_control" in block]
    content = blocks if result.has_media else "\n\n".join(block["text"] for block in blocks)
    optional = filled({"content": content, "cache_control": marks and marks[-1]})
    return {"type": "tool_result", "tool_use_id": call_id, **optional}


def _blocks(parts: Iterable[ContentPart]) -> list[Json]:
    return [_block(part) | part.extra for part in parts if not isinstance(part, TextPart) or part.text.strip()]


def _block(part: ContentPart) -> Json:
    checkpoint()
    match part:
        case TextPart():
            return text_block(part.text)
        case ImagePart():
            if part.detail not in (None, "auto"):
                report_dropped("an image's detail", "the Messages API has no such field")
            if not part.url.startswith("data:"):
                return {"type": "image", "source": {"type": "url", "url": part.url}}
            block = _attachment(part.url, None)
        case FilePart(data=str(data)):
            block = _attachment(data, part.name)
        case FilePart():
            return {"type": "document", "source": {"type": "file", "file_id": part.id}}
        case _:
            block = None
    return block or text_block(writing.unreadable(part, "the Messages API takes images, PDF and text, in base64").text)


def _attachment(encoded: str, name: str | None) -> Json | None:
    """The block for a `data:` URL or bare base64. None if the API has none for its type."""
    head, _, data = encoded.partition(",") if encoded.startswith("data:") else (";base64", "", encoded)
    if not head.lower().endswith(";base64"):
        return None
    stated = head.removeprefix("data:").partition(";")[0].lower()
    media_type = next((kind for start, kind in _IMAGE_TYPES.items() if data.startswith(start)), stated)
    if media_type.startswith("image/"):
        return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
    document = filled({"type": "document", "title": name})
    if media_type == "application/pdf" or data.startswith(_PDF_START):
        return document | {"source": {"type": "base64", "media_type": "application/pdf", "data": data}}
    with suppress(ValueError):
        text = b64decode(data).decode("utf-8-sig")
        return document | {"source": {"type": "text", "media_type": "text/plain", "data": text}}
    return None
