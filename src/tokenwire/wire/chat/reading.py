"""What a repaired chunk says: its texts, its tool calls and its token counts, under every known spelling."""

from typing import Any, NamedTuple

from tokenwire.core.events import PartKind, Usage
from tokenwire.core.json import Json
from tokenwire.wire.chat.delta import REASONING_FIELDS
from tokenwire.wire.chat.usage import repair_usage
from tokenwire.wire.values import integer, set_aside, whole_characters

FUNCTION_CALL_INDEX = -1
"""Stands for the index of a `function_call`, the one call of the API before tools."""
_MAX_COUNT = 2**31


class CallDelta(NamedTuple):
    """A piece of one tool call. Only its opening has an id."""

    call: int
    """The call's index in its choice."""
    id: str
    name: str
    arguments: str
    """A fragment of JSON, or of a custom tool's free text."""
    custom: bool
    extras: Json
    """Vendor fields, laid out as in the entry."""


def read_deltas(chunk: Json) -> list[tuple[Json, Json]]:
    """Each entry in a chunk's `choices`, with its delta. A legacy completion's text is its delta's `content`."""
    legacy = chunk["object"] == "text_completion"
    return [(entry, {"content": entry["text"]} if legacy else entry["delta"]) for entry in chunk["choices"]]


def read_texts(delta: Json) -> list[tuple[PartKind, str]]:
    """The reasoning, text and refusal that a delta adds, in that order. None of them is empty."""
    texts: list[tuple[PartKind, str]] = [
        ("reasoning", _reasoning(delta)),
        ("text", _string(delta.get("content"))),
        ("refusal", _string(delta.get("refusal"))),
    ]
    return [(kind, text) for kind, text in texts if text]


def reasoning_field(delta: Json) -> str | None:
    """Which of the two usual fields holds the delta's reasoning. A server that fills both says the same in each."""
    for name in REASONING_FIELDS:
        if _string(delta.get(name)):
            return name
    return None


def _reasoning(delta: Json) -> str:
    if name := reasoning_field(delta):
        return _string(delta[name])
    if isinstance(details := delta.get("reasoning_details"), list):
        return "".join(_string(each.get("text") or each.get("summary")) for each in details if isinstance(each, dict))
    return _string(delta.get("reasoning_text") or delta.get("thinking"))


def rename_reasoning(delta: Json, wanted: str) -> bool:
    """Put a delta's reasoning under one of the two usual fields. True if that changed it."""
    (other,) = set(REASONING_FIELDS) - {wanted}
    text = _string(delta.get(wanted)) or _reasoning(delta)
    if not text or (delta.get(wanted) == text and other not in delta):
        return False
    if delta.get(other) != text:
        set_aside(delta, other)
    delta.pop(other, None)
    delta[wanted] = text
    return True


def read_calls(delta: Json) -> list[CallDelta]:
    """The pieces of tool calls in a delta, with any `function_call` last."""
    calls = [_call(entry) for entry in delta.get("tool_calls") or ()]
    if delta.get("function_call"):
        calls.append(_call({"index": FUNCTION_CALL_INDEX, "function": delta["function_call"]}))
    return calls


def _call(entry: Json) -> CallDelta:
    body = _object(entry.get("function") or entry.get("custom"))
    inner_extras = _other_fields(body, ("name", "arguments", "input"))
    return CallDelta(
        call=entry["index"],
        id=_string(entry.get("id")),
        name=_string(body.get("name")),
        arguments=_string(body.get("arguments") or body.get("input")),
        custom=not entry.get("function"),
        extras=_other_fields({**entry, "function": inner_extras}, ("index", "id", "type", "custom")),
    )


def adds_tokens(entry: Json) -> bool:
    """Whether an entry in `choices` adds anything to the answer, in a known field or a vendor's."""
    delta = entry.get("delta")
    return bool(entry.get("text") or (type(delta) is dict and any(delta[key] for key in delta if key != "role")))


def read_usage(holder: Any) -> Usage | None:
    """The token counts in a chunk or a whole answer, repaired or not. None if it has none."""
    given = _object(holder).get("usage") or _object(holder).get("native_usage")
    if not isinstance(given, dict):
        return None
    usage = repair_usage(given)
    prompt, completion = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    cached = (
        _count(usage.get("prompt_tokens_details"), "cached_tokens")
        or _count(usage, "cached_tokens")
        or _count(usage, "prompt_cache_hit_tokens")
    )
    reasoning = _count(usage.get("completion_tokens_details"), "reasoning_tokens") or _count(usage, "reasoning_tokens")
    if _count(usage, "total_tokens") == prompt + completion + reasoning:
        completion += reasoning  # xAI counts reasoning beside the completion, and everyone else within it.
    return Usage(prompt, completion, min(cached, prompt), reasoning)


def _count(holder: Any, name: str) -> int:
    return min(max(integer(_object(holder).get(name)) or 0, 0), _MAX_COUNT)


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _other_fields(holder: Json, known: tuple[str, ...]) -> Json:
    return {name: value for name, value in holder.items() if value and name not in known}


def _string(value: Any) -> str:
    if not isinstance(value, str):
        return ""
    return value if value.isascii() else whole_characters(value)
