"""What the rules found in one stream."""

import builtins
from dataclasses import dataclass, replace

from tokenwire.wire.rules import Rule, Severity
from tokenwire.wire.values import excerpt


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


class Findings:
    def __init__(self) -> None:
        self.position: int | None = None
        self.edits = 0
        """Grows with each change to a chunk. A chunk that saw none goes out as its original bytes."""
        self.muted = False
        self._first: dict[Rule, Finding] = {}
        self._counts: dict[Rule, int] = {}

    def note(self, rule: Rule, actual: object) -> None:
        """`actual` is a description, or the JSON at fault."""
        if self.muted:
            return
        if rule in self._counts:
            self._counts[rule] += 1
            return
        self._counts[rule] = 1
        self._first[rule] = Finding(
            rule.name, rule.severity, self.position, rule.expected, excerpt(actual), rule.breaks, bool(rule.repair)
        )

    def edit(self, rule: Rule, actual: object) -> None:
        """Note a fault that the caller mends in place."""
        self.edits += 1
        self.note(rule, actual)

    def list(self) -> builtins.list[Finding]:
        return [replace(finding, count=self._counts[rule]) for rule, finding in self._first.items()]
