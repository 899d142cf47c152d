"""The soak in miniature, on real processes. The servers' deadlines are cut short, so that the tests are."""

import asyncio
import sys

import psutil
import pytest

from bench.soak import mix, orders, scenes, stalls
from bench.soak.report import render
from bench.soak.rig import assembled
from bench.soak.run import Plan, soak
from bench.soak.trial import Job, Ledger
from tests.support.process import COMMAND

LIMITS = stalls.Limits(reader=10, sender=5)
IMPATIENT = f"""
from tokenwire.server.http import exchange
exchange.BODY_SECONDS, exchange.STALL_SECONDS, exchange.KEEP_ALIVE_SECONDS = {LIMITS.sender}, {LIMITS.reader}, 0.5
from tokenwire.server.http import connection
connection.HEAD_SECONDS = {LIMITS.sender}
from tokenwire.cli.main import main
main()
"""
# A server that never tells its worker that a client has left.
FORGETFUL = """
from tokenwire.local.worker import Worker
Worker.cancel = lambda *_: None
from tokenwire.cli.main import main
main()
"""


@pytest.mark.timeout(600)
def test_a_small_soak_finds_nothing(model_path):
    program = [sys.executable, "-c", IMPATIENT]
    # So few requests warm nothing up, and memory needs more room.
    small = {"rounds": 1, "engine_jobs": 1, "other_jobs": 60, "tolerance_mib": 40}
    plan = Plan(program, model_path, 1, deadline=550, limits=LIMITS, **small)
    result = asyncio.run(soak(plan, print))
    assert not result.ledger.violations, render(result, plan)
    assert f"| **All** | {len(result.ledger.trials)} |" in render(result, plan)
    recovered = {trial.fault for trial in result.ledger.trials if trial.fault and trial.outcome == "exact"}
    assert len(recovered) == 3
    assert all(f"| {fault} | " in render(result, plan) for fault in recovered)
    assert list(result.marks) == ["start", "warm", "later", "end"]


def test_a_leaked_slot_and_an_error_without_a_fault_are_violations(model_path):
    async def unannounced_death(job):
        await (trial := job.trial("Surprise", orders.prose(job.random, "proxy"), mishap="die")).send()
        await trial.finish()

    async def scenario(ledger):
        async with assembled([sys.executable, "-c", FORGETFUL], model_path, 1) as rig:
            for seed, each in enumerate(
                [scenes.every_slot, mix.leaves_the_engine, scenes.every_slot, unannounced_death]
            ):
                await Job(rig, ledger, str(seed)).run(each, 120)
        return ledger.violations

    slot, death = asyncio.run(scenario(Ledger()))
    assert "only 3 of 4 slots" in slot
    assert "no fault explains" in death


def test_the_deadline_ends_a_soak_and_its_processes(model_path):
    before = set(psutil.Process().children(recursive=True))
    result = asyncio.run(soak(Plan([COMMAND], model_path, 1, deadline=2), print))
    assert result.ledger.violations == ["the soak passed its deadline of 2 s"]
    assert set(psutil.Process().children(recursive=True)) <= before
