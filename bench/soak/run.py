"""The order of events: three phases of rounds, with a mark after each, and then the audit."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from random import Random

import psutil

from bench.soak import leaks, mix, recoveries, scenes, stalls
from bench.soak.leaks import Holdings
from bench.soak.orders import PATHS
from bench.soak.readers import Violation
from bench.soak.rig import PATIENCE, SLOTS, Rig, assembled, eventually
from bench.soak.trial import Job, Ledger, Scenario, Victim

_ENGINE_CLIENTS, _OTHER_CLIENTS = SLOTS + 2, 12
_JOB_SECONDS = 180
_MODEL_KILLS = (recoveries.kills_the_model, recoveries.kills_the_model_twice, scenes.kills_the_loading_model)


@dataclass(frozen=True)
class Plan:
    program: Sequence[str]
    model_file: Path
    threads: int
    seed: int = 1
    rounds: int = 2
    """In each phase."""
    engine_jobs: int = 110
    other_jobs: int = 700
    """In each round, like `engine_jobs`."""
    deadline: float = 900
    tolerance_mib: float = 10
    limits: stalls.Limits = field(default_factory=stalls.Limits)


@dataclass
class Result:
    ledger: Ledger = field(default_factory=Ledger)
    marks: dict[str, dict[str, Holdings]] = field(default_factory=dict)
    """By the moment, and then by the process."""
    seconds: float = 0


class _Soak:
    def __init__(self, plan: Plan, rig: Rig, result: Result, progress: Callable[[str], None]) -> None:
        self._plan = plan
        self._rig = rig
        self._ledger = result.ledger
        self._marks = result.marks
        self._progress = progress
        self._rounds = count(1)

    async def run(self) -> None:
        await self._mark("start")
        # The first phase is the warm-up, and has all that the second has.
        for moment in ("warm", "later"):
            async with asyncio.TaskGroup() as stalled:
                await self._begin_stalls(moment, stalled)
                for _ in range(self._plan.rounds):
                    await self._round("model")
            await self._mark(moment)
        # One worker lives through this phase, and no stalled stream needs the upstream to.
        for _ in range(self._plan.rounds):
            await self._round("upstream")
        await self._mark("end")
        await self._audit()

    async def _job(self, seed: str, scenario: Scenario) -> None:
        await Job(self._rig, self._ledger, f"s{self._plan.seed}.{seed}").run(scenario, _JOB_SECONDS)

    async def _begin_stalls(self, phase: str, group: asyncio.TaskGroup) -> None:
        limits, full = self._plan.limits, asyncio.Event()
        scenarios: list[Scenario] = [
            partial(stalls.never_reads_the_engine, limits, full),
            *(partial(stalls.never_reads_a_relay, limits, api) for api in PATHS),
            *(partial(stalls.never_reads_the_end, limits, kilobytes) for kilobytes in range(144, 336, 8)),
            *(partial(stalls.stops_sending, limits, head, to) for head in (True, False) for to in ("engine", "proxy")),
        ]
        for number, scenario in enumerate(scenarios):
            group.create_task(self._job(f"{phase}.stall{number}", scenario))
        await full.wait()

    async def _round(self, victim: Victim) -> None:
        number = next(self._rounds)

        async def on_the_engine() -> None:
            if victim == "model":
                for kill in _MODEL_KILLS:
                    await self._job(f"{number}.{kill.__name__}", kill)
            shares = mix.ON_THE_ENGINE | recoveries.ON_THE_ENGINE
            await self._mix(f"{number}.e", shares, self._plan.engine_jobs, _ENGINE_CLIENTS)
            for scene in (stalls.resumes_the_engine, scenes.full_queue, scenes.leaves_in_prefill, scenes.every_slot):
                await self._job(f"{number}.{scene.__name__}", scene)

        async def elsewhere() -> None:
            shares = {**mix.ELSEWHERE, **recoveries.ELSEWHERE, stalls.resumes_a_relay: 1}
            killer = scenes.kills_the_upstream if victim == "upstream" else None
            await self._mix(f"{number}.u", shares, self._plan.other_jobs, _OTHER_CLIENTS, killer)

        await asyncio.gather(on_the_engine(), elsewhere())
        ledger = self._ledger
        self._progress(f"Round {number}: {len(ledger.trials)} requests, {len(ledger.violations)} violations")

    async def _mix(
        self, name: str, shares: dict[Scenario, int], jobs: int, clients: int, midway: Scenario | None = None
    ) -> None:
        """Every scenario runs at least once, however few the jobs."""
        random, total = Random(f"{self._plan.seed}.{name}"), sum(shares.values())
        deck = [scenario for scenario, share in shares.items() for _ in range(max(1, round(jobs * share / total)))]
        random.shuffle(deck)
        if midway:
            deck.insert(len(deck) // 2, midway)
        cards: Iterator[tuple[int, Scenario]] = zip(count(), deck)

        async def client() -> None:
            for number, scenario in cards:
                # Requests to a dead upstream fail at once, and would use up the deck.
                await self._rig.upstream.up.wait()
                await self._job(f"{name}{number}", scenario)

        await asyncio.gather(*(client() for _ in range(clients)))

    async def _mark(self, moment: str) -> None:
        """At rest. What has not come to rest in time stays in the figures, or is noted here."""
        rig, cold, violations = self._rig, self._marks.get("start"), self._ledger.violations
        for server in rig.servers:
            server.close_idle()

        def at_rest() -> bool:
            sockets = (Holdings.of(each.process).sockets <= cold[each.name].sockets for each in rig.servers if cold)
            return not rig.upstream.open and all(sockets)

        with suppress(Violation):
            await eventually(at_rest, "", PATIENCE, pause=0.2)
        violations += [f"the upstream still has {request_id} open" for request_id in rig.upstream.open]
        processes = {server.name: server.process for server in rig.servers} | {"worker": await rig.worker()}
        self._marks[moment] = {name: Holdings.of(process) for name, process in processes.items()}
        for server in rig.servers:
            violations += leaks.still_counted(server.name, await server.metrics())

    async def _audit(self) -> None:
        ledger, marks, children = self._ledger, self._marks, self._rig.serve.process.children()
        for name in marks["end"]:
            # The last worker was started in the second phase.
            warm = marks["later" if name == "worker" else "warm"]
            figures = (marks["start"][name], warm[name], marks["end"][name])
            ledger.violations += leaks.growth(name, *figures, self._plan.tolerance_mib)
        for server in self._rig.servers:
            counted = (await server.metrics())["requests_total"]
            await server.stop()
            trials = [trial for trial in ledger.trials if trial.server is server]
            ledger.violations += leaks.log_faults(server.name, server.log, trials, counted)
            if status := server.child.returncode:
                ledger.violations.append(f"{server.name} ended with status {status}")
        if any(child.is_running() for child in children):
            ledger.violations.append("the worker or a grammar builder outlived its server")
        ledger.violations += leaks.unreached(ledger.trials)


async def soak(plan: Plan, progress: Callable[[str], None]) -> Result:
    result, began = Result(), time.monotonic()
    try:
        async with asyncio.timeout(plan.deadline), assembled(plan.program, plan.model_file, plan.threads) as rig:
            await _Soak(plan, rig, result, progress).run()
    except TimeoutError:
        result.ledger.violations.append(f"the soak passed its deadline of {plan.deadline:g} s")
    except (Violation, OSError, psutil.Error) as error:
        result.ledger.violations.append(f"the soak could not go on: {error}")
    result.seconds = time.monotonic() - began
    return result
