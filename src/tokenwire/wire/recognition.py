"""Reading a stream whose API only its events can tell."""

import re
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.sse import KEEP_ALIVE
from tokenwire.wire import rules
from tokenwire.wire.evidence import MOST_VALUES, Evidence
from tokenwire.wire.foreign import kind_of_text
from tokenwire.wire.frame import Api, Options, Reader
from tokenwire.wire.framing.framer import Ending, Framer
from tokenwire.wire.framing.keep_alives import is_keep_alive
from tokenwire.wire.rules import Rule

_TYPE = re.compile(rb'"type"\s*:\s*"([\w.]+)"')
_LONGEST_WAITING = 4096


class Reading:
    """A framer, and the reader of its stream.

    It stands in for that reader until the API is known, then starts the reader and repeats to it what has come.
    """

    def __init__(
        self,
        api: str | None,
        options: Options,
        start: Callable[[Api, Framer], Reader],
        comment: Callable[[bytes], None] | None = None,
    ) -> None:
        """`comment` is given the comments that come before any event, which need not wait."""
        self.ended = self.holding = False
        self.usage: Json = {}
        self.counts: Usage | None = None
        self.framer = Framer(live=options.live)
        self._evidence = Evidence(api, options.request)
        # A named API's reader starts now, because the proxy lets go of the request before the first event.
        self._started = start(self.api, self.framer) if api else None
        self.reader: Reader = self
        self.framer.receiver = self
        self._named_events, self.framer.named_events = self.framer.named_events, True
        self._start = start
        self._comment = comment
        self._waiting: list[Callable[[Reader], None]] = []
        self._name: bytes | None = None

    @property
    def api(self) -> Api:
        return self._evidence.api

    @property
    def backlog(self) -> int:
        return self.framer.buffered

    def ping(self) -> bool:
        return False

    def comment(self, line: bytes) -> None:
        if self._waiting:
            self._wait("comment", line if len(line) < _LONGEST_WAITING else KEEP_ALIVE.rstrip(), spare=True)
        elif self._comment:
            self._comment(line)

    def event_line(self, line: bytes) -> None:
        self._name = line.partition(b":")[2].strip()[:_LONGEST_WAITING]
        self._evidence.name(self._name.decode("latin-1"))
        self._evidence.seems = self._evidence.seems or kind_of_text(line[:_LONGEST_WAITING])
        self._wait("event_line", line[:_LONGEST_WAITING], spare=True)

    def event(self, value: Any, raw: bytes | None) -> None:
        self._weigh("event", [value], value, raw)

    def keep_alive(self, value: Any, raw: bytes | None) -> None:
        self._weigh("keep_alive", [value] if isinstance(value, dict) else [], value, raw)

    def document(self, value: Any, first: bool) -> None:
        self._weigh("document", value if isinstance(value, list) else [value], value, first)

    def _weigh(self, method: str, values: list[Any], *arguments: Any) -> None:
        name, self._name = self._name, None
        for value in values:
            self._evidence.add(value, name.decode("latin-1") if name else None)
            if self._evidence.decided:
                break
        self._wait(method, *arguments, spare=not self._evidence.decided and all(map(is_keep_alive, values)))
        if self._evidence.decided:
            self._begin(self._evidence.refusal())

    def reported_error(self, value: Any) -> None:
        self._evidence.error(value)
        self._wait("reported_error", value)
        self._begin(self._evidence.refusal())

    def give_up(self, rule: Rule, message: str, code: str | None = None) -> None:
        if kind := self.framer.stray and kind_of_text(self.framer.stray):
            if rule is rules.UNREADABLE:
                message = f"This seems to be {kind}. {message}"
            else:
                self._evidence.seems = kind
        if rule is rules.STREAM_FAILED:  # The caller's own, which no guess about the stream may hide.
            self._begin(None)
        else:
            self._begin(self._evidence.refusal(cut=True) or (message if rule is rules.UNREADABLE else None))
        self.reader.give_up(rule, message, code)

    def end(self, ending: Ending, cause: str | None = None) -> None:
        if cut := _TYPE.search(self.framer.unfinished[:_LONGEST_WAITING]):
            self._evidence.name(cut[1].decode())
        self._evidence.seems = self._evidence.seems or kind_of_text(self.framer.stray or b"")
        self._begin(self._evidence.refusal(cut=bool(cause) or ending is Ending.CUT))
        self.reader.end(ending, cause)

    def _wait(self, method: str, *arguments: Any, spare: bool = False) -> None:
        """Keep a call for the reader. One that is `spare` carries nothing, and is dropped if there are many."""
        if not (spare and len(self._waiting) > 2 * MOST_VALUES):
            framer = self.framer
            call = methodcaller(method, *arguments)
            self._waiting.append(partial(self._repeat, call, framer.findings.position, framer.named, framer.raw))

    def _repeat(
        self, call: Callable[[Reader], None], position: int | None, named: bool, raw: bytes | None, reader: Reader
    ) -> None:
        self.framer.findings.position, self.framer.named, self.framer.raw = position, named, raw
        call(reader)

    def _begin(self, refusal: str | None) -> None:
        findings, waiting, self._waiting = self.framer.findings, self._waiting, []
        self.framer.named_events = self._named_events
        self.framer.receiver = self.reader = reader = self._started or self._start(self.api, self.framer)
        if refusal:
            findings.clear()  # The rules do not apply to it.
            reader.give_up(rules.UNREADABLE, refusal)
        position = findings.position
        for call in waiting:
            if not reader.ended:
                call(reader)
        findings.position = position
