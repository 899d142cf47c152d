"""A known answer, and how the scripted upstream is to deliver it. It travels in a request's header."""

from base64 import b64decode, b64encode
from typing import Literal, Self

from msgspec import Struct, json, structs

HEADER = "x-soak-script"
TOOL = "get_weather"
FLOOD_PIECE = 2048

# Faults that the proxy repairs, each under the name of the rule that must then fire.
TEXT_QUIRKS = (
    "role-missing",
    "role-repeated",
    "sse-line-ending",
    "done-missing",
    "id-changed",
    "finish-reason-absent",
    "usage-beside-choices",
)
CALL_QUIRKS = ("tool-index", "tool-type", "tool-arguments-cumulative", "finish-stop-after-call")

Point = Literal["headers", "middle", "end"]
Mishap = Literal["die", "hold", "stop", "error", "refuse", "flood", "endless flood"]


class Answer(Struct, frozen=True):
    text: str = ""
    calls: tuple[str, ...] = ()
    """The arguments of each call to `TOOL`."""
    finish: Literal["stop", "length", "tool_calls"] = "stop"
    tokens: int | None = None
    """None where only the model knows how many it needs."""


class Script(Struct, frozen=True):
    id: str
    answer: Answer
    quirk: str = ""
    mishap: Mishap | None = None
    at: Point = "middle"
    padding: int = 0
    """So many flood pieces follow the answer's text."""

    def packed(self) -> str:
        return b64encode(json.encode(self)).decode()

    @classmethod
    def unpack(cls, header: str) -> Self:
        return json.decode(b64decode(header), type=cls)


def flood_piece(number: int) -> str:
    """Each is different, so that a lost, repeated or misplaced one shows."""
    return f"{number:07} " * (FLOOD_PIECE // 8)


def padded(answer: Answer, pieces: int) -> Answer:
    return structs.replace(answer, text=answer.text + "".join(map(flood_piece, range(pieces))))
