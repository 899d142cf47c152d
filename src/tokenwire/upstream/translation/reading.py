"""What reading an upstream's answer as events takes in any API: its limits, its calls' ids, and how it ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from secrets import token_hex

from tokenwire.core import events
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json, count_values
from tokenwire.core.log import warn_once
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import Request
from tokenwire.upstream.translation import limits
from tokenwire.upstream.translation.writing import conversation_of
from tokenwire.wire.blocks.reader import BlockReader
from tokenwire.wire.chat.reader import Reader
from tokenwire.wire.findings import Finding
from tokenwire.wire.values import dumps, whole_characters

_USUAL_TOKEN_BYTES = 16


@dataclass(frozen=True)
class Exchange:
    """What an answer's reader knows of its request."""

    request: Request
    body: Json
    """What the upstream was sent."""
    read_error: Callable[[Json], ApiError]
    """Is given the error object that ends a stream."""
    issuer: str = ""
    parse_markup: bool = False


def report_lost(what: object) -> None:
    """Log that an answer had something which no event can carry."""
    warn_once("Translation drops the answer's %s.", ascii(what).strip("'"))


class UpstreamEvents(ABC):
    """Turns the bytes of one streamed answer into events. A subclass is the sink of its API's reader. No I/O."""

    _reader: Reader | BlockReader

    def __init__(self, exchange: Exchange) -> None:
        self.began = False
        """The upstream has sent some of an answer."""
        self.ended = False
        self.reasoning_field: str | None = None
        """The name that a chat upstream wrote its reasoning under."""
        self._read_error = exchange.read_error
        messages = conversation_of(exchange.request).messages
        self._used_ids = {call.id for message in messages for call in message.tool_calls}
        self._budget = limits.AnswerBudget()
        self._extra_bytes = 0
        self._out: list[events.Event] = []

    @property
    def findings(self) -> list[Finding]:
        return self._reader.findings.list()

    @property
    def backlog(self) -> int:
        """The bytes that the next feed may go through beside its own."""
        return self._reader.backlog

    @property
    def holding(self) -> bool:
        """Whether the answer is whole, and only an error before the body's end could still change that."""
        return self._reader.holding

    def feed(self, data: bytes) -> list[events.Event]:
        """Take the next bytes, and give the events that they complete. Empty data is the end."""
        if data:
            self._reader.framer.feed(data)
        else:
            self._reader.framer.end(None)
        return self._take()

    def break_off(self, error: ApiError) -> list[events.Event]:
        """End the stream because its connection failed. That is no failure if the answer had finished."""
        self._read_error = lambda _: error
        self._reader.framer.end(error.message)
        return self._take()

    def comment(self, line: bytes) -> None:  # noqa: B027
        """Drop a comment. The caller's stream has pings of its own."""

    @abstractmethod
    def _call_extras(self) -> list[events.CallExtra]: ...

    def _take(self) -> list[events.Event]:
        batch = self._out.copy()
        self._out.clear()
        return batch

    def _fail(self, error: ApiError) -> None:
        """End in an error. An open call stays open: a client that saw it end would run it."""
        self._out.append(events.Failed(error, self._call_extras()))
        self.ended = True

    def _unused_id(self, given: str) -> str:
        # Some servers count from call_0 in every turn, and agents match results to calls over a whole session.
        return given if given and given not in self._used_ids else f"call_{token_hex(12)}"

    def _spend_on(self, text: str, *, opens_part: bool) -> None:
        self._budget.spend(limits.TEXT_BYTES, len(dumps(text)) - len('""'))
        self._budget.spend(limits.PARTS if opens_part else limits.DELTAS)

    def _spend_on_values(self, arguments: str) -> None:
        self._budget.spend(limits.ARGUMENT_VALUES, count_values(arguments, limits.ARGUMENT_VALUES.most // 10))

    def _spend_on_extra(self, fields: Json) -> None:
        data = dumps(fields)
        self._extra_bytes += len(data)
        self._budget.spend(limits.VENDOR_BYTES, len(data))
        # An object costs several times what a string does.
        self._budget.spend(limits.VENDOR_VALUES, data.count(b",") + data.count(b"[") + 2 * data.count(b"{"))

    def _logprob(self, entry: Json) -> events.TokenLogprob:
        checkpoint()
        alternatives = [(self._token(each), each["logprob"]) for each in entry["top_logprobs"]]
        return events.TokenLogprob(self._token(entry), entry["logprob"], alternatives, 0)

    def _token(self, entry: Json) -> bytes:
        given = entry["bytes"]
        valid = given and min(given) >= 0 and max(given) < 256
        token = bytes(given) if valid else whole_characters(entry["token"]).encode()
        self._budget.spend(limits.LOGPROBS, 1 + len(token) // _USUAL_TOKEN_BYTES)
        return token
