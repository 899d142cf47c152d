"""A report as text, JSON or JUnit XML."""

import json
from xml.etree import ElementTree

import click

from tokenwire.probe.report import Report, ReportEntry
from tokenwire.probe.rules import ALL_RULES
from tokenwire.wire.rules import Rule

JSON_VERSION = 1
_COLOURS = {"error": "red", "failed": "red", "warning": "yellow", "warned": "yellow", "passed": "green"}


def as_text(report: Report) -> str:
    blocks = [report.target + (f", model {report.model}" if report.model else "")]
    if report.verdicts:
        width = max(11, *(len(verdict.name) for verdict in report.verdicts))
        rows = [f"{_label(status)} {name:<{width}} {reason or ''}".rstrip() for name, status, reason in report.verdicts]
        blocks.append("\n".join(rows + [f"{_label('absent')} {name}" for name in report.absent]))
    for entry in report.entries:
        heading = f"{_label(entry.finding.severity)} {click.style(entry.finding.rule, bold=True)}  {_place(entry)}"
        blocks.append("\n  ".join([heading.rstrip(), *_details(entry)]))
    summary = f"{_counted(report.count('error'), 'error')}, {_counted(report.count('warning'), 'warning')}."
    if repaired := sum(entry.finding.repaired for entry in report.entries):
        summary += f" `tokenwire proxy` repairs {repaired} of {len(report.entries)}."
    if report.stopped:
        summary += " The check is incomplete."
    return "\n\n".join([*blocks, summary])


def explained(rule: Rule) -> str:
    """A rule as the text report shows it, with no stream to quote."""
    return (
        f"{_label(rule.severity)} {click.style(rule.name, bold=True)}\n"
        f"  expected  {rule.expected}\n"
        f"  breaks    {', '.join(rule.breaks)}\n"
        f"  proxy     {_outlook(rule.repair)}"
    )


def _outlook(repair: str | None) -> str:
    return f"repairs it. {repair}" if repair else "cannot repair it."


def _label(word: str) -> str:
    return click.style(f"{word:<7}", fg=_COLOURS.get(word))


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _place(entry: ReportEntry) -> str:
    finding, probes = entry
    first = [] if finding.event is None else [f"event {finding.event}"]
    if probes:
        first.append(f"probe {probes[0]}")
    parts = [" of ".join(first)] if first else []
    if finding.count > 1:
        parts.append(f"{finding.count} times in {len(probes)} probes" if len(probes) > 1 else f"{finding.count} times")
    return ", ".join(parts)


def _details(entry: ReportEntry) -> list[str]:
    finding = entry.finding
    return [
        f"expected  {finding.expected}",
        f"actual    {finding.actual}",
        f"breaks    {', '.join(finding.breaks)}",
        f"proxy     {_outlook(ALL_RULES[finding.rule].repair if finding.repaired else None)}",
    ]


def as_json(report: Report) -> str:
    # Spelt out, so that a change to a dataclass cannot change the format.
    findings = [
        {
            "rule": finding.rule,
            "severity": finding.severity,
            "event": finding.event,
            "count": finding.count,
            "expected": finding.expected,
            "actual": finding.actual,
            "breaks": finding.breaks,
            "repaired": finding.repaired,
            "probes": probes,
        }
        for finding, probes in report.entries
    ]
    verdicts = [{"name": name, "status": status, "reason": reason} for name, status, reason in report.verdicts]
    header = {"version": JSON_VERSION, "target": report.target, "model": report.model, "stopped": report.stopped}
    return json.dumps({**header, "findings": findings, "probes": verdicts}, indent=2)


def as_junit(report: Report) -> str:
    """A case for each broken rule, so that a fault that every probe sees fails once."""
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=f"tokenwire check {report.target}")

    def case(group: str, name: str) -> ElementTree.Element:
        return ElementTree.SubElement(suite, "testcase", classname=f"tokenwire.{group}", name=name)

    for entry in report.entries:
        finding = entry.finding
        if finding.severity == "error":
            message = f"expected {finding.expected}; actual {finding.actual}"
            detail = ElementTree.SubElement(case("rules", finding.rule), "failure", message=message, type="error")
        else:
            detail = ElementTree.SubElement(case("rules", finding.rule), "system-out")
        detail.text = "\n".join([f"{finding.severity} {_place(entry)}".rstrip(), *_details(entry)])
    for name, status, reason in report.verdicts:
        if reason:
            ElementTree.SubElement(case("probes", name), "skipped", message=reason)
        elif status != "failed":
            case("probes", name)
    if report.stopped:
        ElementTree.SubElement(case("probes", "all"), "error", message=report.stopped)
    if len(suite) == 0:  # CI systems take an empty suite for a broken run.
        case("rules", "all")
    counts = {"tests": len(suite), "failures": report.count("error"), "skipped": len(suite.findall("*/skipped"))}
    suite.attrib |= {"errors": "1" if report.stopped else "0", **{name: str(count) for name, count in counts.items()}}
    ElementTree.indent(suites)
    # ASCII, so that the declaration is true whatever the terminal's encoding.
    document: bytes = ElementTree.tostring(suites, encoding="us-ascii", xml_declaration=True)
    return document.decode()


FORMATS = {"text": as_text, "json": as_json, "junit": as_junit}
