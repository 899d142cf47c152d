"""The tools of a Messages request."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from tokenwire.core.errors import ApiError, unsupported
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import Tool
from tokenwire.dialects.body import convert, invalid
from tokenwire.dialects.content import Location, each_block, report_dropped
from tokenwire.dialects.history import TOOL_CHANGES
from tokenwire.dialects.tools import TOOL_NAME


class GivenTool(Struct):
    type: str | None = None
    name: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    input_examples: list[Json] | None = None
    strict: bool | None = None


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    @property
    def mode(self) -> Literal["none", "auto", "required"]:
        return self.type if self.type in ("none", "auto") else "required"

    @property
    def named(self) -> str | None:
        return convert(self.name, str, "tool_choice.name") if self.type == "tool" else None


class _Changed(Struct):
    type: str
    name: str | None = None
    definition: GivenTool | None = None


class _Change(Struct):
    tool: _Changed


def read_tools(listed: list[GivenTool], turns: list[Json], choice: ToolChoice) -> list[Tool]:
    """The client's own tools. Those that Anthropic defines or runs come with no schema to show a model."""
    tools, offered = [], _offered(listed, turns)
    for param, tool in offered:
        checkpoint()
        if tool.type is not None and tool.type != "custom":
            if choice.type == "tool" and choice.named == tool.name:
                raise unsupported(param, f"'tool_choice' asks for {tool.type[:40]!r}, a tool that only Anthropic has.")
            report_dropped("tool", tool.type)
            continue
        if tool.name is None or tool.input_schema is None:
            raise invalid(param, "a tool needs 'name' and 'input_schema'")
        if tool.input_examples:
            report_dropped("field", "input_examples")
        schema_param = f"{param}.input_schema"
        tools.append(Tool(tool.name, tool.description or "", tool.input_schema, bool(tool.strict), schema_param))
    if choice.mode == "required" and offered and not tools:
        raise unsupported("tool_choice", "'tool_choice' asks for a call, and only Anthropic has the tools offered.")
    return tools


def _offered(listed: list[GivenTool], turns: list[Json]) -> list[tuple[str, GivenTool]]:
    """The tools as they stand after the conversation's additions and removals, each with its place in the request."""
    defined: dict[str | None, tuple[str, GivenTool]] = {}
    removed: dict[str | None, bool] = {}
    for kind, changed, param in _changes(turns):
        if (tool := changed.definition) and not (
            tool.input_schema is not None and TOOL_NAME.fullmatch(tool.name or "")
        ):
            report_dropped("tool from the history", tool.name or "")
        elif tool:
            defined[tool.name] = (f"{param}.tool.definition", tool)
            removed[tool.name] = False
        elif changed.type == "tool_reference":
            removed[changed.name] = kind == "tool_removal"
    kept = [(f"tools[{index}]", tool) for index, tool in enumerate(listed) if tool.name not in defined]
    return [(param, tool) for param, tool in [*kept, *defined.values()] if not removed.get(tool.name)]


def _changes(turns: list[Json]) -> Iterator[tuple[str, _Changed, str]]:
    for index, turn in enumerate(turns):
        if turn.get("role") != "system":
            continue
        for kind, block, place in each_block(turn.get("content"), Location(f"messages[{index}].content")):
            if kind in TOOL_CHANGES:
                try:
                    yield kind, convert(block, _Change, place.param).tool, place.param
                except ApiError:
                    report_dropped("malformed block", kind)
