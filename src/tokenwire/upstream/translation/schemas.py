"""JSON schemas, cut down to what a Messages upstream enforces. The rest goes into descriptions, which a model reads."""

from collections.abc import Collection
from typing import Any

from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.wire.values import dumps

_UNIONS = ("anyOf", "oneOf", "allOf")
_NOT_ENFORCED = frozenset(
    {
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
        *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
    }
)
_MAPS_OF_SCHEMAS = ("properties", "$defs", "definitions")


def enforceable(schema: Any) -> Any:
    """The schema with no bounds on numbers and lengths, and with its objects closed to other properties."""
    checkpoint()
    if isinstance(schema, list):
        return list(map(enforceable, schema))
    if not isinstance(schema, dict):
        return schema
    fitted = _described(schema, _NOT_ENFORCED)
    for keyword, value in fitted.items():
        if keyword in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            fitted[keyword] = {name: enforceable(inner) for name, inner in value.items()}
        elif keyword in ("items", "prefixItems", *_UNIONS):
            fitted[keyword] = enforceable(value)
    return {"additionalProperties": False, **fitted} if "properties" in fitted else fitted


def without_outer_union(schema: Json) -> Json:
    return _described(schema, _UNIONS)


def _described(schema: Json, keywords: Collection[str]) -> Json:
    kept = {keyword: value for keyword, value in schema.items() if keyword not in keywords}
    if moved := {keyword: value for keyword, value in schema.items() if keyword in keywords}:
        note = f"It must also match {dumps(moved).decode()}"
        kept["description"] = f"{said}\n\n{note}" if (said := schema.get("description")) else note
    return kept
