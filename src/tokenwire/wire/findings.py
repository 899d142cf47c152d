"""What the rules found in one stream."""

import builtins
from collections.abc import Callable
from dataclasses import dataclass, replace

from tokenwire.core.json import Json
from tokenwire.wire.rules import OF_THE_ANSWER, Rule, Severity
from tokenwire.wire.values import excerpt, set_aside


@dataclass(frozen=True)
class Finding:
    """One rule's faults, folded. `event` and `actual` are those of the first."""

    rule: str
    severity: Severity
    event: int | None
    """The event's position, from 1."""
    expected: str
    actual: str
    breaks: tuple[str, ...]
    repaired: bool
    count: int = 1


def quote(holder: Json, *keys: str) -> object:
    """Those of `keys` that an object has, as a finding shows them. Call it before repair sets them."""
    return {key: holder[key] for key in keys if key in holder} or f"no `{keys[0]}`"


class Findings:
    def __init__(self) -> None:
        self.position: int | None = None
        self.edits = 0
        """Grows with each change to a chunk. A chunk that saw none goes out as its original bytes."""
        self.muted = False
        self._first: dict[Rule, Finding] = {}
        self._counts: dict[Rule, int] = {}

    def note(self, rule: Rule, actual: object, at: int | None = None) -> None:
        """Count a fault. `actual` is a description, or the JSON at fault. `at` is its event, if an earlier one."""
        if self.muted and rule not in OF_THE_ANSWER:
            return
        if rule in self._counts:
            self._counts[rule] += 1
            return
        self._counts[rule], event = 1, at or self.position
        self._first[rule] = Finding(
            rule.name, rule.severity, event, rule.expected, excerpt(actual), rule.breaks, bool(rule.repair)
        )

    def edit(self, rule: Rule, actual: object, at: int | None = None) -> None:
        """Note a fault that the caller repairs in place."""
        self.edits += 1
        self.note(rule, actual, at)

    def move_aside(self, rule: Rule, holder: Json, key: str) -> None:
        """Note a field's value as a fault, and take it out of that field."""
        self.edit(rule, {key: holder[key]})
        set_aside(holder, key)

    def has(self, rule: Rule) -> bool:
        return rule in self._counts

    @property
    def has_failure(self) -> bool:
        return any(rule.severity == "error" and not rule.repair for rule in self._counts)

    def clear(self) -> None:
        self._first.clear()
        self._counts.clear()

    def tally(self) -> tuple[int, dict[Rule, int]]:
        return self.edits, dict(self._counts)

    def since(self, tally: tuple[int, dict[Rule, int]]) -> Callable[[], None] | None:
        """A function that counts once more all that was noted after `tally`, if anything was."""
        counts, edits = self._counts, self.edits - tally[0]
        noted = [rule for rule, count in counts.items() for _ in range(count - tally[1].get(rule, 0))]

        def note_again() -> None:
            self.edits += edits
            for rule in noted:
                counts[rule] += 1

        return note_again if noted else None

    def list(self) -> builtins.list[Finding]:
        return [replace(finding, count=self._counts[rule]) for rule, finding in self._first.items()]
