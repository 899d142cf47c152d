"""A translated request to an upstream that has the caller's own API, with as much as can be left as it was written.

Reading a conversation loses what only its vendor knows, such as cache breakpoints and a tool's further settings.
"""

from dataclasses import replace
from typing import Any

from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.dialects.marks import SIGNATURE
from tokenwire.upstream.translation.fallbacks import omit
from tokenwire.upstream.translation.messages_request import THINKING_BLOCKS
from tokenwire.upstream.translation.own_marks import WITHOUT_THINKING
from tokenwire.upstream.translation.writing import report_dropped

# The others count on the form in which translation writes a conversation.
MESSAGES_FALLBACKS = (replace(WITHOUT_THINKING, lasting=False),)
_PROMPT = ("system", "tools", "tool_choice", "parallel_tool_calls", "continue_final_message", "add_generation_prompt")
# The fields, in any API, that hold the conversation or bear on how its answer is read.
_REWRITTEN = (
    *(*_PROMPT, "model", "messages", "input", "instructions", "functions", "function_call"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "stop", "stop_sequences"),
    *("stream", "stream_options", "previous_response_id", "store", "include", "background"),
)


def with_settings(body: Json, fields: Json) -> Json:
    """The translated conversation, with the caller's other fields and its own form of each function."""
    settings = {name: value for name, value in omit(fields, _REWRITTEN).items() if value is not None}
    if "input" in body and "tools" in body:
        functions = {each.get("name"): each for each in fields.get("tools") or () if each.get("type") == "function"}
        settings["tools"] = [functions.get(tool["name"], tool) for tool in body["tools"]]
    return {name: value for name, value in body.items() if name in _REWRITTEN} | settings


def with_prompt(body: Json, fields: Json, issuer: str) -> Json:
    """The body with the caller's own messages and tools, of chat or Messages."""
    turns = (_with_signed_thinking(turn, issuer) for turn in fields["messages"])
    given = {name: fields[name] for name in _PROMPT if fields.get(name) is not None}
    return omit(body, _PROMPT) | given | {"messages": list(filter(None, turns))}


def _with_signed_thinking(turn: Json, issuer: str) -> Json | None:
    """The turn, with what `issuer` signed in place of each mark. None if it held only others' thinking."""
    checkpoint()
    if not (isinstance(blocks := turn.get("content"), list) and blocks):
        return turn
    kept = list(filter(None, (_signed(block, issuer) for block in blocks)))
    return turn | {"content": kept} if kept else None


def _signed(block: Any, issuer: str) -> Any:
    checkpoint()
    match block:
        case {"type": "thinking", "signature": str(signature)} if signature.startswith(SIGNATURE):
            signed = (carried := SIGNATURE.unpack(signature)) and carried.signed
            if signed and signed.issuer == issuer and (names := THINKING_BLOCKS.get(str(signed.block.get("type")))):
                return {name: value for name, value in signed.block.items() if name in ("type", *names)}
            report_dropped("earlier reasoning", "the upstream takes back only what it has signed")
            return None
    return block
