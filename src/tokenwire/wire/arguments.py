"""The arguments of one tool call, whose fragments may repeat what came before."""

from typing import Any, NamedTuple

from tokenwire.core.json import Json
from tokenwire.wire.budget import ReaderBudget
from tokenwire.wire.findings import Findings
from tokenwire.wire.partial_json import PartialJson
from tokenwire.wire.rules import Rule

# Parsing keeps pace with the stream, so that its end has no long job left.
_MAX_UNPARSED = 16 * 1024


class ArgumentsRules(NamedTuple):
    """An API's rules against fragments that repeat, and against `null` for no arguments."""

    cumulative: Rule
    empty: Rule


class ArgumentsRepairer:
    """Takes repeats out of a call's fragments, by editing each in the object that holds it on its way out.

    A fragment that starts with everything so far may be a snapshot, or real: `{"a":` can be followed by
    `{"a":1}}`. Such fragments are in doubt, and wait until their concatenation can no longer parse.
    """

    def __init__(self, findings: Findings, budget: ReaderBudget, field: str, rules: ArgumentsRules) -> None:
        """`field` is where the API keeps a fragment."""
        self.event: int | None = None
        """The event in which the arguments began."""
        self._findings = findings
        self._budget = budget
        self._field = field
        self._rules = rules
        self._fragments: list[str] = []
        self._length = 0
        self._parser = PartialJson()
        self._unparsed: list[str] = []
        self._parsed_length = 0
        self._cumulative = False
        self._doubted: list[Json] = []
        self._doubted_from: int | None = None
        self._joined = PartialJson()
        """While in doubt: the fragments read as they came."""
        self._placeholder: Json | None = None

    @property
    def text(self) -> str:
        """The arguments as they would stand if the call ended now."""
        doubted = [holder[self._field] for holder in self._doubted]
        return doubted[-1] if self._snapshots_win() else "".join(self._fragments + doubted)

    @property
    def empty(self) -> bool:
        return not self._length

    @property
    def blank(self) -> bool:
        return not self.text.strip(" \t\r\n")

    @property
    def in_doubt(self) -> bool:
        return bool(self._doubted)

    @property
    def provisional(self) -> bool:
        """Whether nothing has come yet, or only a `{}` that real arguments may replace."""
        return not self._length or self._placeholder is not None

    @property
    def complete(self) -> bool:
        if self._doubted:
            return self._joined.complete or self._snapshots_win()
        return self._parse_rest().complete

    @property
    def value(self) -> Any:
        return self._parse_rest().value()

    @property
    def open(self) -> bool:
        """Whether more fragments could still make the arguments whole."""
        return not (self.complete or self._parse_rest().broken)

    def _parse_rest(self) -> PartialJson:
        self._parser.feed("".join(self._unparsed))
        self._unparsed, self._parsed_length = [], self._length
        return self._parser

    def repeated_by(self, fragment: str) -> bool:
        return 0 < self._length <= len(fragment) and fragment.startswith("".join(self._fragments))

    def restated_by(self, fragment: str) -> bool:
        """Whether a fragment is the finished arguments again, however it is spaced."""
        if self._doubted or not (fragment.lstrip().startswith("{") and self.complete):
            return False
        again = _parse(fragment)
        return again.complete and again.value() == self._parser.value()

    def came_whole_as(self, fragment: str) -> bool:
        return self._fragments == [fragment] and self.complete

    def add(self, holder: Json) -> None:
        fragment = holder[self._field]
        if not fragment:
            return
        if fragment == "null" and not self._length:
            self._findings.edit(self._rules.empty, {self._field: fragment})
            holder[self._field] = ""
            return
        if self._doubted and not fragment.startswith(self._doubted[-1][self._field]):
            self._resolve(snapshots=False)
        if self._placeholder is not None and fragment.lstrip().startswith("{"):
            self._findings.edit(self._rules.cumulative, "`{}`, then the real arguments")
            self._placeholder[self._field] = ""
            self._fragments, self._unparsed, self._parser = [], [], PartialJson()
            self._length = self._parsed_length = 0
        if not self._length:
            self.event = self._findings.position
        self._placeholder = holder if fragment == "{}" and not self._length else None
        if self._doubted or self.repeated_by(fragment):
            self._doubt(holder)
        elif self._length and (self.complete if fragment == "{}" else self.restated_by(fragment)):
            self._findings.edit(self._rules.cumulative, f"`{fragment}` after the real arguments")
            holder[self._field] = ""
        else:
            self._keep(fragment)

    def add_if_plain(self, fragment: str) -> bool:
        """Keep a fragment that can be neither a snapshot nor the start of other arguments."""
        if plain := len(fragment) < self._length and "{" not in fragment and not self._budget.exceeded:
            self._keep(fragment)
        return plain

    def sent(self) -> None:
        """Note that what was waiting has gone out, and can no longer be edited."""
        self._placeholder = None

    def settle(self) -> None:
        if self._doubted:
            self._resolve(self._snapshots_win())

    def _doubt(self, holder: Json) -> None:
        if not (self._doubted or self._cumulative):
            self._joined = PartialJson()
            self._joined.feed("".join(self._fragments))
        if not self._doubted:
            self._doubted_from = self._findings.position
        self._doubted.append(holder)
        self._joined.feed(holder[self._field])
        if self._joined.broken:
            self._resolve(snapshots=self._cumulative or not _parse(holder[self._field]).broken)

    def _snapshots_win(self) -> bool:
        return bool(self._doubted) and not self._joined.complete and _parse(self._doubted[-1][self._field]).complete

    def _resolve(self, snapshots: bool) -> None:
        for holder in self._doubted:
            if snapshots:
                self._findings.edit(self._rules.cumulative, holder[self._field], at=self._doubted_from)
                holder[self._field] = holder[self._field][self._length :]
            self._keep(holder[self._field])
        self._doubted, self._cumulative = [], snapshots

    def _keep(self, fragment: str) -> None:
        if fragment:
            self._fragments.append(fragment)
            self._unparsed.append(fragment)
            self._length += len(fragment)
            self._budget.keep(fragment)
            if self._length - self._parsed_length > _MAX_UNPARSED and not self._budget.exceeded:
                self._parse_rest()


def _parse(text: str) -> PartialJson:
    parser = PartialJson()
    parser.feed(text)
    return parser
