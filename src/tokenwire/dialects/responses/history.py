"""Items as the messages of a conversation."""

from itertools import groupby

from tokenwire.core.json import Json
from tokenwire.core.request import Message, Role, ToolCall
from tokenwire.dialects.body import invalid
from tokenwire.dialects.responses import custom
from tokenwire.dialects.responses.thoughts import reasoning_of
from tokenwire.dialects.responses.toolbox import flat_name

_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_TEXT_FIELDS = {"input_text": "text", "output_text": "text", "refusal": "refusal"}


def as_messages(items: list[Json]) -> list[Message]:
    """A run of the assistant's items is one message, as it was one answer.

    Its calls' outputs come straight after it. This API lets messages stand between them, and chat does not.
    """
    turns: list[list[Message]] = []
    called: dict[str, list[Message]] = {}
    readable = (item for item in items if item["type"] in ("message", "reasoning", *_CALLS, *_OUTPUTS))
    for spoken, run in groupby(readable, _is_assistants):
        if spoken:
            message = _answer(list(run))
            turns.append([message])
            called.update((call.id, turns[-1]) for call in message.tool_calls)
            continue
        for item in run:
            if item["type"] == "message":
                turns.append([_message("user" if item["role"] == "user" else "system", item["content"])])
            elif item["call_id"] in called:
                called[item["call_id"]].append(_message("tool", item["output"], item["call_id"]))
            else:
                raise invalid("input", f"no tool call comes before the output with call_id {item['call_id'][:80]!r}")
    return [message for turn in turns for message in turn]


def _is_assistants(item: Json) -> bool:
    return bool(item["role"] == "assistant" if item["type"] == "message" else item["type"] not in _OUTPUTS)


def _answer(items: list[Json]) -> Message:
    said = [_message("assistant", item["content"]) for item in items if item["type"] == "message"]
    thoughts = [reasoning_of(item) for item in items if item["type"] == "reasoning"]
    return Message(
        "assistant",
        "\n\n".join(message.content for message in said if message.content),
        tool_calls=[_call(item) for item in items if item["type"] in _CALLS],
        reasoning="\n\n".join(filter(None, thoughts)) or None,
        attachments=[attachment for message in said for attachment in message.attachments],
    )


def _call(item: Json) -> ToolCall:
    arguments = item["arguments"] if item["type"] == "function_call" else custom.as_arguments(item["input"])
    return ToolCall(item["call_id"], flat_name(item["name"], item.get("namespace")), arguments)


def _message(role: Role, content: str | list[Json], answers: str | None = None) -> Message:
    if isinstance(content, str):
        return Message(role, content, tool_call_id=answers)
    text = "\n".join(part[_TEXT_FIELDS[part["type"]]] for part in content if part["type"] in _TEXT_FIELDS)
    attachments = [_attachment(part) for part in content if part["type"] not in _TEXT_FIELDS]
    return Message(role, text, tool_call_id=answers, attachments=attachments)


def _attachment(part: Json) -> Json:
    if part["type"] == "input_image":
        detail = "high" if part["detail"] == "original" else part["detail"]  # The most that chat completions has.
        return {"type": "image_url", "image_url": {"url": part["image_url"], "detail": detail}}
    if part["type"] == "input_file":
        return {"type": "file", "file": {key: part[key] for key in ("file_id", "file_data", "filename") if key in part}}
    return {"type": "input_audio", "input_audio": part["input_audio"]}
