"""What the server and a grammar process say to each other: one line of JSON each way for each grammar."""

from msgspec import Struct

from tokenwire.local.grammar.turn import Grammar


class Built(Struct, tag=True):
    grammar: Grammar


class Refused(Struct, tag=True):
    message: str
    param: str | None


class OverBudget(Struct, tag=True):
    """The build was killed, for its time or its memory."""
