"""What a message says of itself, in `message_start` and `message_delta`."""

import re
from typing import Any

from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.wire.blocks.reader import BlockReader
from tokenwire.wire.blocks.rules import EVENT_FIELD
from tokenwire.wire.findings import Findings
from tokenwire.wire.messages import rules
from tokenwire.wire.values import integer

CUT_SHORT = ("max_tokens", "refusal", "model_context_window_exceeded", "server_timeout")
"""The stop reasons that may leave a call's input unfinished."""
FAILED = re.compile("error|fail|abort|cancel", re.IGNORECASE)
"""Found in a stop reason that says that generation broke off."""
_OTHER_SPELLINGS = {
    **{reason: reason for reason in ("end_turn", "tool_use", "stop_sequence", "pause_turn", *CUT_SHORT)},
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
    "content_filter": "refusal",
}
_CHAT_COUNTS = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}
_MAX_COUNT = 2**31


def object_at(holder: Json, key: str, findings: Findings) -> Json:
    """The object in a field, which is put there if it is not."""
    if not isinstance(holder.get(key), dict):
        if holder.get(key) is not None:
            findings.move_aside(EVENT_FIELD, holder, key)
        findings.edits += 1
        holder[key] = {}
    found: Json = holder[key]
    return found


def repair_message(message: Json, reader: BlockReader, model: object) -> None:
    """Give the message of `message_start` the fields that clients need. `model` is the request's."""
    findings = reader.findings
    for key, right in (("id", None), ("type", "message"), ("role", "assistant"), ("model", None)):
        given = message.get(key)
        if not (given == right if right else isinstance(given, str) and given):
            findings.edit(rules.START_FIELDS, {key: given} if key in message else f"no `{key}`")
            made = reader.made_id("msg_") if key == "id" else model if isinstance(model, str) and model else "unknown"
            message[key] = right or made
    if not isinstance(content := message.get("content"), list):
        findings.edit(rules.START_FIELDS, {"content": content} if "content" in message else "no `content`")
        message["content"] = [{"type": "text", "text": content}] if isinstance(content, str) and content else []
    repair_counts(message, {"input_tokens": 0, "output_tokens": 0}, findings)


def repair_counts(holder: Json, required: Json, findings: Findings) -> None:
    """Make the `required` counts of `holder`'s usage integers. One that is missing gets the value given there."""
    actual = {"usage": dict(usage) if isinstance(usage := holder.get("usage"), dict) else usage}
    usage = object_at(holder, "usage", findings)
    for name, other in _CHAT_COUNTS.items():
        given = usage.get(name, usage.get(other))
        if type(usage.get(name)) is not int and (name in required or given is not None):
            findings.edit(rules.USAGE_MISSING, "no `usage`" if actual["usage"] is None else actual)
            usage[name] = required.get(name) if integer(given) is None else integer(given)


def merge_given(into: Json, given: Json) -> None:
    """Take a later event's fields. A null replaces nothing."""
    into.update({key: value for key, value in given.items() if value is not None or key not in into})


def read_stop_reason(delta: Json, findings: Findings) -> str | None:
    reason = delta.get("stop_reason")
    if reason is not None and not (isinstance(reason, str) and reason):
        findings.move_aside(EVENT_FIELD, delta, "stop_reason")
        return None
    if reason and (meant := _OTHER_SPELLINGS.get(reason.lower(), reason)) != reason:
        findings.move_aside(rules.STOP_REASON_FOREIGN, delta, "stop_reason")
        reason = delta["stop_reason"] = meant
    return reason


def reason_for(given: str | None, kinds: set[str]) -> str:
    """The stop reason that fits these kinds of block."""
    if given in (None, "end_turn"):
        return "tool_use" if "tool_use" in kinds else "end_turn"
    # A kind of block that is not known here may well be a call.
    return "end_turn" if given == "tool_use" and kinds <= {"text", "thinking", "redacted_thinking"} else given


def read_counts(usage: Json) -> Usage:
    """Messages counts cached tokens beside the input, and `Usage` within it."""
    cached = _count(usage, "cache_read_input_tokens")
    prompt = _count(usage, "input_tokens") + _count(usage, "cache_creation_input_tokens") + cached
    thinking = _count(usage.get("output_tokens_details"), "thinking_tokens")
    return Usage(prompt, _count(usage, "output_tokens"), cached, thinking)


def _count(holder: Any, name: str) -> int:
    return min(max(integer(holder.get(name)) or 0, 0), _MAX_COUNT) if isinstance(holder, dict) else 0
