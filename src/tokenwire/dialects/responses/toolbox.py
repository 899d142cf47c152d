"""The tools of a request, as the plain functions that a model is offered."""

import hashlib
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from tokenwire.core.errors import ApiError, unsupported
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import Tool
from tokenwire.dialects.body import convert, invalid
from tokenwire.dialects.content import report_dropped
from tokenwire.dialects.responses import custom
from tokenwire.dialects.tools import MAX_TOOLS, TOOL_NAME, check_tools

Mode = Literal["none", "auto", "required"]

_LONGEST_NAME = 64  # What chat upstreams take.
_CALLABLE = ("function", "custom")


class _Format(Struct):
    syntax: str | None = None
    definition: str | None = None


class _Kind(Struct):
    type: str = "function"
    name: str | None = None
    namespace: str | None = None


class _Tool(Struct):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: _Format | None = None


class _Namespace(Struct):
    name: str
    tools: list[Json]
    description: str | None = None


class _Allowed(Struct):
    tools: list[_Kind]
    mode: Literal["auto", "required"] = "auto"


class Callee(NamedTuple):
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    custom: bool = False


class ToolSelection(NamedTuple):
    tools: list[Tool]
    mode: Mode
    named: str | None = None


def flat_name(name: str, namespace: str | None) -> str:
    """The name under which a model sees a tool."""
    if not namespace:
        return name
    flat = f"{namespace.removesuffix('__')}__{name}"
    if len(flat) <= _LONGEST_NAME:
        return flat
    return f"{hashlib.sha256(flat.encode()).hexdigest()[:8]}_{flat[9 - _LONGEST_NAME :]}"


class Toolbox:
    """Gathers the tools of a request, and maps the names that a model sees back to the client's."""

    def __init__(self) -> None:
        self._tools: list[Tool] = []
        self._callees: dict[str, Callee] = {}
        self._by_own_name: dict[str, set[Callee]] = {}
        self._hosted: list[str] = []

    def add(self, tools: list[Json], param: str, namespace: _Namespace | None = None) -> list[Json]:
        """Add tools, and return those that are kept, as a response lists them."""
        kept = []
        for index, given in enumerate(tools):
            checkpoint()
            where = f"{param}[{index}]"
            given = {key: value for key, value in given.items() if value is not None}
            kind = convert(given, _Kind, where)
            if kind.type in _CALLABLE:
                kept.append(self._add_callable(given, kind.type, where, namespace))
            elif kind.type == "namespace" and namespace is None:
                group = convert(given, _Namespace, where)
                if len(group.name) > 2 * _LONGEST_NAME:
                    raise invalid(f"{where}.name", f"a name has {2 * _LONGEST_NAME} characters at most")
                description = group.description or ""
                if members := self.add(group.tools, f"{where}.tools", group):
                    kept.append({**given, "description": description, "tools": members})
            elif kind.name is not None:
                # Hosted tools have no name, so this is the client's own tool with a wrong type.
                raise invalid(f"{where}.type", f"{kind.type[:40]!r} is not 'function' or 'custom'")
            else:
                self._hosted.append(kind.type)
                report_dropped("built-in tool", kind.type)
        return kept

    def add_found(self, tools: list[Any]) -> None:
        """Add the tools that input items bring. Repeats are skipped, and one that cannot be offered is logged."""
        known = len(self._tools)
        taken = set(self._callees)
        for given in tools:
            try:
                self.add([convert(given, Json, "input.tools")], "input.tools")
            except ApiError as error:
                report_dropped("tool from the history with a fault in", error.param or "")
        found = {tool.name: tool for tool in self._tools[known:] if tool.name not in taken}
        del self._tools[known:]
        for name, tool in found.items():
            if TOOL_NAME.fullmatch(name) and len(self._tools) < MAX_TOOLS:
                self._tools.append(tool)
            else:
                report_dropped("tool from the history", name)

    def _add_callable(self, given: Json, kind: str, param: str, namespace: _Namespace | None) -> Json:
        tool = convert(given, _Tool, param)
        callee = Callee(tool.name, namespace.name if namespace else None, kind == "custom")
        notes = [tool.description]
        if namespace:
            # Said once, with its first tool: a copy in each would fill the context.
            notes.insert(0, namespace.description)
            namespace.description = None
        if callee.custom and tool.format and tool.format.definition:
            notes.append(f"The input must follow this {tool.format.syntax or 'formal'} grammar:")
            notes.append(tool.format.definition)
        name, description = flat_name(callee.name, callee.namespace), "\n\n".join(filter(None, notes))
        parameters = custom.PARAMETERS if callee.custom else tool.parameters or {}
        self._tools.append(Tool(name, description, parameters, bool(tool.strict), f"{param}.parameters"))
        self._callees.setdefault(name, callee)
        self._by_own_name.setdefault(callee.name, set()).add(callee)
        defaults: Json = {} if callee.custom else {"description": None, "parameters": None, "strict": False}
        return {"type": kind, **defaults, **given}

    def callee(self, name: str) -> Callee:
        """The tool that a model means by `name`. It may have left out the namespace."""
        alike = self._by_own_name.get(name, ())
        return self._callees.get(name) or (next(iter(alike)) if len(alike) == 1 else Callee(name))

    def offer(self, choice: Mode | Json) -> ToolSelection:
        """The tools that `tool_choice` leaves to the model."""
        check_tools(self._tools, "auto", None)
        hosted = self._hosted
        if isinstance(choice, str):
            offer = ToolSelection(self._tools, choice)
        elif (kind := convert(choice, _Kind, "tool_choice")).type in _CALLABLE:
            offer = ToolSelection(self._tools, "required", self._chosen(kind))
        elif kind.type == "allowed_tools":
            allowed = convert(choice, _Allowed, "tool_choice")
            names = {self._chosen(tool) for tool in allowed.tools if tool.type in _CALLABLE}
            groups = {tool.name for tool in allowed.tools if tool.type == "namespace" and tool.name}
            hosted = [tool.type for tool in allowed.tools if tool.type not in (*_CALLABLE, "namespace")]
            tools = [tool for tool in self._tools if tool.name in names or self._callees[tool.name].namespace in groups]
            offer = ToolSelection(tools, allowed.mode)
        else:
            offer, hosted = ToolSelection([], "required"), [kind.type]
        if offer.mode == "required" and hosted and not offer.tools:
            message = f"The built-in tool {hosted[0][:40]!r} cannot run here, and 'tool_choice' demands it."
            raise unsupported("tool_choice", f"{message} Only function and custom tools work.")
        check_tools(*offer)
        return offer

    def _chosen(self, kind: _Kind) -> str:
        callee = Callee(kind.name or "", kind.namespace) if kind.namespace else self.callee(kind.name or "")
        if (name := flat_name(callee.name, callee.namespace)) not in self._callees:
            raise invalid("tool_choice", f"no tool named {name[:128]!r} is offered")
        return name
