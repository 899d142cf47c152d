"""JSON Schema as people's tools write it, narrowed to what llguidance enforces. Narrowing never admits more."""

import json
import re
from typing import Any

from llguidance import LLMatcher

MAX_SCHEMA_BYTES = 128 * 1024
_MOST_DEFINITIONS = 1000

_SUBSCHEMA = ("items", "additionalItems", "additionalProperties", "not", "propertyNames")
_SUBSCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
_SUBSCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
# `x-guidance` would let a request switch enforcement off.
_DROPPED = ("x-guidance", "$schema", "$id", "title", "description", "default", "examples")
# Any other format is an annotation, as the standard has it.
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
# Patterns with lookahead that common libraries emit, by how they start, each with a stricter one that has none.
_STRICTER_PATTERNS = {
    r"^(?!\.)(?!.*\.\.)": r"^[a-z0-9]+([._-][a-z0-9]+)*@([a-z0-9]+\.)+[a-z]{2,}$",  # zod's e-mail address
    r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$": r"^-?[0-9]+(\.[0-9]+)?$",  # pydantic's Decimal
}
_COMBINING = ("allOf", "anyOf", "oneOf", "$ref", "patternProperties", "minProperties")


class Unenforceable(Exception):
    """The message names the keyword at fault."""


def narrowed(schema: Any) -> Any:
    if len(json.dumps(schema)) > MAX_SCHEMA_BYTES:
        raise Unenforceable(f"it is larger than {MAX_SCHEMA_BYTES // 1024} KiB")
    if json.dumps(schema).count('"$ref"') > _MOST_DEFINITIONS:
        raise Unenforceable(f"it has more than {_MOST_DEFINITIONS} uses of '$ref'")
    # Where schemas are intersected, closing one object would shut out the other's properties.
    return _narrow(schema, may_close=not _intersects(schema))


def _intersects(node: Any) -> bool:
    if isinstance(node, list):
        return any(map(_intersects, node))
    if not isinstance(node, dict):
        return False
    several = isinstance(node.get("allOf"), list) and len(node["allOf"]) > 1
    beside = "properties" in node and any(key in node for key in _COMBINING[:4])
    return several or beside or any(map(_intersects, node.values()))


def _narrow(schema: Any, may_close: bool) -> Any:
    if not isinstance(schema, dict):
        return schema
    node = {key: value for key, value in schema.items() if key not in _DROPPED}
    for key, value in node.items():
        if key in _SUBSCHEMA_LISTS and isinstance(value, list):
            node[key] = [_narrow(item, may_close) for item in value]
        elif key in _SUBSCHEMA_MAPS and isinstance(value, dict):
            node[key] = {name: _narrow(item, may_close) for name, item in value.items()}
        elif key in _SUBSCHEMA:
            node[key] = _narrow(value, may_close)
    if node.get("not") in ({}, True):
        return False
    if not node.get("uniqueItems"):
        node.pop("uniqueItems", None)
    _narrow_string(node)
    _narrow_union(node)
    _narrow_object(node, may_close)
    return node


def _narrow_string(node: dict[str, Any]) -> None:
    if node.get("format") not in _FORMATS:
        node.pop("format", None)
    if isinstance(pattern := node.get("pattern"), str):
        node["pattern"] = next((new for old, new in _STRICTER_PATTERNS.items() if pattern.startswith(old)), pattern)


def _narrow_union(node: dict[str, Any]) -> None:
    tag = node.get("discriminator")
    if isinstance(tag, dict) and isinstance(node.get("oneOf"), list) and "anyOf" not in node:
        # With its tag required, no two branches can both match.
        required = {"required": [tag.get("propertyName")]}
        node["anyOf"] = [{"allOf": [branch, required]} for branch in node.pop("oneOf")]
    if isinstance(branches := node.get("anyOf"), list):
        plain = [b for b in branches if not (isinstance(b, dict) and _LOOKAROUND.search(str(b.get("pattern", ""))))]
        node["anyOf"] = plain if plain and plain != [{"type": "null"}] else branches


def _narrow_object(node: dict[str, Any], may_close: bool) -> None:
    names = node.get("propertyNames")
    if isinstance(names, dict) and not node.get("properties") and "patternProperties" not in node:
        rule, value = names.keys() - {"type"}, node.get("additionalProperties", True)
        if rule == {"enum"} and isinstance(names["enum"], list):
            node |= {"properties": dict.fromkeys(map(str, names["enum"]), value), "additionalProperties": False}
        elif rule == {"pattern"}:
            node |= {"patternProperties": {str(names["pattern"]): value}, "additionalProperties": False}
        if rule in (set(), {"enum"}, {"pattern"}):
            del node["propertyNames"]
    declared, required = node.get("properties"), node.get("required", [])
    # Left open, a small model invents keys until it runs out of tokens.
    if not (may_close and declared and isinstance(declared, dict)) or any(key in node for key in _COMBINING):
        return
    if isinstance(required, list) and all(isinstance(name, str) and name in declared for name in required):
        node.setdefault("additionalProperties", False)


def part_of(root: Any, part: Any) -> Any:
    """A subschema that stands alone: its references lead into a copy of `root`."""
    if '"$ref"' not in json.dumps(part):
        return part
    text = json.dumps({"allOf": [part], "$defs": {"root": root}})
    return json.loads(text.replace('"$ref": "#', '"$ref": "#/$defs/root'))


def as_rule(schema: Any, *, spaced: bool) -> str:
    """The schema in a Lark grammar. Whitespace is fixed, so it can be forced and can never run on."""
    options = {"whitespace_flexible": False} | ({"item_separator": ", ", "key_separator": ": "} if spaced else {})
    body = schema if isinstance(schema, dict) else {"allOf": [schema]}
    return "%json " + json.dumps({**body, "x-guidance": options})


def check(grammar: str) -> None:
    failed, messages = LLMatcher.validate_grammar_with_warnings(grammar)
    if failed:
        # The first lines give the cause. The rest quote the grammar.
        cause = " ".join(re.split(r"\n\s*\d+ \|", messages[0])[0].split())
        cause = re.sub(r"^at \d+\(\d+\): (?:failed to compile JSON schema: )?", "", cause)[:400]
        raise Unenforceable(f"'pattern' is not a regular language: {cause}" if "regex" in cause else cause)
