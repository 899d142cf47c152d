"""Changes to a translated request, for upstreams that refuse one of its fields."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from tokenwire.core.json import Json
from tokenwire.wire.chat.delta import REASONING_FIELDS

_REFUSES = re.compile(
    r"unsupported|not support|unknown|unrecogni[sz]ed|unexpected|extra[ _]|additional ?propert|deprecated"
    r"|not (a valid|permitted|allowed|recogni[sz]ed)|invalid (parameter|argument|field)|instead",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Concession:
    name: str
    """For the log."""
    sign: str
    """A pattern for the field in the upstream's error."""
    apply: Callable[[Json], Json]
    lasting: bool = True
    """The refusal is of the field and not of this value, so later requests need not try it."""


def _omit(fields: Json, names: tuple[str, ...]) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _leaving_out(*names: str, sign: str = "", lasting: bool = True) -> Concession:
    return Concession(f"leaves out {names[0]}", sign or "|".join(names), lambda body: _omit(body, names), lasting)


def _newer_limit(body: Json) -> Json:
    return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in body.items()}


def _no_past_reasoning(body: Json) -> Json:
    return {**body, "messages": [_omit(message, REASONING_FIELDS) for message in body["messages"]]}


def _lax_schema(body: Json) -> Json:
    if not (schema := body.get("response_format", {}).get("json_schema")):
        return body
    return {**body, "response_format": {"type": "json_schema", "json_schema": _omit(schema, ("strict",))}}


NO_USAGE = _leaving_out("stream_options", sign="stream_options|include_usage")
_NO_EFFORT = _leaving_out("reasoning_effort", sign="reasoning.effort|support thinking", lasting=False)
_LAX_SCHEMA = Concession("leaves out a schema's strict", "strict|schema for response_format", _lax_schema, False)
# For these, any complaint counts. For the others it must refuse the field itself: "max_tokens is too large" does not.
_ON_ANY_MENTION = (NO_USAGE, _NO_EFFORT, _LAX_SCHEMA)
CONCESSIONS = (
    *_ON_ANY_MENTION,
    Concession("sends max_tokens as max_completion_tokens", r"\bmax_tokens", _newer_limit),
    Concession("leaves out earlier turns' reasoning", r"reasoning_content|[.'\"`]reasoning['\"`:]", _no_past_reasoning),
    _leaving_out("chat_template_kwargs"),
    _leaving_out("parallel_tool_calls"),
    _leaving_out("continue_final_message", "add_generation_prompt"),
)


def called_for(error: bytes, body: Json) -> list[Concession]:
    """Those whose field the error refuses, and that would change the body."""
    text = _without_echo(error)
    refuses = _REFUSES.search(text)
    return [
        each
        for each in CONCESSIONS
        if (refuses or each in _ON_ANY_MENTION) and re.search(each.sign, text) and each.apply(body) != body
    ]


def _without_echo(error: bytes) -> str:
    """Validators quote the request under `input`, and that names every field."""
    try:
        return str(json.loads(error, object_hook=lambda fields: _omit(fields, ("input", "body"))))
    except (ValueError, RecursionError):
        return error.decode(errors="replace")
