"""The kinds of block and delta, and how a whole block is sent as deltas."""

from typing import Literal, NamedTuple

import msgspec

from tokenwire.core.json import Json
from tokenwire.wire.blocks.rules import EVENT_FIELD
from tokenwire.wire.findings import Findings
from tokenwire.wire.values import TooLarge, check_nesting, check_values, dumps

Family = Literal["text", "thinking", "call", "other"]


class DeltaKind(NamedTuple):
    family: Family
    field: str


DELTAS = {
    "text_delta": DeltaKind("text", "text"),
    "citations_delta": DeltaKind("text", "citation"),
    "thinking_delta": DeltaKind("thinking", "thinking"),
    "signature_delta": DeltaKind("thinking", "signature"),
    "input_json_delta": DeltaKind("call", "partial_json"),
}
JOINED = ("text_delta", "thinking_delta", "input_json_delta")


def family_of(block: Json) -> Family:
    kind = block["type"]
    return "text" if kind == "text" else "thinking" if kind == "thinking" else "call" if _is_call(kind) else "other"


def _is_call(kind: str) -> bool:
    return kind.endswith("tool_use")


def empty_block(family: Family) -> Json:
    return {"type": "text", "text": ""} if family == "text" else {"type": "thinking", "thinking": "", "signature": ""}


def made_by_code(block: Json) -> bool:
    """Whether code execution made a call. Such a call arrives whole."""
    caller = block.get("caller")
    return isinstance(caller, dict) and caller.get("type") not in (None, "direct")


def take_content(block: Json) -> list[Json]:
    """Empty a block that should start empty, and return the deltas that would fill it again."""
    family, deltas = family_of(block), []
    for kind, (owner, field) in DELTAS.items():
        if owner == family and field != "citation" and isinstance(block.get(field), str) and block[field]:
            deltas.append({"type": kind, field: block[field]})
            block[field] = ""
    if family == "call" and (given := block.get("input")) and not (made_by_code(block) and isinstance(given, dict)):
        text = given if isinstance(given, str) else dumps(given).decode()
        deltas.append({"type": "input_json_delta", "partial_json": text})
        block["input"] = {}
    return deltas


def repair_delta(delta: Json, findings: Findings) -> bool:
    """Give a delta its type and a string, and return whether that could be done."""
    if not isinstance(delta.get("type"), str) or delta["type"] in ("text", "thinking"):
        findings.edit(EVENT_FIELD, delta)
        delta["type"] = next((name for name, kind in DELTAS.items() if kind.field in delta), None)
    if not (kind := DELTAS.get(delta["type"])):
        return bool(delta["type"])
    if kind.field == "thinking" and delta.keys() == {"type", "text"}:
        findings.edit(EVENT_FIELD, delta)
        delta["thinking"] = delta.pop("text")
    value = delta.get(kind.field)
    if kind.field == "citation":
        return isinstance(value, dict)
    if not isinstance(value, str):
        if kind.field not in delta and len(delta) > 1:
            return False  # Its text may be under another name, and dropping it would leave a hole.
        findings.edit(EVENT_FIELD, delta)
        delta[kind.field] = "" if value is None else dumps(value).decode()
    return True


def parse_input(text: str) -> Json | None:
    """A call's input, or None if its pieces do not join into an object."""
    data = text.encode()
    try:
        check_values(data)
        check_nesting(value := msgspec.json.decode(data or b"{}", type=Json))
    except (ValueError, RecursionError, TooLarge):
        return None
    return value
