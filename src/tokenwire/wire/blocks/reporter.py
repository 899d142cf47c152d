"""The updates of `Accumulator`, in the order in which a chat stream of the same answer gives them."""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from tokenwire.core.events import PartKind
from tokenwire.wire import updates
from tokenwire.wire.partial_json import ArgumentsSoFar
from tokenwire.wire.updates import TEXT_UPDATES, Update


class _Call(NamedTuple):
    position: int
    id: str
    name: str
    custom: bool
    arguments: ArgumentsSoFar


class Reporter:
    """Collects updates. A call is known by a `key` of the caller's choice, and one that was not opened is ignored."""

    def __init__(self) -> None:
        self._updates: list[Update] = []
        self._texts: dict[str, list[str]] = {"text": [], "refusal": []}
        self._open: dict[Hashable, _Call] = {}
        self._calls = 0

    def text(self, kind: PartKind, text: str) -> None:
        if text:
            self._updates.append(TEXT_UPDATES[kind](0, text))
            if kind in self._texts:
                self._texts[kind].append(text)

    def finish_text(self) -> None:
        """Report the text and the refusal as whole, once each."""
        for kind, update in (("text", updates.ContentFinished), ("refusal", updates.RefusalFinished)):
            if self._texts.get(kind):
                self._updates.append(update(0, "".join(self._texts.pop(kind))))

    def open_call(self, key: Hashable, call_id: str, name: str, *, custom: bool = False) -> None:
        """Open a call that the client must run. A `custom` one takes free text."""
        self.finish_text()
        self._open[key] = _Call(self._calls, call_id, name, custom, ArgumentsSoFar())
        self._calls += 1

    def arguments(self, key: Hashable, text: str) -> None:
        if text and (call := self._open.get(key)):
            call.arguments.fragments.append(text)
            if not call.custom:
                parse = partial(call.arguments.parse, len(call.arguments.fragments))
                self._updates.append(updates.ArgumentsDelta(0, call.position, call.id, call.name, text, parse))

    def finish_call(self, key: Hashable, whole: str = "") -> None:
        """`whole` outranks the deltas, where the API repeats the arguments at their end."""
        if call := self._open.pop(key, None):
            text = whole or "".join(call.arguments.fragments) or ("" if call.custom else "{}")
            self._updates.append(updates.ToolCallFinished(0, call.position, call.id, call.name, text))

    def take(self) -> list[Update]:
        taken, self._updates = self._updates, []
        return taken
