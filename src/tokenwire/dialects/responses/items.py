"""Input items, checked and put in the one form in which they are stored, listed and translated."""

import secrets
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.json import encode

from tokenwire.core.errors import unsupported
from tokenwire.core.json import Json
from tokenwire.dialects.body import convert, invalid
from tokenwire.dialects.responses.dropped import report_dropped

_ID_PREFIXES = {
    "response": "resp",
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
}
TOOL_LISTS = ("additional_tools", "tool_search_output")


def new_id(kind: str) -> str:
    return f"{_ID_PREFIXES.get(kind, 'item')}_{secrets.token_hex(24)}"


class _Head(Struct):
    type: str | None = None
    id: str | None = None
    role: str | None = None


class _Part(Struct):
    type: str = "input_text"
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    detail: str | None = None
    file_id: str | None = None
    file_data: str | None = None
    filename: str | None = None
    input_audio: Json | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Json] | None = None


class _Text(Struct):
    text: str


class _Reasoning(Struct):
    summary: list[_Text] = field(default_factory=list)
    content: list[_Text] = field(default_factory=list)
    encrypted_content: str | None = None


class _Call(Struct):
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str | Json = "{}"
    input: str = ""


class _Output(Struct):
    call_id: str
    output: str | list[Json] = ""


class _Tools(Struct):
    tools: list[Json]


def referred_id(given: Json, param: str) -> str | None:
    """The id of the stored item that this one stands for, if it is a reference."""
    head = convert(given, _Head, param)
    if head.type == "item_reference" and not head.id:
        raise invalid(f"{param}.id", "a reference needs it")
    return head.id if head.type == "item_reference" or not (head.type or head.role) else None


def read_item(given: Json, param: str) -> Json:
    item: dict[str, Any] = {"type": "message"} | {key: value for key, value in given.items() if value is not None}
    match kind := item["type"]:
        case "message":
            message = convert(item, _Message, param)
            if message.content is None and message.role != "assistant":
                raise invalid(f"{param}.content", f"a {message.role} message needs content")
            content = message.content or ""
            parts = [{"text": content}] if isinstance(content, str) else content
            item["content"] = _parts(parts, message.role == "assistant", f"{param}.content")
        case "reasoning":
            convert(item, _Reasoning, param)
            item.setdefault("summary", [])
        case "function_call":
            arguments = convert(item, _Call, param).arguments
            item["arguments"] = arguments if isinstance(arguments, str) else encode(arguments).decode()
        case "custom_tool_call":
            item["input"] = convert(item, _Call, param).input
        case "function_call_output" | "custom_tool_call_output":
            output = convert(item, _Output, param).output
            item["output"] = output if isinstance(output, str) else _parts(output, False, f"{param}.output")
        case _ if kind in TOOL_LISTS:
            convert(item, _Tools, param)
        case _ if kind.endswith(("_call", "_call_output")) or kind.startswith("mcp_"):
            report_dropped("the built-in tool's item", kind)
        case _:
            raise unsupported(f"{param}.type", f"'{param}' is of type {kind[:40]!r}, which cannot be read here.")
    return {"status": "completed", **item}


def _parts(given: list[Json], spoken: bool, param: str) -> list[Json]:
    return [_part(part, spoken, f"{param}[{index}]") for index, part in enumerate(given)]


def _part(given: Json, spoken: bool, param: str) -> Json:
    """`spoken`: the part is the assistant's."""
    part = convert(given, _Part, param)
    match part.type:
        case "input_text" | "output_text" | "text" if part.text is not None:
            if spoken:
                return {"type": "output_text", "text": part.text, "annotations": [], "logprobs": []}
            return {"type": "input_text", "text": part.text}
        case "refusal" if part.refusal is not None:
            return {"type": "refusal", "refusal": part.refusal}
        case "input_text" | "output_text" | "text" | "refusal":
            raise invalid(param, "a text part needs its text")
        case "input_image" if part.image_url:
            return {"type": "input_image", "image_url": part.image_url, "detail": part.detail or "auto"}
        case "input_file" if part.file_data or part.file_id:
            return {key: value for key, value in given.items() if value is not None}
        case "input_audio" if part.input_audio:
            return given
        case "input_image" | "input_file":
            fields = "'image_url'" if part.type == "input_image" else "'file_data' or 'file_id'"
            raise unsupported(param, f"'{param}' needs {fields}. This server keeps no files and fetches none.")
    raise unsupported(param, f"'{param}' is of type {part.type[:40]!r}, which cannot be read here.")
