"""A soak's result as Markdown."""

import platform
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median

import psutil

from bench.report import processor
from bench.soak import bystander
from bench.soak.run import Plan, Result
from bench.soak.trial import Trial

_SHOWN_VIOLATIONS = 40


def _table(*rows: Iterable[object]) -> list[str]:
    head, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    return [head, "|---" * (head.count("|") - 1) + "|", *body, ""]


def _tally(name: str, trials: Sequence[Trial]) -> list[str]:
    outcomes, reached = Counter(trial.outcome for trial in trials), sum(trial.reached for trial in trials)
    figures = (len(trials), reached, outcomes["exact"], outcomes["error"], outcomes["left"] + outcomes["cut"])
    return [name, *(f"{figure:,}" if figure else "" for figure in figures)]


def _recoveries(trials: Sequence[Trial]) -> list[str]:
    def row(fault: str) -> list[object]:
        struck = [trial for trial in trials if trial.fault == fault]
        pauses = [trial.pause for trial in struck if trial.outcome == "exact"]
        seconds = [f"{measure(pauses):.2f}" if pauses else "" for measure in (median, max)]
        return [fault, len(struck), len(pauses), *seconds]

    faults = sorted({trial.fault for trial in trials if trial.fault})
    return _table(["Fault", "Streams", "Recovered", "Median pause, s", "Worst pause, s"], *map(row, faults))


def _holdings(result: Result) -> list[str]:
    def row(name: str, title: str, field: str) -> list[str]:
        figures = (getattr(mark[name], field) for mark in result.marks.values())
        return [name, title, *(f"{figure:.1f}" if isinstance(figure, float) else str(figure) for figure in figures)]

    kinds = {"Resident MiB": "mebibytes", "File descriptors": "descriptors", "Sockets": "sockets"}
    kinds |= {"Threads": "threads", "Child processes": "children", "Grammar builders": "builders"}
    rows = (row(name, *kind) for kind in kinds.items() for name in result.marks.get("start", ()))
    return _table(["Process", "Holds", *map(str.capitalize, result.marks)], *rows)


def _shares(values: Iterable[str]) -> str:
    return ", ".join(f"{name} {number:,}" for name, number in sorted(Counter(values).items()))


def _verdict(violations: Sequence[str]) -> list[str]:
    return [
        f"- Hardware: {processor()}, {psutil.cpu_count()} logical cores, {platform.system()}",
        f"- Violations: {len(violations)}",
        *(f"  - {violation}" for violation in violations[:_SHOWN_VIOLATIONS]),
    ]


def render(result: Result, plan: Plan) -> str:
    trials, violations, kills = result.ledger.trials, result.ledger.violations, result.ledger.kills
    names = sorted({trial.scenario for trial in trials})
    lines = [
        *_table(
            ["Scenario", "Sent", "Reached", "Exact", "Error", "Left or cut"],
            *(_tally(name, [trial for trial in trials if trial.scenario == name]) for name in names),
            _tally("**All**", trials),
        ),
        *_recoveries(trials),
        *_holdings(result),
        f"- Targets: {_shares(trial.order.target for trial in trials)}",
        f"- APIs: {_shares(trial.order.api for trial in trials)}",
        f"- Kills: model {kills['model']}, upstream {kills['upstream']}",
        f"- Run: seed {plan.seed}, `--rounds {plan.rounds} --threads {plan.threads}`, {result.seconds:.0f} s",
        *_verdict(violations),
    ]
    return "\n".join(lines)


def render_heavy(result: bystander.Result) -> str:
    rows = (
        [each.scene.name, _shares(each.outcomes.elements()), f"{each.gap_seconds:.2f}", f"{each.megabytes:,.0f}"]
        for each in result.scenes
    )
    return "\n".join([*_table(["Sent", "Answers", "Worst gap, s", "Peak MB"], *rows), *_verdict(result.violations)])
