"""One family's reading of a block of calls, where nothing but a whole and well-formed block counts."""

from collections.abc import Mapping
from typing import NamedTuple

from tokenwire.core.request import Tool
from tokenwire.markup import values
from tokenwire.markup.calls import CallReader
from tokenwire.markup.cursor import Cursor, CutShort, Malformed, Parsing
from tokenwire.markup.family import Family


class Call(NamedTuple):
    name: str
    arguments: str


class BlockReader(CallReader):
    """Reads on a cursor of its own, so that another family can try the same text afterwards."""

    def __init__(self, family: Family, tools: Mapping[str, Tool]) -> None:
        self.cursor = Cursor()
        super().__init__(self.cursor, family, tools, frozenset(), lambda _: None)
        self.openers = family.call_markers
        self.calls: list[Call] = []
        self.closed = False
        """Whether the block has its closing marker, or needs none."""
        self._name = ""
        self._name_from: int | None = None

    @property
    def reached(self) -> int:
        """How much of the text is markup. The search for a name that never came proves nothing."""
        return self.cursor.offset if self._name_from is None else self._name_from

    def read_block(self, marker: str) -> Parsing[None]:
        """Read what follows `marker`. Raises `Malformed` or `CutShort` unless it is whole calls."""
        cursor, family = self.cursor, self._family
        in_section = marker == family.section
        closer = next((each for each in family.noise if (family.end or family.close).endswith(each)), None)
        opener: str | None = (yield from cursor.expect(*family.opens)) if in_section else marker
        while opener:
            yield from self._calls(opener)
            self.closed = closer is None or not (in_section or family.section is None)
            ended = False
            while found := (yield from self._take(*family.noise, *family.turn_ends)):
                ended |= found == closer
            self.closed |= ended
            opener = (yield from self._take(*family.opens)) if in_section and not ended else None

    def _take(self, *markers: str) -> Parsing[str | None]:
        """Take a marker if it comes next, and else not even the spaces."""
        cursor = self.cursor
        gap = yield from cursor.spaces()
        found = yield from cursor.peek(markers)
        if found and found == self._family.next_message:
            found = None  # It may be the start of another call's marker.
        if found:
            return cursor.take(len(found))
        cursor.put_back(gap)
        return None

    def _another_call(self, listed: bool) -> Parsing[bool]:
        if listed:
            return (yield from self.cursor.expect(",", "]")) == ","
        return (yield from super()._another_call(listed))

    def _name_stretch(self, opener: str) -> Parsing[tuple[str, str]]:
        self._name_from = self.cursor.offset
        return (yield from super()._name_stretch(opener))

    def _call_object(self) -> Parsing[None]:
        if "{" not in self._family.leads[0]:
            raise Malformed
        yield from super()._call_object()

    def _open(self, name: object) -> Tool:
        tool = super()._open(name)
        # A call to any other tool is read to its end too, so that markup in its arguments is never taken for a call.
        self._name, self._name_from, self._offered = tool.name, None, True
        return tool

    def _close(self, whole: bool = True) -> None:
        text, self._arguments = "".join(self._arguments or ()), None
        if not (text.startswith("{") and values.is_json(text)):
            raise CutShort if self.cursor.ended and not self.cursor.text else Malformed
        self.calls.append(Call(self._name, text))
