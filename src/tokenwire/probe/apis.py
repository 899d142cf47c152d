"""How each API is asked and read. The probes speak chat, and a row here turns that into another API and back."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tokenwire.core.json import Json
from tokenwire.wire.chat.reading import read_texts
from tokenwire.wire.frame import ApiName

# OpenAI refuses a smaller `max_output_tokens`.
_FEWEST_OUTPUT_TOKENS = 16
_MESSAGES_FINISHES = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}


def dig(value: Any, *path: str | int) -> Any:
    """The value at a path, or None wherever foreign JSON has another shape."""
    for step in path:
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and step < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


class ProbedApi(NamedTuple):
    name: ApiName
    route: str
    signs: tuple[bytes, ...]
    """A reply in this API holds one of these."""
    write: Callable[[Json], Json]
    """From a chat request to this API's."""
    read: Callable[[Any], Json | None]
    """From this API's whole answer to chat's, or None if it is no answer."""
    delta_text: Callable[[Any], str]
    """The text or reasoning that an event adds."""
    error_fields: Mapping[str, bool]
    """The fields of its error object, and whether each may be null."""


def _chat_answer(whole: Any) -> Json | None:
    return dict(whole) if dig(whole, "choices", 0) else None


def _chat_text(chunk: Any) -> str:
    delta = dig(chunk, "choices", 0, "delta")
    return "".join(text for _, text in read_texts(delta if isinstance(delta, dict) else {}))


def _kept(request: Json) -> Json:
    return {name: request[name] for name in ("model", "temperature", "stream") if name in request}


def _responses_request(request: Json) -> Json:
    limit = max(request["max_tokens"], _FEWEST_OUTPUT_TOKENS)
    turns = request["messages"]
    items = [{"type": "message", **turn} for turn in turns] if isinstance(turns, list) else turns
    written = _kept(request) | {"input": items, "max_output_tokens": limit, "store": False}
    if choice := request.get("tool_choice"):
        written["tools"] = [{"type": "function", **tool["function"]} for tool in request["tools"]]
        written["tool_choice"] = choice if choice == "required" else {"type": "function", **choice["function"]}
    return written


def _responses_answer(whole: Any) -> Json | None:
    if not isinstance(output := dig(whole, "output"), list):
        return None
    parts = [part for item in _typed(output, "message") for part in _typed(item.get("content"), "output_text")]
    finish = "length" if whole.get("status") == "incomplete" else "stop"
    counts = [dig(whole, "usage", f"{kind}_tokens") for kind in ("input", "output", "total")]
    return _as_chat(parts, _typed(output, "function_call"), finish, counts)


def _responses_text(event: Any) -> str:
    return _string(dig(event, "delta")) if _string(dig(event, "type")).endswith("text.delta") else ""


def _messages_request(request: Json) -> Json:
    written = _kept(request) | {"messages": request["messages"], "max_tokens": request["max_tokens"]}
    if "stop" in request:
        written["stop_sequences"] = request["stop"]
    if choice := request.get("tool_choice"):
        written["tools"] = [
            {"name": function["name"], "description": function["description"], "input_schema": function["parameters"]}
            for function in (tool["function"] for tool in request["tools"])
        ]
        written["tool_choice"] = {"type": "any"} if choice == "required" else {"type": "tool", **choice["function"]}
    return written


def _messages_answer(whole: Any) -> Json | None:
    if not isinstance(content := dig(whole, "content"), list):
        return None
    reason = _string(whole.get("stop_reason"))
    counts = [dig(whole, "usage", "input_tokens"), dig(whole, "usage", "output_tokens"), None]
    return _as_chat(
        _typed(content, "text"), _typed(content, "tool_use"), _MESSAGES_FINISHES.get(reason, reason), counts
    )


def _messages_text(event: Any) -> str:
    return _string(dig(event, "delta", "text") or dig(event, "delta", "thinking"))


def _as_chat(parts: list[Json], calls: list[Json], finish: str, counts: list[Any]) -> Json:
    message = {"content": "".join(_string(part.get("text")) for part in parts), "tool_calls": calls}
    usage = dict(zip(("prompt_tokens", "completion_tokens", "total_tokens"), counts, strict=True))
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def _typed(values: Any, kind: str) -> list[Json]:
    return [value for value in values if dig(value, "type") == kind] if isinstance(values, list) else []


def _string(value: Any) -> str:
    return value if isinstance(value, str) else ""


_OPENAI_ERROR = {"message": False, "type": False, "param": True, "code": True}
CHAT = ProbedApi("chat", "/chat/completions", (b'"choices"',), dict, _chat_answer, _chat_text, _OPENAI_ERROR)
RESPONSES = ProbedApi(
    "responses",
    "/responses",
    (b'"response.', b'"output"'),
    _responses_request,
    _responses_answer,
    _responses_text,
    _OPENAI_ERROR,
)
MESSAGES = ProbedApi(
    "messages",
    "/messages",
    (b'"message_start"', b'"content_block_', b'"stop_sequence"'),
    _messages_request,
    _messages_answer,
    _messages_text,
    {"message": False, "type": False},
)
APIS: dict[str, ProbedApi] = {api.name: api for api in (CHAT, RESPONSES, MESSAGES)}
