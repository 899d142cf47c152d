"""The cores and the memory that this process may use, inside a container too."""

import math
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_ROOT = Path("/")


def usable_cores(root: Path = _ROOT) -> int:
    """Physical performance cores: threads work in lockstep, so one that is slow or lacks a core holds up all."""
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        cores = _physical_cores(root, allowed - _efficiency_cpus(root) or allowed)
    else:
        cores = _apple_performance_cores() or psutil.cpu_count(logical=False) or os.cpu_count() or 1
    for group in _cgroups(root, "cpu"):
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if quota:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def free_memory(root: Path = _ROOT) -> int:
    """The bytes that are left on the machine and under the limit of every cgroup above this process."""
    free = psutil.virtual_memory().available
    for group in _cgroups(root, "memory"):
        names = ("memory.max", "memory.high", "memory.limit_in_bytes")
        if limits := [limit for name in names for limit in _numbers(group / name)]:
            free = min(free, max(min(limits) - _memory_in_use(group), 0))
    return free


def _memory_in_use(group: Path) -> int:
    """What a cgroup holds apart from cached files, which give way."""
    version_1 = _numbers(group / "memory.usage_in_bytes")
    prefix = "total_" if version_1 else ""
    cached = re.findall(rf"^{prefix}(?:in)?active_file (\d+)", _text(group / "memory.stat"), re.MULTILINE)
    return sum(version_1 or _numbers(group / "memory.current")) - sum(map(int, cached))


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of its ancestors, as far up as they are mounted."""
    memberships = re.findall(r"^\d+:([^:]*):(.*)", _text(root / "proc/self/cgroup"), re.MULTILINE)
    paths = {name: PurePosixPath(path) for names, path in memberships for name in names.split(",")}
    mounts = r"^\S+ \S+ \S+ (\S+) /(\S*) .*- (cgroup2?) \S+ (\S+)"
    for top, mount_point, kind, options in re.findall(mounts, _text(root / "proc/self/mountinfo"), re.MULTILINE):
        if kind == "cgroup" and controller not in options.split(","):
            continue
        own = paths.get(controller if kind == "cgroup" else "")  # Version 2 has one tree, which has no name.
        below = own.relative_to(top) if own and own.is_relative_to(top) else PurePosixPath()
        yield from (root / mount_point / each for each in (below, *below.parents))


def _efficiency_cpus(root: Path) -> set[int]:
    """Intel's E-cores, or the slowest kind of core in an ARM chip that has clearly faster ones."""
    folder = root / "sys/devices/system/cpu"
    if listed := re.findall(r"(\d+)(?:-(\d+))?", _text(root / "sys/devices/cpu_atom/cpus")):
        return {cpu for first, last in listed for cpu in range(int(first), int(last or first) + 1)}
    capacities = {int(path.parent.name[3:]): sum(_numbers(path)) for path in folder.glob("cpu[0-9]*/cpu_capacity")}
    if not capacities:
        return set()
    # Cores of one kind differ by a few percent.
    threshold = min(1.1 * min(capacities.values()), 0.8 * max(capacities.values()))
    return {cpu for cpu, capacity in capacities.items() if capacity <= threshold}


def _physical_cores(root: Path, cpus: set[int]) -> int:
    folder = root / "sys/devices/system/cpu"
    return len({_text(folder / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


def _apple_performance_cores() -> int | None:
    if sys.platform == "darwin":
        answer = subprocess.run(
            ["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"], capture_output=True, check=False
        )
        return int(answer.stdout or 0)
    return None


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _numbers(*paths: Path) -> list[int]:
    """The numbers in some control files. There are none where a file is missing or sets no limit."""
    words = [word for path in paths for word in _text(path).split()]
    return list(map(int, words)) if all(word.isdigit() for word in words) else []
