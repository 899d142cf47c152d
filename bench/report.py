"""The results as Markdown, with what is needed to repeat them."""

import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import median

import psutil

from bench.rounds import Comparison, Fact
from bench.servers import OURS, Settings

PACKAGES = ("tokenwire", "xllamacpp", "openai", "anthropic")


def render(results: Sequence[Comparison | Fact], settings: Settings, rounds: int, peers: Sequence[str]) -> str:
    memory_gib = psutil.virtual_memory().total / 2**30
    versions = ", ".join([*(f"{package} {version(package)}" for package in PACKAGES), *peers])
    lines = [
        f"| Work | {OURS} | Peer | Its figure | Ratio | Spread | Target |",
        "|---|---|---|---|---|---|---|",
        *(_row(result) for result in results if isinstance(result, Comparison)),
        "",
        "| Work | Result |",
        "|---|---|",
        *(f"| {result.title} | {result.result} |" for result in results if isinstance(result, Fact)),
        "",
        f"- Rounds: {rounds}",
        f"- Models: {settings.model_file.name}, and {settings.draft_file.name} as the draft and in the 135M rows",
        f"- Settings: {settings.threads} threads, and {settings.context} tokens a slot",
        f"- Hardware: {processor()}, {psutil.cpu_count()} logical cores, {memory_gib:.0f} GiB",
        f"- Software: {platform.system()}, Python {platform.python_version()}, {versions}",
    ]
    return "\n".join(lines)


def _figure(figures: Sequence[float], unit: str) -> str:
    value = median(figures)
    return f"{value:,.{0 if value >= 30 else 1}f} {unit}"


def _row(comparison: Comparison) -> str:
    metric, ratios = comparison.metric, comparison.ratios
    target = metric.peers[comparison.peer]
    cells = (
        metric.title,
        _figure(comparison.ours, metric.unit),
        comparison.peer,
        _figure(comparison.theirs, metric.unit),
        f"{median(ratios):.2f}x",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        "" if target is None else f"{target:g}x, {'met' if median(ratios) >= target else '**missed**'}",
    )
    return f"| {' | '.join(cells)} |"


def processor() -> str:
    # On Linux, platform.processor() gives only the architecture.
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists() and (name := re.search(r"model name\s*: (.+)", cpuinfo.read_text())):
        return name[1]
    return platform.processor() or platform.machine()
