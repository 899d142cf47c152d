"""The text that describes tools and their results to a model whose template does not."""

import json

from tokenwire.core.json import Json
from tokenwire.markup.family import Family
from tokenwire.markup.writing import write_calls


def instructions(family: Family, definitions: list[Json]) -> str:
    """A part of the system message. Example turns would teach more, but the model takes them for real history."""
    call = write_calls(family, [("tool_name", {"parameter": "value"})])
    return family.tool_prompt.instructions.format(tools=json.dumps(definitions, ensure_ascii=False), call=call)


def result(name: str, content: str) -> str:
    # No tag: a small model would open it in place of a call.
    return f"Result of {name}: {content}"
