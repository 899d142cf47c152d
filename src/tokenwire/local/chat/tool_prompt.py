"""The prompt that describes tools to a model whose template does not."""

import json

from tokenwire.core.json import Json
from tokenwire.markup.families import BUILT_IN, Family
from tokenwire.markup.writing import write_calls

_EXAMPLES = (
    ("What is the price of gold?", ("get_price", {"item": "gold"}), '{"price": 71}', "The price of gold is 71."),
    ("Hi there!", None, "", "Hello! How can I help?"),
    ("Multiply 6 by 9.", ("multiply", {"x": 6, "y": 9}), "54", "The result is 54."),
    ("Is the shop in Oslo open?", ("check_shop", {"town": "Oslo"}), "Open until 5", "The shop is open until 5."),
)


def instructions(family: Family, definitions: list[Json]) -> str:
    listed = "\n".join(json.dumps(definition["function"], ensure_ascii=False) for definition in definitions)
    form = write_calls(family, [("tool_name", {"parameter": "value"})])
    return f"You can call these tools:\n{listed}\n\nTo call a tool, reply with:\n{form}\nThen answer from its result."


def result(name: str, content: str) -> str:
    # No tag: a small model would open it in place of a call.
    return f"Result of {name}: {content}"


def examples() -> list[Json]:
    """Turns that go before the conversation. Told alone, a small model never calls; shown, it does."""
    turns = []
    for question, call, outcome, answer in _EXAMPLES:
        turns.append({"role": "user", "content": question})
        if call:
            turns.append({"role": "assistant", "content": write_calls(BUILT_IN, [call])})
            turns.append({"role": "user", "content": result(call[0], outcome)})
        turns.append({"role": "assistant", "content": answer})
    return turns
