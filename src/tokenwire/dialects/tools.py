"""Checks on tools that every dialect shares."""

import re
from typing import Literal

from tokenwire.core.request import Tool
from tokenwire.dialects.body import invalid

MAX_TOOLS = 512
LONGEST_TOOL_NAME = 128

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
TOOL_NAME = re.compile(rf"[\w.\-]{{1,{LONGEST_TOOL_NAME}}}", re.ASCII)


def check_tools(tools: list[Tool], choice: str, named: str | None, choice_param: str = "tool_choice") -> None:
    """Refuse tools that cannot be offered, or a choice that they cannot meet."""
    if len(tools) > MAX_TOOLS:
        raise invalid("tools", f"there may be {MAX_TOOLS} at most")
    names = set()
    for tool in tools:
        param = tool.param.rpartition(".")[0] + ".name"
        if not TOOL_NAME.fullmatch(tool.name):
            raise invalid(param, f"a name is 1 to {LONGEST_TOOL_NAME} letters, digits, underscores, dots or dashes")
        if tool.name in names:
            raise invalid(param, f"two tools are named {tool.name!r}")
        names.add(tool.name)
    if choice == "required" and not tools:
        raise invalid(choice_param, "it asks for a call, and no tool is offered")
    if named is not None and named not in names:
        raise invalid(choice_param, f"no tool named {named[:128]!r} is offered")
