"""What a parameter's schema says about how its value is written, where a format has no types of its own."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

Schema = Any

_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment"}
_REFERENCE_KEYWORDS = {*_ANNOTATIONS, "$ref", "$defs", "definitions"}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object", type(None): "null"}
_MAX_HOPS = 8
# The parser asks for types while it streams, so it reads only this much of a schema.
_MAX_BRANCHES = 256
_MAX_ENUM_VALUES = 1000
_MAX_PYTHON_LITERAL = 64 * 1024
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_WORDS = (*_PYTHON_WORDS, *_PYTHON_WORDS.values())
_STARTS = {
    "object": r"\{",
    "array": r"\[",
    "integer": r"[-\d]",
    "number": r"[-\d]",
    "boolean": r"(t|tr|tru|true|f|fa|fal|fals|false)\s*$",
    "null": r"(n|nu|nul|null)\s*$",
}


def resolved(schema: Schema, root: Schema) -> dict[str, Any]:
    """`schema`, or what it refers to when it does nothing else."""
    for _ in range(_MAX_HOPS):
        if not isinstance(schema, dict):
            break
        reference = schema.get("$ref")
        if not isinstance(reference, str) or not schema.keys() <= _REFERENCE_KEYWORDS:
            return schema
        schema = referenced(reference, root)
    return {}


def referenced(reference: str, root: Schema) -> Schema:
    """What a `$ref` points to within `root`, or None."""
    schema = root
    for step in reference.split("/")[1:]:
        if not isinstance(schema, dict):
            return None
        schema = schema.get(step)
    return schema


def properties(root: Schema) -> dict[str, Schema]:
    found = resolved(root, root).get("properties")
    return found if isinstance(found, dict) else {}


def _branches(schema: Schema, root: Schema) -> list[dict[str, Any]]:
    """The alternatives of a union, each with one type at most. A union of very many counts as saying nothing."""
    schema = resolved(schema, root)
    if isinstance(options := schema.get("anyOf") or schema.get("oneOf"), list):
        if len(options) > _MAX_BRANCHES:
            return [{}]
        shared = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
        return [shared | resolved(option, root) for option in options]
    if isinstance(kinds := schema.get("type"), list):
        return [schema | {"type": kind} for kind in kinds[:_MAX_BRANCHES]]
    return [schema]


def child(schema: Schema, root: Schema, key: str | None) -> Schema:
    """The schema of an object's value under `key`, or with None, of a list's items."""
    for branch in _branches(schema, root):
        declared = properties(branch)
        found = branch.get("items") if key is None else declared.get(key, branch.get("additionalProperties"))
        if isinstance(found, dict):
            return found
    return {}


def _constants(schema: dict[str, Any]) -> list[Any]:
    if isinstance(choices := schema.get("enum"), list):
        return choices
    return [schema["const"]] if "const" in schema else []


def types(schema: Schema, root: Schema) -> set[str]:
    """The JSON types that a schema allows. Empty when it does not say."""
    found = set()
    for branch in _branches(schema, root):
        values = _constants(branch)[:_MAX_ENUM_VALUES]
        found |= {_JSON_TYPES.get(kind, "string") for kind in set(map(type, values))}
        if not values and isinstance(branch.get("type"), str):
            found.add(branch["type"])
    return found


def raw_choices(schema: Schema, root: Schema) -> list[str] | None:
    """Whether a grammar can hold the value to its schema as raw text: the texts allowed, [] for any, or None."""
    branches = [branch for branch in _branches(schema, root) if branch.get("type") != "null"]
    if len(branches) != 1 or types(branches[0], root) != {"string"}:
        return None
    (branch,) = branches
    if branch.keys() - _ANNOTATIONS - {"type", "enum", "const"}:
        return None
    choices = _constants(branch)
    plain = all(isinstance(choice, str) and choice == choice.strip() and "<" not in choice for choice in choices)
    return choices if plain else None


def _no_constant(name: str) -> None:
    raise ValueError(name)


def is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=_no_constant)
    except (ValueError, RecursionError):
        return False
    return True


def encodable(json_text: str) -> str:
    """Write lone surrogates as escapes, since UTF-8 cannot carry them."""
    return json_text.encode(errors="backslashreplace").decode()


def quoted(text: str) -> str:
    return encodable(json.dumps(text, ensure_ascii=False))


def may_be_other(start: str, allowed: set[str]) -> bool:
    """Whether raw text that starts so, spaces aside, may yet be `coerced` to something other than itself."""
    if "string" not in allowed:
        return start[:1] in '{["-0123456789' or any(word.startswith(start.rstrip()) for word in _WORDS)
    return any(re.match(_STARTS[kind], start) for kind in allowed & _STARTS.keys()) or not start


def _from_python(text: str) -> str:
    """A list or a dict as Python prints it, which is how some templates write one, as JSON. Other text is kept."""
    if text.startswith(("[", "{")) and len(text) <= _MAX_PYTHON_LITERAL:
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return encodable(json.dumps(ast.literal_eval(text), ensure_ascii=False, allow_nan=False))
    return text


def coerced(text: str, allowed: set[str]) -> str:
    """Raw text as JSON: a value of another type where it reads as one that is allowed, and else a string."""
    bare = text.strip()
    if "string" not in allowed:
        bare = _PYTHON_WORDS.get(bare, bare)
        if allowed & {"array", "object"} and not is_json(bare):
            bare = _from_python(bare)
    if is_json(bare):
        kind = _JSON_TYPES.get(type(json.loads(bare)))
        if "string" not in allowed or kind in allowed or (kind == "integer" and "number" in allowed):
            return bare
    return quoted(text)
