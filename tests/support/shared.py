"""Other people's files, which live beside the checkout and may be absent."""

import json
from functools import cache
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

SHARED = Path(__file__).resolve().parents[3] / "shared"
_SCHEMAS = SHARED / "spec" / "openai-schemas.json"
HAS_SPEC = _SCHEMAS.exists()
needs_shared = pytest.mark.skipif(not HAS_SPEC, reason="../shared, with OpenAI's schemas and the recordings, is absent")


def _honour_nullable(node):
    """OpenAPI's `nullable`, in JSON Schema's terms."""
    return {"anyOf": [node, {"type": "null"}]} if node.pop("nullable", None) is True else node


@cache
def _validator(name):
    definitions = json.loads(_SCHEMAS.read_text(), object_hook=_honour_nullable)["$defs"]
    return Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": definitions})


def validate(value, name):
    """Check against OpenAI's schema, where it is at hand. Tests marked `needs_shared` report when it is not."""
    if HAS_SPEC:
        _validator(name).validate(value)
