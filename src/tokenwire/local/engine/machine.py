"""What this process may use, inside a container too."""

import math
import os
import re
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def _cgroup_text(name: str) -> str:
    try:
        return (_CGROUP / name).read_text()
    except OSError:
        return ""


def _cgroup_numbers(name: str) -> list[int]:
    """The numbers in a control file. None where there is no such file or no limit."""
    words = _cgroup_text(name).split()
    return [] if "max" in words else list(map(int, words))


def usable_cores() -> int:
    """Physical cores: threads spin while they wait for each other, so one too many is very slow."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    if quota := _cgroup_numbers("cpu.max"):
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def free_memory() -> int:
    available = psutil.virtual_memory().available
    if not (limit := _cgroup_numbers("memory.max")):
        return available
    # The group's use includes cached files, which give way.
    cached = re.findall(r"^(?:in)?active_file (\d+)", _cgroup_text("memory.stat"), re.MULTILINE)
    used = sum(_cgroup_numbers("memory.current")) - sum(map(int, cached))
    return min(available, max(limit[0] - used, 0))
