"""JSON Schema as people's tools write it, narrowed to what llguidance enforces. Narrowing never admits more."""

import json
import re
from itertools import combinations, permutations
from typing import Any

from tokenwire.local.grammar.length import required_length
from tokenwire.markup.values import resolved

MAX_SCHEMA_BYTES = 128 * 1024
MAX_REQUIRED_LENGTH = 50_000
_MAX_REFERENCES = 1000
# Any of them may come next, and past this many the work for one token would hold up other streams.
_MAX_OPTIONAL_KEYS = 1000
_LARGEST_LISTED_SET = 8
_LARGEST_SET_IN_ANY_ORDER = 4

_SUBSCHEMA = ("items", "additionalItems", "additionalProperties", "not", "propertyNames")
_SUBSCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
_SUBSCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
# `x-guidance` would let a request switch enforcement off.
_DROPPED = ("x-guidance", "$schema", "$id", "title", "description", "default", "examples")
# Any other format is an annotation, as the standard has it.
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri")
# llguidance's formats admit a year 0, any 29 February and a leap second, and Python's and JavaScript's parsers do not.
_REAL_DAY = r"([1-9]...-(0[13-9]|1|02-([01]|2[0-8]))|([1-9].(0[48]|[2468][048]|[13579][26])|2000)-02-29)"
_REAL_TIME = r"..:..:[0-5][^z]*$"
_FORMAT_PATTERNS = {"date": f"^{_REAL_DAY}", "time": f"^{_REAL_TIME}", "date-time": f"^{_REAL_DAY}[0-9-]*T{_REAL_TIME}"}
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
# Patterns with lookahead that common libraries emit, by how they start, each with a stricter one that has none.
_STRICTER_PATTERNS = {
    r"^(?!\.)(?!.*\.\.)": r"^[a-z0-9]+([._-][a-z0-9]+)*@([a-z0-9]+\.)+[a-z]{2,}$",  # zod's e-mail address
    r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$": r"^-?[0-9]+(\.[0-9]+)?$",  # pydantic's Decimal
}
_APPLICATORS = ("allOf", "anyOf", "oneOf", "$ref")
_KEEP_OBJECT_OPEN = (*_APPLICATORS, "patternProperties", "minProperties")


class Unenforceable(Exception):
    """No grammar can hold an answer to a schema. The message names the keyword at fault."""


def narrowed(schema: Any) -> Any:
    """Check a schema against the limits, and rewrite it in the keywords that llguidance knows."""
    text = json.dumps(schema)
    if len(text) > MAX_SCHEMA_BYTES:
        raise Unenforceable(f"it is larger than {MAX_SCHEMA_BYTES // 1024} KiB")
    if text.count('"$ref"') > _MAX_REFERENCES:
        raise Unenforceable(f"it has more than {_MAX_REFERENCES} uses of '$ref'")
    if required_length(schema) > MAX_REQUIRED_LENGTH:
        raise Unenforceable(
            f"it can require more than {MAX_REQUIRED_LENGTH:,} characters, "
            "through 'minItems', 'minLength', 'minProperties', 'required', a constant or the repeats of a 'pattern'"
        )
    # Where schemas are intersected, closing one object would shut out the other's properties.
    return _narrow(schema, schema, may_close=not _intersects(schema))


def _intersects(node: Any) -> bool:
    if isinstance(node, list):
        return any(map(_intersects, node))
    if not isinstance(node, dict):
        return False
    several = isinstance(node.get("allOf"), list) and len(node["allOf"]) > 1
    beside = "properties" in node and any(key in node for key in _APPLICATORS)
    return several or beside or any(map(_intersects, node.values()))


def _narrow(schema: Any, root: Any, may_close: bool) -> Any:
    if not isinstance(schema, dict):
        return schema
    node = {key: value for key, value in schema.items() if key not in _DROPPED}
    for key, value in node.items():
        if key in _SUBSCHEMA_LISTS and isinstance(value, list):
            node[key] = [_narrow(item, root, may_close) for item in value]
        elif key in _SUBSCHEMA_MAPS and isinstance(value, dict):
            node[key] = {name: _narrow(item, root, may_close) for name, item in value.items()}
        elif key in _SUBSCHEMA:
            node[key] = _narrow(value, root, may_close)
    if node.get("not") in ({}, True):
        return False
    _narrow_set(node, root)
    _narrow_string(node)
    _narrow_union(node)
    _narrow_object(node, root, may_close)
    return node


def _narrow_string(node: dict[str, Any]) -> None:
    if node.get("format") not in _FORMATS:
        node.pop("format", None)
    elif node["format"] in _FORMAT_PATTERNS:
        node.setdefault("pattern", _FORMAT_PATTERNS[node["format"]])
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


def _narrow_set(node: dict[str, Any], root: Any) -> None:
    """Replace `uniqueItems` over a few known values by a list of their sets. No grammar does it in general."""
    options = resolved(node.get("items"), root).get("enum")
    if not node.get("uniqueItems"):
        node.pop("uniqueItems", None)
    elif isinstance(options, list) and len(options) <= _LARGEST_LISTED_SET and "enum" not in node:
        pick = permutations if len(options) <= _LARGEST_SET_IN_ANY_ORDER else combinations
        node["enum"] = [list(some) for size in range(len(options) + 1) for some in pick(options, size)]
        del node["uniqueItems"]


def _narrow_object(node: dict[str, Any], root: Any, may_close: bool) -> None:
    if "propertyNames" in node and not node.get("properties") and "patternProperties" not in node:
        names = resolved(node["propertyNames"], root)
        rule, value = names.keys() - {"type", *_DROPPED}, node.get("additionalProperties", True)
        if rule == {"enum"} and isinstance(names["enum"], list):
            node |= {"properties": dict.fromkeys(map(str, names["enum"]), value), "additionalProperties": False}
        elif rule == {"pattern"}:
            node |= {"patternProperties": {str(names["pattern"]): value}, "additionalProperties": False}
        if rule in (set(), {"enum"}, {"pattern"}):
            del node["propertyNames"]
    declared, required = node.get("properties", {}), node.get("required", [])
    countable = isinstance(declared, dict) and isinstance(required, list)
    if countable and len(declared.keys() - map(str, required)) > _MAX_OPTIONAL_KEYS:
        raise Unenforceable(f"one 'properties' has more than {_MAX_OPTIONAL_KEYS} keys that are not required")
    # Left open, a small model invents keys until it runs out of tokens.
    if not (may_close and declared and isinstance(declared, dict)) or any(key in node for key in _KEEP_OBJECT_OPEN):
        return
    if isinstance(required, list) and all(isinstance(name, str) and name in declared for name in required):
        node.setdefault("additionalProperties", False)


def part_of(root: Any, part: Any) -> Any:
    """A subschema that stands alone: its references lead into a copy of `root`."""
    if '"$ref"' not in json.dumps(part):
        return part
    text = json.dumps({"allOf": [part], "$defs": {"root": root}})
    return json.loads(text.replace('"$ref": "#', '"$ref": "#/$defs/root'))


def as_rule(schema: Any) -> str:
    """The schema in a Lark grammar. Whitespace is fixed, so it can be forced and can never run on."""
    # Models mostly open a string with the token ` "`. Denied its space, they take a rare one, and write garbage.
    options = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    body = schema if isinstance(schema, dict) else {"allOf": [schema]}
    return "%json " + json.dumps({**body, "x-guidance": options})
