"""The fields of items, parts and usage, put right where a server got them wrong."""

from typing import Any

import msgspec

from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.wire.responses import rules
from tokenwire.wire.responses.grammar import CALLS, CONTENT, OUTPUT_TEXT, PART_LISTS, PARTS, SUMMARY, PartList, TextKind
from tokenwire.wire.responses.outbox import Outbox
from tokenwire.wire.values import dumps, integer, whole_characters

# Repair repeats ids and names in the events that it adds, so a huge one would be multiplied.
_LONGEST_NAME = 4096
_MAX_COUNT = 2**31
_PLAIN_PARTS = {("message", CONTENT): "output_text", ("reasoning", CONTENT): "reasoning_text"}
_COUNTS = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}
_DETAILS = {"input_tokens": "cached_tokens", "output_tokens": "reasoning_tokens"}


def name_of(value: Any) -> str:
    """An id or a name, or nothing if the value cannot be one."""
    text = value if isinstance(value, str) else str(value) if type(value) is int else ""
    return text_of(text) if len(text) <= _LONGEST_NAME else ""


def text_of(value: Any) -> str:
    """Text or arguments as a string of whole characters. Arguments may have come as an object."""
    if not isinstance(value, str):
        return "" if value is None else dumps(value).decode()
    return value if value.isascii() else whole_characters(value)


def parses(arguments: str) -> bool:
    try:
        msgspec.json.decode(arguments, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def type_of(item: Json) -> str:
    """An item's type, or the one that its fields suggest."""
    if kind := name_of(item.get("type")):
        return kind
    return (
        "function_call" if item.keys() & {"call_id", "arguments"} else "reasoning" if "summary" in item else "message"
    )


def kind_of(part: Json, item_type: str, parts: PartList) -> TextKind | None:
    """The kind of text that a part holds, if it is a known one that belongs in this list."""
    kind = PARTS.get(name_of(part.get("type")))
    return kind if kind and (kind.item, kind.parts) == (item_type, parts) else None


def texts_of(item: Json) -> list[str]:
    """All that a repaired item says."""
    if call := CALLS.get(item["type"]):
        return [item[call.field]]
    return [
        part[kind.field]
        for parts in PART_LISTS.get(item["type"], ())
        for part in item.get(parts.field) or ()
        if (kind := kind_of(part, item["type"], parts))
    ]


def says(item: Json) -> tuple[str, ...]:
    """What a repaired item comes to, whatever its id."""
    return item["type"], name_of(item.get("call_id")), name_of(item.get("name")), *texts_of(item)


def repair_item(item: Json, out: Outbox) -> None:
    out.put(rules.ITEM_FIELD, item, "type", kind := type_of(item))
    if call := CALLS.get(kind):
        out.put(rules.ITEM_FIELD, item, call.field, text_of(item.get(call.field)))
    if kind == "message" and not name_of(item.get("role")):
        out.put(rules.ITEM_FIELD, item, "role", "assistant")
    for parts in PART_LISTS.get(kind, ()):
        given = item.get(parts.field)
        if given is None and (kind, parts) == ("reasoning", CONTENT):
            continue
        listed = [each for each in (given if isinstance(given, list) else [given]) if each]
        objects = [each if isinstance(each, dict) else {"text": each} for each in listed]
        out.put(rules.ITEM_FIELD, item, parts.field, objects)
        for part in item[parts.field]:
            repair_part(part, kind, parts, out)


def repair_part(part: Json, item_type: str, parts: PartList, out: Outbox) -> TextKind | None:
    if name_of(part.get("type")) in ("", "text") or (item_type == "reasoning" and part["type"] == "output_text"):
        plain = "summary_text" if parts is SUMMARY else _PLAIN_PARTS.get((item_type, parts), "output_text")
        out.put(rules.ITEM_FIELD, part, "type", plain)
    if kind := kind_of(part, item_type, parts):
        out.put(rules.ITEM_FIELD, part, kind.field, text_of(part.get(kind.field)))
    if kind is OUTPUT_TEXT and not isinstance(part.get("annotations"), list):
        out.put(rules.ITEM_FIELD, part, "annotations", [])
    return kind


def repair_usage(response: Json, out: Outbox) -> None:
    if (given := response.get("usage")) is None:
        return
    usage = _exact_usage(given) if isinstance(given, dict) else None
    if usage is None:
        out.findings.move_aside(rules.RESPONSE_USAGE, response, "usage")
        response["usage"] = None
    elif dumps(usage) != dumps(given):
        out.findings.edit(rules.RESPONSE_USAGE, given)
        response["usage"] = usage


def _exact_usage(given: Json) -> Json | None:
    usage = dict(given)
    for name, in_chat in _COUNTS.items():
        usage[name] = integer(given.get(name, given.get(in_chat)))
        if usage[name] is None:
            return None
        details = given.get(f"{name}_details", given.get(f"{in_chat}_details"))
        if details is not None:
            details = details if isinstance(details, dict) else {}
            usage[f"{name}_details"] = details | {_DETAILS[name]: integer(details.get(_DETAILS[name])) or 0}
    total = integer(given.get("total_tokens"))
    return usage | {"total_tokens": usage["input_tokens"] + usage["output_tokens"] if total is None else total}


def read_usage(response: Json) -> Usage | None:
    """The token counts of a response, repaired or not. None if it has none."""
    given = response.get("usage")
    if not (usage := _exact_usage(given) if isinstance(given, dict) else None):
        return None
    details = [(usage.get(f"{name}_details") or {}).get(detail, 0) for name, detail in _DETAILS.items()]
    counts = [min(max(count, 0), _MAX_COUNT) for count in (usage["input_tokens"], usage["output_tokens"], *details)]
    prompt, completion, cached, reasoning = counts
    return Usage(prompt, completion, min(cached, prompt), reasoning)
