import os
import subprocess
import sys

import psutil
import pytest

from tokenwire.local.engine import machine

CPU = "sys/devices/system/cpu"
V2 = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"


def v1_mounts(top):
    return "".join(
        f"35 30 0:31 {top} /sys/fs/cgroup/{name} rw,nosuid - cgroup cgroup rw,{name}\n"
        for name in ("cpuset", "cpu,cpuacct", "memory")
    )


@pytest.fixture
def tree(tmp_path, monkeypatch):
    def make(files, cpus=range(16)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus), raising=False)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return make


@pytest.mark.parametrize(("allowed", "cores"), [(range(16), 4), ([0, 1, 2, 9], 2), (range(8, 14), 6)])
def test_a_hybrid_intel_chip_counts_its_performance_cores_once_each(tree, allowed, cores):
    siblings = [f"{cpu & ~1}-{cpu | 1}" for cpu in range(8)] + list(range(8, 16))
    files = {f"{CPU}/cpu{cpu}/topology/thread_siblings_list": each for cpu, each in enumerate(siblings)}
    assert machine.usable_cores(tree(files | {"sys/devices/cpu_atom/cpus": "8-14,15"}, allowed)) == cores


@pytest.mark.parametrize(
    ("capacities", "cores"),
    [
        ([414] * 4 + [1024] * 4, 4),
        ([160] * 4 + [498] * 2 + [1024] * 2, 4),
        ([718, 731, 997, 1017, 1024], 3),
        ([980, 1000, 1024, 1024], 4),
        ([1024] * 12, 12),
    ],
)
def test_an_arm_chip_leaves_out_its_little_cores(tree, capacities, cores):
    files = {f"{CPU}/cpu{cpu}/cpu_capacity": capacity for cpu, capacity in enumerate(capacities)}
    assert machine.usable_cores(tree(files, range(len(capacities)))) == cores


@pytest.mark.parametrize(("printed", "cores"), [(b"6\n", 6), (b"", 10)])
def test_a_mac_is_asked_for_its_performance_cores(tmp_path, monkeypatch, printed, cores):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 10)
    monkeypatch.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, 0, printed))
    assert machine.usable_cores(tmp_path) == cores


def test_the_tightest_ancestor_limits_a_service(tree):
    root = tree(
        {
            "proc/self/cgroup": "0::/system.slice/tokenwire.service",
            "proc/self/mountinfo": V2,
            "sys/fs/cgroup/system.slice/cpu.max": "max 100000",
            "sys/fs/cgroup/system.slice/memory.max": 4000,
            "sys/fs/cgroup/system.slice/memory.current": 3500,
            "sys/fs/cgroup/system.slice/memory.stat": "anon 2500\nactive_file 400\ninactive_file 600",
            "sys/fs/cgroup/system.slice/tokenwire.service/cpu.max": "250000 100000",
            "sys/fs/cgroup/system.slice/tokenwire.service/memory.max": 3000,
            "sys/fs/cgroup/system.slice/tokenwire.service/memory.current": 100,
            "sys/fs/cgroup/system.slice/other.service/memory.max": 1,
        }
    )
    assert (machine.usable_cores(root), machine.free_memory(root)) == (3, 1500)


def test_a_container_sees_its_own_group_as_the_root(tree):
    files = {"cpu.max": "200000 100000", "memory.max": "max", "memory.high": 900, "memory.current": 200}
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    root = tree(files | {"proc/self/cgroup": "0::/", "proc/self/mountinfo": V2})
    assert (machine.usable_cores(root), machine.free_memory(root)) == (2, 700)


@pytest.mark.parametrize(("top", "folder"), [("/", "docker/abc/job"), ("/docker/abc", "job")])
def test_version_1_is_followed_on_a_host_and_in_a_container(tree, top, folder):
    root = tree(
        {
            "proc/self/cgroup": "5:cpuset:/\n4:cpu,cpuacct:/docker/abc/job\n3:memory:/docker/abc/job\n0::/",
            "proc/self/mountinfo": v1_mounts(top),
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": -1,
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
            f"sys/fs/cgroup/cpu,cpuacct/{folder}/cpu.cfs_quota_us": 50000,
            f"sys/fs/cgroup/cpu,cpuacct/{folder}/cpu.cfs_period_us": 100000,
            "sys/fs/cgroup/memory/memory.limit_in_bytes": 9223372036854771712,
            f"sys/fs/cgroup/memory/{folder}/memory.limit_in_bytes": 4000,
            f"sys/fs/cgroup/memory/{folder}/memory.usage_in_bytes": 3500,
            f"sys/fs/cgroup/memory/{folder}/memory.stat": "active_file 7\ntotal_inactive_file 1000",
        }
    )
    assert (machine.usable_cores(root), machine.free_memory(root)) == (1, 1500)


def test_without_cgroups_the_whole_machine_counts(tree):
    root = tree({})
    assert machine.usable_cores(root) == 16
    assert 2**20 < machine.free_memory(root) <= psutil.virtual_memory().total
