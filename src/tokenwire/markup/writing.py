"""Calls written out in a family's own format, for a prompt."""

import json
from collections.abc import Sequence
from typing import Any

from tokenwire.markup.family import Elements, Family, Literal, Tags


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _plain(written: str, number: int = 0) -> str:
    return written.replace("¶", "\n").replace("№", str(number))


def write_calls(family: Family, calls: Sequence[tuple[str, Any]]) -> str:
    texts = []
    for number, (name, arguments) in enumerate(calls):
        lead = family.again if number and family.again else family.leads[0]
        head = _plain(lead, number) + name + _plain(family.after_name[0], number)
        texts.append(head + _arguments(family.arguments, arguments) + family.close)
    return "".join(texts) + family.end


def _arguments(syntax: Tags | Elements | Literal | None, arguments: Any) -> str:
    if syntax is None:
        return _json(arguments)
    members: list[str] = []
    for key, value in arguments.items() if isinstance(arguments, dict) else ():
        is_text = isinstance(value, str)
        if isinstance(syntax, Literal):
            text = f"{syntax.quote}{value}{syntax.quote}" if is_text and syntax.quote else _json(value)
            members.append(f"{key}{syntax.assign}{text}")
        elif isinstance(syntax, Elements):
            members.append(f"{syntax.tag_open}{key}>{value if is_text else _json(value)}{syntax.end_tag_open}{key}>")
        else:
            pad = syntax.padding
            attributes = syntax.text_attributes if is_text else syntax.json_attributes[0]
            head = _plain(syntax.key_open) + key + _plain(attributes) + syntax.value_open
            members.append(f"{head}{pad}{value if is_text else _json(value)}{pad}{syntax.value_close}")
    separator = "," if isinstance(syntax, Literal) else ""
    return separator.join(members) + _plain(syntax.close)
