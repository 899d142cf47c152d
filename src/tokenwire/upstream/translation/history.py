"""A chat body's messages, rewritten for an upstream that refuses what a client replays from its history."""

from itertools import groupby, takewhile
from typing import Any

from tokenwire.core.history import omitted
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.upstream.translation.writing import NO_CONTENT

_MEDIA = {"image_url": "image", "file": "file", "input_audio": "audio", "video_url": "video"}
_FILLER = {role: {"role": role, "content": NO_CONTENT} for role in ("user", "assistant")}


def late_system_as_user(body: Json) -> Json:
    """Make each system message after the opening ones a user message, joined to the user messages beside it."""
    messages = _messages(body)
    fitted = list(takewhile(_is_system, messages))
    for _, group in groupby(messages[len(fitted) :], lambda each: _is_system(each) or each.get("role") == "user"):
        checkpoint()
        run = list(group)
        if any(map(_is_system, run)):
            # A template that is strict about the one is mostly strict about turns alternating too.
            run = [{"role": "user", "content": _content([part for each in run for part in _parts(each)])}]
        fitted += run
    return {**body, "messages": fitted} if messages else body


def alternating_turns(body: Json) -> Json:
    """Join neighbours of one role, and put an empty turn where the first question or a result's answer is missing."""
    fitted: list[Json] = []
    for role, group in groupby(messages := _messages(body), lambda each: each.get("role")):
        checkpoint()
        if role == "assistant" and (not fitted or _is_system(fitted[-1])):
            fitted.append(_FILLER["user"])
        elif role == "user" and fitted and fitted[-1].get("role") == "tool":
            fitted.append(_FILLER["assistant"])
        run = list(group)
        fitted += [_as_one(run)] if len(run) > 1 and role in ("user", "assistant") else run
    return {**body, "messages": fitted} if messages else body


def _as_one(run: list[Json]) -> Json:
    fields = {name: value for message in run for name, value in message.items() if value}
    calls = [call for each in run if _are_objects(each.get("tool_calls")) for call in each["tool_calls"]]
    content = _content([part for each in run for part in _parts(each)])
    return fields | {"content": content} | ({"tool_calls": calls} if calls else {})


def notes_for_past_media(body: Json) -> Json:
    """Put a note in place of images, files and audio, except in the question being asked, which deserves its error.

    A user message straight after a tool result is no such question: it carries that result's media.
    """
    messages = _messages(body)
    roles = [message.get("role") for message in messages[-3:] if message != _FILLER["assistant"]][-2:]
    past = len(messages) - 1 if roles[-1:] == ["user"] and roles[0] != "tool" else len(messages)
    return {**body, "messages": [*map(_with_notes, messages[:past]), *messages[past:]]} if messages else body


def notes_for_all_media(body: Json) -> Json:
    """The same, where the question is known to have no media. Its message may have been joined with earlier ones."""
    return {**body, "messages": list(map(_with_notes, _messages(body)))}


def _with_notes(message: Json) -> Json:
    parts = _parts(message)
    noted = [_note(part) or part for part in parts]
    return message if noted == parts else {**message, "content": _content(noted)}


def _note(part: Json) -> Json | None:
    checkpoint()
    kind = _MEDIA.get(str(part.get("type")))
    return {"type": "text", "text": omitted(kind).text} if kind else None


def _messages(body: Json) -> list[Json]:
    """The body's messages. Malformed ones give none, and so no change."""
    messages: Any = body.get("messages")
    return messages if _are_objects(messages) else []


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _is_system(message: Json) -> bool:
    return message.get("role") in ("system", "developer")


def _parts(message: Json) -> list[Json]:
    checkpoint()
    content: Any = message.get("content")
    return content if _are_objects(content) else [{"type": "text", "text": content}] if content else []


def _content(parts: list[Json]) -> str | list[Json]:
    """The parts as one string if they are all text, since a text-only server may take no list."""
    if all(part.get("type") == "text" and isinstance(part.get("text"), str) for part in parts):
        return "\n\n".join(part["text"] for part in parts)
    return parts
