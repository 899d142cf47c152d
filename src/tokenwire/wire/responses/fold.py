"""From an exact stream to the response that the non-streaming call gives."""

from tokenwire.core.json import Json
from tokenwire.wire.blocks.reporter import Reporter
from tokenwire.wire.blocks.sinks import BlockFold, TextConsumer
from tokenwire.wire.responses import grammar
from tokenwire.wire.responses.grammar import CALLS, EVENTS, EventType
from tokenwire.wire.values import copied


class _OpenItem:
    """An item as it was added, and what its events have brought since."""

    def __init__(self, fields: Json) -> None:
        self.fields = fields
        self.parts: dict[str, list[Json]] = {}
        self.texts: dict[tuple[str, str | None, int], list[str]] = {}
        """Pieces, by their field, and their part's list and index."""

    def pieces(self, event: Json, meaning: EventType) -> list[str]:
        assert meaning.text
        parts = meaning.parts
        key = (meaning.text.field, parts.field, event[parts.index_field]) if parts else (meaning.text.field, None, 0)
        return self.texts.setdefault(key, [])

    def whole(self) -> Json:
        item: Json = copied(self.fields | self.parts)
        for (field, parts, index), pieces in self.texts.items():
            (item[parts][index] if parts else item)[field] = "".join(pieces)
        return item


class ResponsesFold(BlockFold):
    def __init__(self, reporter: Reporter | None = None) -> None:
        super().__init__(reporter)
        self._response: Json = {"object": "response"}
        self._items: list[_OpenItem] = []
        self._whole = False

    def event(self, event: Json, raw: bytes | None) -> None:
        if not (meaning := EVENTS.get(event["type"])):
            return
        step, kind, parts = meaning
        if step == grammar.ITEM_ADDED:
            self._items.append(_OpenItem(item := event["item"]))
            if self.reporter and item["type"] in CALLS:
                custom = CALLS[item["type"]] is not grammar.ARGUMENTS
                self.reporter.open_call(event["output_index"], item["call_id"], item["name"], custom=custom)
        elif step == grammar.ITEM_DONE:
            self._items[event["output_index"]] = _OpenItem(item := event["item"])
            if self.reporter and item["type"] in CALLS:
                self.reporter.finish_call(event["output_index"], item[CALLS[item["type"]].field])
        elif step == grammar.DELTA and kind:
            self._items[event["output_index"]].pieces(event, meaning).append(event["delta"])
            if self.reporter and parts:
                self.reporter.text(kind.says, event["delta"])
            elif self.reporter:
                self.reporter.arguments(event["output_index"], event["delta"])
        elif step == grammar.PART_ADDED and parts:
            self._items[event["output_index"]].parts.setdefault(parts.field, []).append(event["part"])
        elif not (kind or parts):
            self._response, self._whole = event["response"], step == grammar.END

    def run(self, event: Json) -> TextConsumer | None:
        if self.reporter:
            return None
        append = self._items[event["output_index"]].pieces(event, EVENTS[event["type"]]).append
        return lambda text, _: append(text)

    def snapshot(self) -> Json:
        response: Json = copied(self._response)
        if "native_id" in response:  # Only a stream must keep the id that repair made up for its start.
            response["id"] = response.pop("native_id")
        if not self._whole and (self._items or "output" not in response):
            response["output"] = [item.whole() for item in self._items]
        return response
