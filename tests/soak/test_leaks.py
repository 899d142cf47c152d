"""Each of the soak's audits can fail."""

import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from bench.soak import leaks
from bench.soak.leaks import Holdings
from bench.soak.rig import Log

LEAKY = """
import os, socket, subprocess, sys, threading
kept = []
while print(flush=True) or (line := sys.stdin.readline()):
    kept.append(eval(line))
"""
# Its command line is sure to be visible only once it has written something.
BUILDER = (
    "(builder := subprocess.Popen(['sh', '-c', 'echo; read line', 'tokenwire.local.grammar'], stdin=-1, stdout=-1)),"
    " builder.stdout.readline()"
)
LINE = "12:00:00 INFO id=a status=200 outcome=ok"


@pytest.mark.parametrize(
    ("leak", "named"),
    [
        ("b'x' * 2**24", "MiB of memory"),
        ("open(os.devnull)", "file descriptors"),
        ("socket.create_server(('127.0.0.1', 0))", "sockets"),
        ("[threading.Thread(target=threading.Event().wait, daemon=True).start() for _ in range(3)]", "threads"),
        ("subprocess.Popen(['cat'], stdin=subprocess.PIPE)", "child processes"),
    ],
)
def test_a_real_leak_is_found(leak, named):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", LEAKY], text=True, **pipes) as child:
        child.stdout.readline()
        before = Holdings.of(process := psutil.Process(child.pid))
        assert not list(leaks.growth("worker", before, before, Holdings.of(process), 10))
        print(leak, file=child.stdin, flush=True)
        child.stdout.readline()
        assert named in " ".join(leaks.growth("worker", before, before, Holdings.of(process), 10))


def test_a_server_may_start_two_grammar_builders_and_no_more():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", LEAKY], text=True, **pipes) as child:
        child.stdout.readline()
        before, found = Holdings.of(process := psutil.Process(child.pid)), []
        for _ in range(3):
            print(BUILDER, file=child.stdin, flush=True)
            child.stdout.readline()
            found.append(list(leaks.growth("serve", before, before, Holdings.of(process), 10)))
    assert found == [[], [], ["serve holds 3 grammar builders, and should hold no more than 2"]]


@pytest.mark.parametrize("gauge", leaks.GAUGES)
def test_a_gauge_must_return_to_zero(gauge):
    assert not list(leaks.still_counted("serve", {gauge: 0}))
    assert list(leaks.still_counted("serve", {gauge: 1}))


@pytest.mark.parametrize(
    ("lines", "counted", "complaint"),
    [
        ([LINE, "12:00:00 INFO Loaded engine in 0.3 s"], 1, None),
        ([], 0, "0 log lines"),
        ([LINE, LINE], 2, "2 log lines"),
        ([LINE.replace("=ok", "=disconnected")], 1, "an answer that was exact"),
        ([LINE, LINE.replace("id=a", "id=b")], 2, "nobody sent"),
        ([LINE], 2, "counted 2"),
        ([LINE, "Traceback (most recent call last):"], 1, "Traceback"),
        ([LINE, "12:00:00 ERROR Task was destroyed but it is pending!"], 1, "destroyed"),
    ],
)
def test_the_log_must_match_the_requests(lines, counted, complaint):
    log, trial = Log(), SimpleNamespace(id="a", scenario="text", log_lines=1, outcome="exact")
    for line in lines:
        log.add(line)
    assert [complaint in fault for fault in leaks.log_faults("serve", log, [trial], counted)] == [True] * bool(
        complaint
    )


def test_a_scenario_must_reach_its_stage():
    trials = [SimpleNamespace(scenario=name, reached=reached) for name, reached in [("a", 0), ("a", 1), ("b", 0)]]
    assert list(leaks.unreached(trials)) == ["b: it never reached its stage"]
