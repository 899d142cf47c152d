"""How much text a schema can force, estimated without compiling it.

A few bytes of schema can force megabytes. This refuses the plain cases before a stream begins, and names the
keywords. The engine stops those that it misses.
"""

import json
import re
from typing import Any

from tokenwire.markup.values import referenced

_PATTERN_TOKEN = re.compile(
    r"\{\s*(?P<repeats>\d+)[\d,\s]*\}|\\[pPxuU]\{[^}]*\}|\\.|\[(?:\\.|[^\]\\])*\]|\((?:\?:)?|.", re.DOTALL
)


def required_length(root: Any) -> float:
    """About how many characters a value must have, if each choice goes the way that asks for the most."""
    known: dict[int, float] = {}

    def length(schema: Any) -> float:
        if not isinstance(schema, dict):
            return 1
        if id(schema) not in known:
            known[id(schema)] = 1  # What a reference back to this schema counts for.
            others = [*_list(schema, "anyOf"), *_list(schema, "oneOf"), *_list(schema, "allOf")]
            if isinstance(reference := schema.get("$ref"), str):
                others.append(referenced(reference, root))
            known[id(schema)] = max(_scalar_length(schema), of_array(schema), of_object(schema), *map(length, others))
        return known[id(schema)]

    def of_array(schema: dict[str, Any]) -> float:
        leading = _list(schema, "prefixItems") + _list(schema, "items")
        each = max(length(schema.get("items")), length(schema.get("additionalItems"))) + 1
        return sum(map(length, leading)) + each * max(1, _count(schema, "minItems"))

    def of_object(schema: dict[str, Any]) -> float:
        required = set(map(str, _list(schema, "required")))
        members = {key: len(key) + length(value) for key, value in _map(schema, "properties").items()}
        unnamed = max(map(length, [schema.get("additionalProperties"), *_map(schema, "patternProperties").values()]))
        longest_optional = max([unnamed, *(size for key, size in members.items() if key not in required)])
        optional_count = max(1, _count(schema, "minProperties") - len(required))
        return sum(members.get(key, len(key) + unnamed) for key in required) + longest_optional * optional_count

    return length(root)


def _scalar_length(schema: dict[str, Any]) -> float:
    constants = [schema.get("const"), *_list(schema, "enum")]
    longest_constant = max(len(json.dumps(value, ensure_ascii=False)) for value in constants)
    return max(longest_constant, _count(schema, "minLength"), _pattern_length(str(schema.get("pattern", ""))))


def _pattern_length(pattern: str) -> float:
    """The length of a regular expression's longest alternative, with each counted repeat at its minimum."""
    outer: list[tuple[float, float]] = []
    longest_alternative = current = last_item = 0.0
    for token in _PATTERN_TOKEN.finditer(pattern):
        if token["repeats"]:
            repeats = max(1.0, float(token["repeats"][:18]))
            current += last_item * (repeats - 1)
            last_item *= repeats
        elif token[0].startswith("("):
            outer.append((longest_alternative, current))
            longest_alternative = current = last_item = 0
        elif token[0] == "|":
            longest_alternative, current = max(longest_alternative, current), 0
        elif token[0] == ")" and outer:
            last_item = max(longest_alternative, current)
            longest_alternative, current = outer.pop()
            current += last_item
        elif token[0] not in "^$*+?":
            last_item = 1
            current += 1
    return max(longest_alternative, current)


def _count(schema: dict[str, Any], keyword: str) -> float:
    value = schema.get(keyword)
    return float(max(0, min(value, 2**63))) if isinstance(value, int | float) else 0


def _list(schema: dict[str, Any], keyword: str) -> list[Any]:
    return value if isinstance(value := schema.get(keyword), list) else []


def _map(schema: dict[str, Any], keyword: str) -> dict[str, Any]:
    return value if isinstance(value := schema.get(keyword), dict) else {}
