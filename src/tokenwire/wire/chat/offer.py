"""What a request lets the answer call."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from tokenwire.core.request import Tool

# A name as a chat template writes it: in a namespace, or with the call's number or the next marker after it.
_DRESSED_NAME = re.compile(
    r"""[\s"'`]*+(?:<\|?\w+\|?>\s*+|<function=|to=)?(?:(?:functions?|tools?|default_api)[.:/])?
    ([\w.\-]++)(?::\d+|\(\))?[\s"'`]*+(?:[<>\[].*)?""",
    re.VERBOSE | re.DOTALL,
)


def lookup(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []


def _name(tool: Any) -> str | None:
    name = lookup(tool, "function", "name") or lookup(tool, "custom", "name")
    return name if isinstance(name, str) else None


def _call_ids(messages: list[Any]) -> Iterator[Any]:
    for message in messages:
        yield lookup(message, "tool_call_id")
        yield from (lookup(call, "id") for call in _listed(lookup(message, "tool_calls")))


class Offer:
    def __init__(self, request: Mapping[str, Any] | None = None) -> None:
        request = request or {}
        tools, choice = _listed(request.get("tools")), request.get("tool_choice")
        messages = _listed(request.get("messages"))
        self.used_ids = {each for each in _call_ids(messages) if isinstance(each, str)}
        """The call ids that the history holds. The history itself is large, and must not live as long as a reader."""
        self.known = bool(tools or messages)
        """Whether this is a whole request, so that what it leaves out was not offered."""
        self.functions: dict[str, Tool] = {}
        for tool in tools:
            if isinstance(name := lookup(tool, "function", "name"), str):
                parameters = lookup(tool, "function", "parameters")
                self.functions[name] = Tool(name, parameters=parameters if isinstance(parameters, dict) else {})
        self._names = set(map(_name, tools))
        self.single_call = request.get("parallel_tool_calls") is False
        self.named = isinstance(choice, Mapping) and choice.get("type") != "allowed_tools"
        allowed = lookup(choice, "allowed_tools") or choice
        self.call_required = bool(tools) and (
            choice == "required" or bool(_name(choice)) or lookup(allowed, "mode") == "required"
        )
        chosen = set(map(_name, [choice, *_listed(lookup(allowed, "tools"))])) - {None}
        self._chosen = set() if choice == "none" else chosen or None

    def has(self, name: str) -> bool:
        """Whether a tool may have been offered. One that the server runs itself has no name in the request."""
        return name in self._names or None in self._names or not self.known

    def allows(self, name: str) -> bool:
        """Whether `tool_choice` leaves room for a call to this tool."""
        return self._chosen is None or name in self._chosen

    @cached_property
    def callable(self) -> dict[str, Tool]:
        return {name: tool for name, tool in self.functions.items() if self.allows(name)}

    def meant_by(self, name: str) -> str | None:
        """The one offered function that a name which was not offered can only mean."""
        if name in self._names or not (dressed := _DRESSED_NAME.fullmatch(name)):
            return None
        if dressed[1] in self.functions:
            return dressed[1]
        alike = [each for each in self.functions if each.casefold() in (dressed[1].casefold(), name.casefold())]
        return alike[0] if len(alike) == 1 else None

    def required_arguments(self, name: str) -> list[str]:
        required = self.functions[name].parameters.get("required") if name in self.functions else None
        return [key for key in _listed(required) if isinstance(key, str)]
