"""The table of the APIs whose streams can be read."""

from tokenwire.wire.blocks.rules import BLOCK_RULES
from tokenwire.wire.chat.api import CHAT
from tokenwire.wire.frame import Api, ApiName
from tokenwire.wire.messages.api import MESSAGES
from tokenwire.wire.responses.api import RESPONSES

APIS: dict[str, Api] = {
    "chat": CHAT,
    "responses": RESPONSES,
    "messages": MESSAGES,
}

ALL_RULES = {
    name: rule for table in (BLOCK_RULES, *(api.rules for api in APIS.values())) for name, rule in table.items()
}
API_OF_ROUTE: dict[str, ApiName] = {"completions": "chat", "responses": "responses", "messages": "messages"}
"""By the last part of a request's path."""


def named(name: str | None) -> Api | None:
    if name is not None and name not in APIS:
        raise ValueError(f"api must be one of {', '.join(APIS)}, not {name!r}.")
    return APIS[name] if name else None
