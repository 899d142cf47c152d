"""The arguments of one tool call, whose fragments may repeat what came before."""

from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.budget import ReaderBudget
from tokenwire.wire.findings import Findings
from tokenwire.wire.partial_json import PartialJson

# Parsing keeps pace with the stream, so that its end has no long job left.
_MAX_UNPARSED = 16 * 1024


class ArgumentsRepairer:
    """Takes repeats out of a call's fragments, by editing each in the `function` object that is on its way out.

    A fragment that starts with everything so far may be a snapshot, or real: `{"a":` can be followed by
    `{"a":1}}`. Such fragments are in doubt, and wait until their concatenation can no longer parse.
    """

    def __init__(self, findings: Findings, budget: ReaderBudget) -> None:
        self.event: int | None = None
        """The event in which the arguments began."""
        self._findings = findings
        self._budget = budget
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
        doubted = [function["arguments"] for function in self._doubted]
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

    def add(self, function: Json) -> None:
        fragment = function["arguments"]
        if not fragment:
            return
        if fragment == "null" and not self._length:
            self._findings.edit(rules.TOOL_ARGUMENTS_EMPTY, {"arguments": fragment})
            function["arguments"] = ""
            return
        if self._doubted and not fragment.startswith(self._doubted[-1]["arguments"]):
            self._resolve(snapshots=False)
        if self._placeholder is not None and fragment.lstrip().startswith("{"):
            self._findings.edit(rules.TOOL_ARGUMENTS_CUMULATIVE, "`{}`, then the real arguments")
            self._placeholder["arguments"] = ""
            self._fragments, self._unparsed, self._parser = [], [], PartialJson()
            self._length = self._parsed_length = 0
        if not self._length:
            self.event = self._findings.position
        self._placeholder = function if fragment == "{}" and not self._length else None
        if self._doubted or self.repeated_by(fragment):
            self._doubt(function)
        elif self._length and (self.complete if fragment == "{}" else self.restated_by(fragment)):
            self._findings.edit(rules.TOOL_ARGUMENTS_CUMULATIVE, f"`{fragment}` after the real arguments")
            function["arguments"] = ""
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

    def _doubt(self, function: Json) -> None:
        if not (self._doubted or self._cumulative):
            self._joined = PartialJson()
            self._joined.feed("".join(self._fragments))
        if not self._doubted:
            self._doubted_from = self._findings.position
        self._doubted.append(function)
        self._joined.feed(function["arguments"])
        if self._joined.broken:
            self._resolve(snapshots=self._cumulative or not _parse(function["arguments"]).broken)

    def _snapshots_win(self) -> bool:
        return bool(self._doubted) and not self._joined.complete and _parse(self._doubted[-1]["arguments"]).complete

    def _resolve(self, snapshots: bool) -> None:
        for function in self._doubted:
            if snapshots:
                self._findings.edit(rules.TOOL_ARGUMENTS_CUMULATIVE, function["arguments"], at=self._doubted_from)
                function["arguments"] = function["arguments"][self._length :]
            self._keep(function["arguments"])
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
