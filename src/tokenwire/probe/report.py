"""What a check found, folded across probes and made safe to print."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tokenwire.wire.findings import Finding
from tokenwire.wire.rules import Severity
from tokenwire.wire.values import excerpt

Status = Literal["passed", "warned", "failed", "skipped"]


class Outcome(NamedTuple):
    """What one probe found. A capture's outcome has no probe."""

    probe: str | None
    findings: list[Finding]
    skipped: str | None = None


class ReportEntry(NamedTuple):
    finding: Finding
    probes: tuple[str, ...]
    """Those that saw it. The finding's event and actual value are from the first."""


class Verdict(NamedTuple):
    name: str
    status: Status
    reason: str | None


@dataclass(frozen=True)
class Report:
    target: str
    model: str | None
    entries: list[ReportEntry]
    verdicts: list[Verdict]
    stopped: str | None = None
    """Why a run of probes ended early."""
    absent: Sequence[str] = ()
    """The APIs that the endpoint does not have."""

    def count(self, severity: Severity) -> int:
        return sum(entry.finding.severity == severity for entry in self.entries)


def printable(text: str, secrets: Iterable[str]) -> str:
    """One line with no control character and no secret."""
    for secret in secrets:
        text = text.replace(secret, "***")
    return excerpt(text, 2000)


def build(
    target: str, model: str | None, outcomes: Iterable[Outcome], ignore: Collection[str], secrets: Collection[str]
) -> Report:
    entries: dict[str, ReportEntry] = {}
    verdicts = []
    for probe, findings, skipped in outcomes:
        kept = [finding for finding in findings if finding.rule not in ignore]
        for finding in kept:
            first, probes = entries.get(finding.rule) or (replace(finding, count=0), ())
            folded = replace(first, count=first.count + finding.count, repaired=first.repaired and finding.repaired)
            entries[finding.rule] = ReportEntry(folded, (*probes, probe) if probe and probe not in probes else probes)
        if probe:
            verdicts.append(Verdict(probe, _status(kept, skipped), skipped and printable(skipped, secrets)))
    shown = [
        ReportEntry(replace(found, actual=printable(found.actual, secrets)), seen) for found, seen in entries.values()
    ]
    shown.sort(key=lambda entry: entry.finding.severity != "error")
    return Report(printable(target, secrets), model and printable(model, secrets), shown, verdicts)


def _status(findings: list[Finding], skipped: str | None) -> Status:
    if skipped:
        return "skipped"
    if any(finding.severity == "error" for finding in findings):
        return "failed"
    return "warned" if findings else "passed"
