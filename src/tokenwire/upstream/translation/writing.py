"""What the writers of all three APIs do to a conversation, so that strict upstreams take it."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import takewhile
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tokenwire.core.errors import unsupported
from tokenwire.core.history import Step, omitted, pair_results
from tokenwire.core.json import Json
from tokenwire.core.log import warn_once
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import Conversation, MediaPart, Message, Request, Sampling, TextPart, ToolCall

NO_CONTENT = "(empty)"
_NO_RESULT = "No result: the call was not completed."
_LONGEST_NAME = 64
_NOT_IN_A_NAME = re.compile(r"[^\w\-]", re.ASCII)
# These decide what may be written. The other sampling fields only make some answers likelier.
_NEVER_DROPPED = ("logit_bias", "ignore_eos")


class Recipient(NamedTuple):
    """What a writer knows of the upstream."""

    model: str
    issuer: str = ""
    """Marks the signed reasoning that is its own."""
    reasoning_field: str = "reasoning_content"
    """Where a chat upstream reads earlier turns' reasoning."""


class Turn(NamedTuple):
    """A message that is no tool result, and one result for each of its calls, with that call's id."""

    message: Message
    results: list[tuple[str, Message]]


def conversation_of(request: Request) -> Conversation:
    if not isinstance(request.input, Conversation):
        raise unsupported("prompt", "This model's upstream has no legacy completions. Send a chat completion.")
    return request.input


def filled(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def report_dropped(what: str, why: str) -> None:
    warn_once("Translation leaves out %s: %s.", what, why)


def is_prefilled(conversation: Conversation) -> bool:
    if conversation.continue_last is False or not conversation.messages:
        return False
    last = conversation.messages[-1]
    return last.role == "assistant" and bool(last.text) and not last.tool_calls


def asks_of_media(conversation: Conversation) -> bool:
    return any(isinstance(part, MediaPart) and part.param for each in conversation.messages for part in each.parts)


def split_system(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """The system messages of plain text that open a conversation, and the rest."""
    opening = list(takewhile(lambda message: message.role == "system" and not message.has_media, messages))
    return opening, messages[len(opening) :]


def turns(messages: list[Message], *, strict_ids: bool = False) -> Iterator[Turn]:
    """The turns, in which each call has one result and each result has a call.

    Call ids differ within a turn. With `strict_ids` they differ in the whole conversation, and are `plain_name`s.
    """
    uses: dict[str, int] = {}
    for step in pair_results(messages):
        checkpoint()
        message = _orphan_as_user(step.message) if step.message.role == "tool" else step.message
        uses = uses if strict_ids else {}
        calls = []
        for position, call in enumerate(message.tool_calls):
            checkpoint()
            call_id = plain_name(call.id) if strict_ids else call.id
            while call_id in uses:
                uses[call_id] += 1
                call_id = plain_name(f"{call_id}_{uses[call_id]}") if strict_ids else f"{call_id}_{position}"
            uses[call_id] = 1
            calls.append(replace(call, id=call_id, arguments=_as_object(call.arguments)))
        yield Turn(replace(message, tool_calls=calls) if calls else message, list(_results(step, calls)))


def plain_name(name: str) -> str:
    """A tool's name or a call's id in the characters and the length that every upstream takes."""
    if 0 < len(name) <= _LONGEST_NAME and not _NOT_IN_A_NAME.search(name):
        return name
    digest = sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{_NOT_IN_A_NAME.sub('_', name[: _LONGEST_NAME - len(digest) - 1])}_{digest}"


def _orphan_as_user(result: Message) -> Message:
    warn_once("Sending a tool result that answers no call as a user message")
    return Message("user", [TextPart(f"Result of {result.name or 'tool'}:"), *result.parts])


def _as_object(arguments: str) -> str:
    """Arguments that parse as an object. Servers parse past calls, and one that was cut short would be a 400."""
    if arguments.strip() in ("", "null"):
        return "{}"
    with suppress(ValueError, RecursionError):
        msgspec.json.decode(arguments, type=msgspec.Raw)  # Checks the text and builds nothing.
        if arguments.lstrip().startswith("{"):
            return arguments
    warn_once("Wrapping a past call's arguments, which are not a JSON object")
    return json.dumps({"arguments": arguments}, ensure_ascii=False)


def _results(step: Step, calls: list[ToolCall]) -> Iterator[tuple[str, Message]]:
    for position, results in step.results.items():
        yield calls[position].id, Message("tool", [part for result in results for part in result.parts])
    for position, call in enumerate(calls):
        if position not in step.results:
            warn_once("Adding a note as the result of a call that has none")
            yield call.id, Message("tool", _NO_RESULT)


def sampling_fields(request: Request, api: str, known: Sequence[str]) -> Json:
    """The sampling fields that the caller set and that `api` has. What else it lacks is refused or logged here."""
    conversation, why = conversation_of(request), f"the {api} API has no such field"
    if request.n > 1:
        raise unsupported("n", f"This model's upstream has the {api} API, which gives one answer. Leave out 'n'.")
    for name in sorted(request.stated.difference(known)):
        if getattr(request.sampling, name) == getattr(Sampling(), name):
            continue
        if name in _NEVER_DROPPED:
            raise unsupported(name, f"This model's upstream has the {api} API, which lacks '{name}'. Leave it out.")
        report_dropped(name, why)
    if conversation.template_variables:
        report_dropped("chat_template_kwargs", why)
    if any(message.name and message.role != "tool" for message in conversation.messages):
        report_dropped("a message's name", why)
    return {name: getattr(request.sampling, name) for name in known if name in request.stated}


def unreadable(part: MediaPart, problem: str) -> TextPart:
    """Refuse a part of the question being asked. Any other becomes a note."""
    if part.param:
        raise unsupported(part.param, f"'{part.param}' cannot be sent to this model's upstream: {problem}.")
    return omitted(part.kind)


def answer_text(message: Message) -> str:
    """What an assistant said, with a note for each image or file: only a user may send those."""
    parts = (omitted(part.kind) if isinstance(part, MediaPart) else part for part in message.parts)
    return "\n\n".join(part.text for part in parts)


def with_reasoning(message: Message, issuer: str, text: list[Json], calls: list[Json], kinds: Json) -> list[Json]:
    """An answer's text and calls, with the reasoning that `issuer` signed where it stood among them.

    A client may have forged that reasoning, so only the types and fields in `kinds` are sent.
    """
    groups = [text, *([call] for call in calls)]
    # Upstreams refuse reasoning that nothing follows.
    last = len(calls) if calls or text else -1
    before: dict[int, list[Json]] = {}
    for signed in message.signed:
        if signed.issuer == issuer and (fields := kinds.get(str(signed.block.get("type")))) and last >= 0:
            block = {name: value for name, value in signed.block.items() if name in ("type", *fields)}
            before.setdefault(min(max(signed.position, 0), last), []).append(block)
    if (message.reasoning or message.signed) and not before:
        report_dropped("earlier reasoning", "the upstream takes back only what it has signed")
    return [block for position, group in enumerate(groups) for block in (*before.get(position, ()), *group)]
