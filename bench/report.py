"""The results as Markdown, with what is needed to repeat them."""

import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import median

import psutil

from bench.rounds import Comparison
from bench.servers import OURS, PEER, Settings

PACKAGES = ("tokenwire", "llama-cpp-python", "xllamacpp")


def render(comparisons: Sequence[Comparison], settings: Settings, rounds: int) -> str:
    memory_gib = psutil.virtual_memory().total / 2**30
    versions = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    lines = [
        f"| Work | {OURS} | {PEER} | Ratio | Lowest to highest ratio |",
        "|---|---|---|---|---|",
        *map(_row, comparisons),
        "",
        f"- Figures: medians over interleaved rounds ({rounds}); a ratio is {OURS} over {PEER} in one round",
        f"- Model: {settings.model_file.name}",
        f"- Settings: {settings.threads} threads, {settings.slots} slots of {settings.context} tokens",
        f"- Hardware: {_processor()}, {psutil.cpu_count()} logical cores, {memory_gib:.0f} GiB",
        f"- Software: {platform.system()}, Python {platform.python_version()}, {versions}",
    ]
    return "\n".join(lines)


def _row(comparison: Comparison) -> str:
    workload, ratios = comparison.workload, comparison.ratios
    cells = (
        workload.title,
        f"{median(comparison.ours):.0f} {workload.unit}",
        f"{median(comparison.peer):.0f} {workload.unit}",
        f"{median(ratios):.2f}x",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
    )
    return f"| {' | '.join(cells)} |"


def _processor() -> str:
    # On Linux, platform.processor() gives only the architecture.
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists() and (name := re.search(r"model name\s*: (.+)", cpuinfo.read_text())):
        return name[1]
    return platform.processor() or platform.machine()
