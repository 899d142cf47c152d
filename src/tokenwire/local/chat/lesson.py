"""Teaching tools to a model whose template does not."""

import json
from typing import Any

from tokenwire.local.formats.families import Family
from tokenwire.local.formats.writing import write_calls

Json = dict[str, Any]


def instructions(family: Family, definitions: list[Json]) -> str:
    listed = "\n".join(json.dumps(definition["function"], ensure_ascii=False) for definition in definitions)
    form = write_calls(family, [("tool_name", {"parameter": "value"})])
    return f"You can call these tools:\n{listed}\n\nTo call a tool, reply with:\n{form}\nThen answer from its result."


def result(name: str, content: str) -> str:
    return f"<tool_response>\n{content}\n</tool_response>"


def examples() -> list[Json]:
    return []
