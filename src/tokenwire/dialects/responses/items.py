"""Input items, checked and put in the one form in which they are stored, listed and translated."""

import secrets
from typing import Any

from msgspec.json import encode

from tokenwire.core.errors import unsupported
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.dialects.body import invalid
from tokenwire.dialects.content import TEXT_TYPES, Location, as_text, each_block, string
from tokenwire.dialects.history import read_role

_ID_PREFIXES = {
    "response": "resp",
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
}
CALLS = ("function_call", "custom_tool_call")
OUTPUTS = ("function_call_output", "custom_tool_call_output")
TOOL_LISTS = ("additional_tools", "tool_search_output")


def new_id(kind: str) -> str:
    return f"{_ID_PREFIXES.get(kind, 'item')}_{secrets.token_hex(24)}"


def as_item(given: Any, param: str, is_last: bool) -> Json | None:
    """An entry of the input as an object, or None if it holds nothing. Only the last one must be well formed."""
    checkpoint()
    if not isinstance(given, dict):
        if is_last:
            raise invalid(param, "it must be an object")
        return None if given is None else {"role": "user", "content": as_text(given)}
    if given.get("type") == "item_reference" and not string(given, "id"):
        if is_last:
            raise invalid(f"{param}.id", "a reference needs it")
        return None
    return given


def referred_id(given: Json) -> str | None:
    """The id of the stored item that this one stands for, if it is a reference."""
    checkpoint()
    kind = given.get("type")
    return string(given, "id") if kind == "item_reference" or not (kind or given.get("role")) else None


def read_item(given: Json, param: str, is_last: bool) -> Json:
    """The item, with the fields that its type needs. A fault is refused in the last item, and repaired in others."""
    checkpoint()
    item = {key: value for key, value in given.items() if value is not None}
    item["type"] = as_text(item.get("type")) or "message"
    match item["type"]:
        case "message":
            role = read_role(item, param, is_last)
            place = Location(f"{param}.content", strict=is_last and role == "user")
            if place.strict and "content" not in item:
                raise invalid(place.param, "a user message needs content")
            item["content"] = _parts(item.get("content", ""), role == "assistant", place)
        case "reasoning":
            item.setdefault("summary", [])
        case "function_call":
            arguments = item.get("arguments", "{}")
            item["arguments"] = arguments if isinstance(arguments, str) else encode(arguments).decode()
        case "custom_tool_call":
            item["input"] = as_text(item.get("input"))
        case kind if kind in OUTPUTS:
            output = item.get("output")
            item["output"] = _parts(output, False, Location(param)) if isinstance(output, list) else as_text(output)
        case "compaction_trigger" if is_last:
            raise unsupported(f"{param}.type", "This server does not compact conversations.")
    if item["type"] in CALLS:
        item["call_id"] = as_text(item.get("call_id") or item.get("id")) or f"call_{secrets.token_hex(12)}"
    elif "call_id" in item:
        item["call_id"] = as_text(item["call_id"])
    return {"status": "completed", **item}


def _parts(content: Any, is_answer: bool, place: Location) -> list[Json]:
    return [_part(kind, block, is_answer) for kind, block, _ in each_block(content, place)]


def _part(kind: str, given: Json, is_answer: bool) -> Json:
    if kind in TEXT_TYPES and isinstance(text := given.get("text"), str):
        if is_answer:
            return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        return {"type": "input_text", "text": text}
    part = {key: value for key, value in given.items() if value is not None}
    return {"detail": "auto", **part} if kind == "input_image" else part
