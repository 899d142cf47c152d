"""Messages, as an entry in the table of APIs."""

from tokenwire.core.json import Json
from tokenwire.wire.blocks.api import block_api
from tokenwire.wire.messages.fold import MessageFold
from tokenwire.wire.messages.grammar import GRAMMAR
from tokenwire.wire.messages.reader import MessagesReader, is_message
from tokenwire.wire.messages.rules import MESSAGES_RULES


def _recognises(value: Json) -> bool:
    kind = value.get("type")
    return (isinstance(kind, str) and kind != "ping" and kind in GRAMMAR.events) or is_message(value)


def _adds_tokens(event: Json) -> bool:
    if event["type"] == "content_block_start":
        return event["content_block"]["type"] not in ("text", "thinking")
    return event["type"] == "content_block_delta" and any(
        event["delta"][key] for key in event["delta"].keys() - {"type"}
    )


MESSAGES = block_api(
    "messages",
    "Messages",
    MESSAGES_RULES,
    MessagesReader,
    MessageFold,
    recognises=_recognises,
    adds_tokens=_adds_tokens,
)
