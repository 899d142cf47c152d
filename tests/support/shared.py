"""Other people's files, which live beside the checkout. Where they are absent, CI fails and other runs say so."""

import json
import warnings
from functools import cache
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from tests.support.needs import IN_CI

SHARED = Path(__file__).resolve().parents[3] / "shared"
_SCHEMAS = SHARED / "spec" / "openai-schemas.json"
HAS_SPEC = _SCHEMAS.exists()
_ABSENT = "../shared, with OpenAI's schemas and the recordings, is absent"
needs_shared = pytest.mark.skipif(not HAS_SPEC, reason=_ABSENT)

if IN_CI and not HAS_SPEC:
    pytest.fail(f"{_ABSENT}, and CI is set.", pytrace=False)


def _honour_nullable(node):
    """OpenAPI's `nullable`, in JSON Schema's terms."""
    return {"anyOf": [node, {"type": "null"}]} if node.pop("nullable", None) is True else node


@cache
def _validator(name):
    definitions = json.loads(_SCHEMAS.read_text(), object_hook=_honour_nullable)["$defs"]
    return Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": definitions})


def validate(value, name):
    """Check against OpenAI's schema. Without it, the test goes on to its other checks, and the run gets a warning."""
    if HAS_SPEC:
        _validator(name).validate(value)
    else:
        warnings.warn(f"No answer was checked against a schema: {_ABSENT}.", stacklevel=1)
