"""Which item an event means, when ids may change or repeat and indexes may be missing or reused."""

from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire.responses.grammar import State
from tokenwire.wire.responses.item import Item
from tokenwire.wire.responses.shapes import name_of, texts_of
from tokenwire.wire.values import integer

_Key = tuple[str | None, str | int | None, str | int | None]


class Directory:
    """The items under the ids and indexes that the server gave them. A type of None stands for any."""

    def __init__(self) -> None:
        self._items: dict[_Key, Item] = {}
        self._open: dict[str, list[Item]] = {}

    def enter(self, item: Item, ids: list[Any], index: int) -> None:
        for kind in (item.type, None):
            self._items[kind, None, index] = item
            for name in filter(None, map(name_of, ids)):
                self._items[kind, name, None] = self._items[kind, name, index] = item
        self._open.setdefault(item.type, []).append(item)

    def by_id(self, kind: str | None, given_id: Any, index: Any = None) -> Item | None:
        if not (name := name_of(given_id)):
            return None
        return self._items.get((kind, name, integer(index))) or self._items.get((kind, name, None))

    def find(self, kind: str | None, given_id: Any, given_index: Any, *, strict: bool = False) -> Item | None:
        """The item with this id, or else the open one at this index, or else the latest open one.

        An id and an index that are both new mean a new item, and with `strict` so does a new index.
        """
        if item := self.by_id(kind, given_id, given_index):
            return item
        if (index := integer(given_index)) is not None:
            item = self._items.get((kind, None, index))
            if item and (item.state is State.ITEM_OPEN or not name_of(given_id)):
                return item
            if strict or name_of(given_id):
                return None
        latest = self._open.get(kind or "", [])
        while latest and latest[-1].state is not State.ITEM_OPEN:
            latest.pop()
        return latest[-1] if latest else None

    def find_copy(self, given: Json, index: Any) -> Item | None:
        """The item that a done event repeats."""
        kind = given["type"]
        call = self._items.get((kind, name_of(given.get("call_id")), integer(index)))
        item = call or self.by_id(kind, given.get("call_id")) or self.find(kind, given.get("id"), index, strict=True)
        return item if item and could_be(item, given) else None


def could_be(item: Item, given: Json) -> bool:
    """Whether a whole item may be a copy of one that was streamed, whatever its id."""
    call_id, name = name_of(given.get("call_id")), name_of(given.get("name"))
    if item.type != given["type"]:
        return False
    if not item.call or (call_id and call_id == item.given_call_id):
        return True
    if not (call_id and item.given_call_id):
        return name in ("", item.identity.get("name", name))
    (text,), known = texts_of(given), item.call.best("")
    same_text = not text or known == "{}" or "".join(text.split()).startswith("".join(known.split()))
    return same_text and name in ("", item.identity.get("name", name))
