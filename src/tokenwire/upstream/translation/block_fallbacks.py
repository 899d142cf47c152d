"""Changes to a Messages or Responses request, for models that refuse what their API allows."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from tokenwire.core.history import omitted
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import Conversation
from tokenwire.upstream.translation import schemas
from tokenwire.upstream.translation.fallbacks import (
    LATE_SYSTEM,
    PAST_MEDIA,
    RequestFallback,
    leaving_out,
    mentions,
    omit,
    refuses_field,
)
from tokenwire.upstream.translation.messages_request import THINKING_BLOCKS, empty_question, text_block
from tokenwire.upstream.translation.responses_request import ENCRYPTED_REASONING
from tokenwire.upstream.translation.writing import asks_of_media
from tokenwire.wire.values import dumps

_LEAST_OUTPUT_TOKENS = 16
_MEDIA = {"image": "image", "document": "file", "input_image": "image", "input_file": "file"}
_BLAMES_A_SCHEMA = mentions(r"schema|output_(?:config|format)|additionalProperties|\bstrict\b|property '\w+' is not")


def _for_one_request(name: str, apply: Callable[[Json], Json], named_by: Callable[[str], object]) -> RequestFallback:
    return RequestFallback(name, apply, named_by, lasting=False)


def _edit(body: Json, field: str, value: object) -> Json:
    """The body with a new value in `field`. An empty one removes it."""
    return {**body, field: value} if value else omit(body, (field,))


def _each_tool(change: Callable[[Json], Json], body: Json) -> Json:
    return _edit(body, "tools", list(map(change, body.get("tools", ()))))


def _with_notes(holder: Json, text_type: str) -> Json:
    checkpoint()
    if kind := _MEDIA.get(holder.get("type", "")):
        return {"type": text_type, "text": omitted(kind).text}
    if holder.get("type") == "reasoning":
        return holder
    lists = (name for name in ("content", "output") if isinstance(holder.get(name), list))
    return holder | {name: [_with_notes(inner, text_type) for inner in holder[name]] for name in lists}


def _past_media(conversation: Conversation, field: str, text_type: str) -> RequestFallback:
    def apply(body: Json) -> Json:
        questions = [index for index, each in enumerate(body[field]) if each.get("role") == "user"]
        kept = questions[-1:] if asks_of_media(conversation) else []
        noted = (each if index in kept else _with_notes(each, text_type) for index, each in enumerate(body[field]))
        return body | {field: list(noted)}

    return replace(PAST_MEDIA, apply=apply, guessed_on=())


def _refused_sampling(*names: str) -> list[RequestFallback]:
    """Reasoning models take no sampling fields, and many clients always send some."""
    return [_for_one_request(f"leaves out {name}", partial(omit, names=(name,)), refuses_field(name)) for name in names]


def _adaptive(effort: str | None, body: Json) -> Json:
    if effort in (None, "none"):
        return body
    output = body.get("output_config", {}) | {"effort": "low" if effort == "minimal" else effort}
    return body | {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": output}


def _without_effort(body: Json) -> Json:
    return _edit(body, "output_config", omit(body.get("output_config", {}), ("effort",)))


def _without_thinking_blocks(body: Json) -> Json:
    messages = [each | {"content": _other_than(each["content"], THINKING_BLOCKS)} for each in body["messages"]]
    # On a budget, a tool loop must go on from its thinking.
    has_budget = "budget_tokens" in body.get("thinking", ()) and messages != body["messages"]
    return omit(body, ("thinking",) if has_budget else ()) | {"messages": messages}


def _other_than(blocks: list[Json], types: Collection[str]) -> list[Json]:
    checkpoint()
    return [block for block in blocks if block["type"] not in types]


def _with_new_turn(body: Json) -> Json:
    prefilled = body["messages"][-1]["role"] == "assistant"
    return body | {"messages": [*body["messages"], empty_question()]} if prefilled else body


def _with_enforceable_schemas(body: Json) -> Json:
    def fit(tool: Json) -> Json:
        return tool | {"input_schema": schemas.enforceable(tool["input_schema"])} if tool.get("strict") else tool

    if answer := (output := body.get("output_config", {})).get("format"):
        body = body | {"output_config": output | {"format": answer | {"schema": schemas.enforceable(answer["schema"])}}}
    return _each_tool(fit, body)


def _without_outer_union(tool: Json) -> Json:
    return tool | {"input_schema": schemas.without_outer_union(tool["input_schema"])}


def _with_schema_in_words(conversation: Conversation, body: Json) -> Json:
    if not (answer := conversation.answer_format) or answer.strict:
        return body
    if answer.schema:
        words = f"Answer only with JSON that matches this schema, with no code fence: {dumps(answer.schema).decode()}"
        body = body | {"system": [*body.get("system", ()), text_block(words)]}
    return _edit(body, "output_config", omit(body["output_config"], ("format",)))


def messages_fallbacks(conversation: Conversation) -> tuple[RequestFallback, ...]:
    return (
        RequestFallback(
            "asks for adaptive thinking in place of a budget",
            partial(_adaptive, conversation.reasoning_effort),
            mentions(
                r"thinking\.type\.enabled|use\W+(?:thinking\.type\.)?adaptive|budget_tokens\W+(?:is )?(?:not|dep)"
            ),
        ),
        _for_one_request(
            "leaves out earlier turns' thinking",
            _without_thinking_blocks,
            mentions(r"signature|thinking\W+blocks?|content\.\d+\W.{0,60}thinking"),
        ),
        _for_one_request("leaves out the effort", _without_effort, mentions("effort")),
        _for_one_request("leaves out thinking", partial(omit, names=("thinking",)), mentions("thinking")),
        _for_one_request(
            "leaves out top_p beside a temperature",
            partial(omit, names=("top_p",)),
            mentions(r"temperature\W+and\W+top_p"),
        ),
        *_refused_sampling("temperature", "top_p", "top_k"),
        _for_one_request(
            "starts a new turn after a last assistant message",
            dict if conversation.continue_last else _with_new_turn,
            mentions("prefill|must end with a user"),
        ),
        _for_one_request(
            "moves a union at the top of a tool's schema into its description",
            partial(_each_tool, _without_outer_union),
            mentions("at the top level"),
        ),
        _for_one_request(
            "closes the objects of schemas, and moves their bounds into descriptions",
            _with_enforceable_schemas,
            _BLAMES_A_SCHEMA,
        ),
        _for_one_request(
            "asks for JSON in the system prompt, where nothing enforces it",
            partial(_with_schema_in_words, conversation),
            mentions(r"output_(?:config|format)|output format|structured output"),
        ),
        _for_one_request(
            "leaves out the tools' strict",
            partial(_each_tool, partial(omit, names=("strict",))),
            mentions(r"\bstrict\b|tools\.\d+.{0,80}(?:schema|type)|schema is too complex|grammar is too large"),
        ),
        _past_media(conversation, "messages", "text"),
    )


def _without_encryption(body: Json) -> Json:
    return _edit(body, "include", [name for name in body.get("include", ()) if name != ENCRYPTED_REASONING])


def _without_reasoning_items(body: Json) -> Json:
    return body | {"input": _other_than(body["input"], ("reasoning",))}


def _without_summary(body: Json) -> Json:
    return _edit(body, "reasoning", omit(body.get("reasoning", {}), ("summary",)))


def _with_least_limit(body: Json) -> Json:
    too_low = body.get("max_output_tokens", _LEAST_OUTPUT_TOKENS) < _LEAST_OUTPUT_TOKENS
    return body | {"max_output_tokens": _LEAST_OUTPUT_TOKENS} if too_low else body


def _with_instructions(body: Json) -> Json:
    return {"instructions": "", **body}


def _with_system_as_user(body: Json) -> Json:
    return body | {
        "input": [each | {"role": "user"} if each.get("role") == "system" else each for each in body["input"]]
    }


def _without_strict(body: Json) -> Json:
    if "strict" in (answer := body.get("text", {}).get("format") or {}):
        body = body | {"text": {"format": answer | {"strict": False}}}
    return _each_tool(lambda tool: tool | {"strict": False}, body)


def responses_fallbacks(conversation: Conversation) -> tuple[RequestFallback, ...]:
    return (
        RequestFallback(
            "does not ask for encrypted reasoning",
            _without_encryption,
            mentions(
                r"encrypted.content\W+(?:is )?not supported|(?:parameter|field|argument)\W+include|\binclude\W+[\d\"']"
            ),
        ),
        _for_one_request(
            "leaves out earlier turns' reasoning",
            _without_reasoning_items,
            mentions(r"encrypted.content|reasoning\W+item|type\W+reasoning|item with id|input\[\d+\]\.(?:id|summary)"),
        ),
        RequestFallback("asks for no summary of the reasoning", _without_summary, mentions(r"reasoning.summar")),
        _for_one_request(
            "leaves out the reasoning effort",
            partial(omit, names=("reasoning",)),
            mentions(r"reasoning.?effort|support (?:thinking|reasoning)|(?:parameter|field|argument)\W+reasoning\b"),
        ),
        _for_one_request(
            f"raises max_output_tokens to {_LEAST_OUTPUT_TOKENS}", _with_least_limit, mentions("max_output_tokens")
        ),
        *_refused_sampling("temperature", "top_p"),
        leaving_out("max_output_tokens"),
        leaving_out("parallel_tool_calls"),
        RequestFallback(
            "sends empty instructions", _with_instructions, mentions(r"instructions\W+(?:are|is) required")
        ),
        replace(LATE_SYSTEM, apply=_with_system_as_user, guessed_on=()),
        _for_one_request("turns strict off", _without_strict, _BLAMES_A_SCHEMA),
        _past_media(conversation, "input", "input_text"),
    )
