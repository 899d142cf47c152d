"""Tools, for templates that rewrite a schema in a notation of their own and lose some of it, or fail on it."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tokenwire.core.json import Json
from tokenwire.local.chat.template import ChatTemplate

_ASK = [{"role": "user", "content": "?"}]
_STRUCTURE = ("$ref", "anyOf", "allOf", "prefixItems")
# A template may take a parameter with one of these names for the keyword.
_KEYWORDS = ("type", "description", "properties", "required", "nullable", "items", "enum")
_PREFIX = "zq"
_NO_PARAMETERS = {"type": "object", "properties": {}}


def whole_definition(definition: Json, template: ChatTemplate) -> Json:
    """The definition, with its schema in the description too if the model would not see it otherwise."""
    function = definition["function"]
    schema = function["parameters"]

    def changed(**fields: Any) -> Json:
        return definition | {"function": function | fields}

    def shown(parameters: Json) -> str:
        return template.attempt(_ASK, tools=[changed(parameters=parameters)])

    text, renamed = shown(schema), _renamed(schema)
    if text and _words(" ".join(_essentials(schema))).keys() <= (_words(text) - _words(shown(_NO_PARAMETERS))).keys():
        unconfused = text if renamed == schema else shown(renamed)
        if len(unconfused.replace(_PREFIX, "")) == len(text.replace(_PREFIX, "")):
            return definition
    spelt = f"{function['description']} Parameters, as JSON Schema: {json.dumps(schema, ensure_ascii=False)}"
    return changed(description=spelt.lstrip(), parameters=schema if text else _NO_PARAMETERS)


def _words(text: str) -> Counter[str]:
    return Counter(re.findall("[A-Za-z0-9]+", re.sub(r"\\u[0-9a-f]{4}|\\[nrt]", " ", text)))


def _essentials(schema: Any) -> Iterator[str]:
    """What a model must read to make a right call: names, allowed values, and how the parts combine."""
    if isinstance(schema, dict):
        yield from (keyword for keyword in _STRUCTURE if keyword in schema)
        if isinstance(names := schema.get("properties"), dict):
            yield from names
        choices = schema["enum"] if isinstance(schema.get("enum"), list) else [schema.get("const")]
        yield from (str(choice) for choice in choices if type(choice) in (str, int))
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from _essentials(part)


def _renamed(schema: Any) -> Any:
    def name(given: Any) -> Any:
        return _PREFIX + given if given in _KEYWORDS else given

    if not isinstance(schema, dict):
        return schema
    renamed = dict(schema)
    if isinstance(properties := schema.get("properties"), dict):
        renamed["properties"] = {name(key): _renamed(value) for key, value in properties.items()}
    if isinstance(required := schema.get("required"), list):
        renamed["required"] = [name(key) for key in required]
    if "items" in schema:
        renamed["items"] = _renamed(schema["items"])
    return renamed
