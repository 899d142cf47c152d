"""Items as the messages of a conversation."""

from itertools import groupby

from tokenwire.core.history import omitted
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import Message, Role, TextPart, ToolCall
from tokenwire.dialects.content import Location, joined, read_parts, report_dropped, string
from tokenwire.dialects.history import MessageBuilder, last_results, question_index, read_role, tool_call
from tokenwire.dialects.marks import ENCRYPTED_CONTENT
from tokenwire.dialects.responses import custom
from tokenwire.dialects.responses.items import CALLS, OUTPUTS, TOOL_LISTS
from tokenwire.dialects.responses.toolbox import flat_name

_COMPACTIONS = ("compaction", "compaction_summary", "context_compaction")


def as_messages(earlier: list[Json], inputs: list[Json]) -> list[Message]:
    """The messages of the stored items and the new ones. A run of the assistant's items is one, as it was one answer.

    Its calls' outputs come straight after it. This API lets messages stand between them, and chat does not.
    """
    items = earlier + inputs
    roles = list(map(_role, items))
    question, results = question_index(roles[len(earlier) :]), last_results(roles[len(earlier) :])
    groups: list[list[Message]] = []
    group_of_call: dict[str | None, list[Message]] = {}
    readable = ((index, role) for index, role in enumerate(roles) if role)
    for is_answer, run in groupby(readable, lambda pair: pair[1] == "assistant"):
        messages = []
        for index, role in run:
            position = index - len(earlier)
            place = Location(f"input[{position}]", position == question, position in results)
            messages += _read(items[index], role, index, place)
        for message in _as_one_answer(messages) if is_answer else messages:
            if message.role == "tool" and message.tool_call_id in group_of_call:
                group_of_call[message.tool_call_id].append(message)
            else:
                groups.append([message])
                group_of_call.update((call.id, groups[-1]) for call in message.tool_calls)
    return [message for group in groups for message in group]


def _role(item: Json) -> Role | None:
    """Whose the item is. None for one that holds nothing for a model to read."""
    checkpoint()
    kind = item["type"]
    if kind == "message":
        return read_role(item, "input", is_last=False)
    if kind in ("reasoning", *CALLS):
        return "assistant"
    if kind in OUTPUTS:
        return "tool"
    if kind in TOOL_LISTS:
        return None
    is_built_in = kind.endswith(("_call", "_call_output")) or kind.startswith("mcp_")
    if kind in _COMPACTIONS or (not is_built_in and (item.get("content") or string(item, "text"))):
        return "assistant" if item.get("role") == "assistant" else "user"
    report_dropped("item", kind)
    return None


def _read(item: Json, role: Role, index: int, place: Location) -> list[Message]:
    checkpoint()
    kind = item["type"]
    if kind == "message":
        builder = MessageBuilder(role, index)
        builder.add(item, place)
        if item.get("phase"):
            report_dropped("field", "phase")
        return builder.build("\n", "\n\n")
    if kind == "reasoning":
        return [_reasoning(item)]
    if kind in CALLS:
        return [Message(role, "", tool_calls=[_call(item)])]
    # No user typed the rest, so nothing in it is read strictly.
    if kind in OUTPUTS:
        content = joined(read_parts(item["output"], place.at(".output")), "\n")
        return [Message(role, content, _name(item) or None, tool_call_id=string(item, "call_id"))]
    parts = read_parts(item.get("content") or item.get("text") or item.get("summary"), Location(place.param))
    return [Message(role, joined(parts or [omitted(kind)], "\n"))]


def _reasoning(item: Json) -> Message:
    """A reasoning item, with its text from whichever field holds it."""
    opaque = string(item, "encrypted_content") or ""
    if carried := ENCRYPTED_CONTENT.unpack(opaque):
        return Message("assistant", "", reasoning=carried.text, signed=[carried.signed] if carried.signed else [])
    if opaque:
        report_dropped("foreign", "encrypted_content")
    parts = read_parts(item.get("content") or item["summary"], Location("input"))
    return Message("assistant", "", reasoning="\n\n".join(part.text for part in parts if isinstance(part, TextPart)))


def _as_one_answer(messages: list[Message]) -> list[Message]:
    said = [message for message in messages if message.role == "assistant"]
    answer = Message(
        "assistant",
        joined([part for message in said for part in message.parts], "\n\n"),
        tool_calls=[call for message in said for call in message.tool_calls],
        reasoning="\n\n".join(message.reasoning for message in said if message.reasoning) or None,
        signed=[signed for message in said for signed in message.signed],
    )
    return [answer, *(message for message in messages if message.role != "assistant")]


def _name(item: Json) -> str:
    return flat_name(string(item, "name") or "", string(item, "namespace"))


def _call(item: Json) -> ToolCall:
    arguments = item["arguments"] if item["type"] == "function_call" else custom.as_arguments(item["input"])
    return tool_call(item["call_id"], _name(item), arguments)
