"""Clients that stop reading or sending. Some go on in time, and the server must get rid of the others."""

import asyncio
import time
from dataclasses import dataclass

from bench.soak import orders
from bench.soak.mix import relayed
from bench.soak.readers import require
from bench.soak.rig import PATIENCE, SLOTS, eventually
from bench.soak.script import FLOOD_PIECE, padded
from bench.soak.trial import Job, Trial


@dataclass(frozen=True)
class Limits:
    """What docs/deploy.md promises, in seconds."""

    reader: float = 60
    sender: float = 30


async def resumes_a_relay(job: Job) -> None:
    order = orders.prose(job.random, relayed(job), streamed=True)
    trial = job.trial("Stalled reader: upstream, resumes", order, mishap="flood")
    await trial.send(narrow=True)
    if not await trial.upstream_says("flood"):
        await trial.leave()
        return
    (pieces,) = job.rig.upstream.said["flood", trial.id]
    order.answer = padded(order.answer, int(pieces))
    trial.reached = (await trial.finish()).error is None


def _bulky(job: Job, tokens: int) -> orders.Order:
    """With its logprobs, a token takes well over a kilobyte."""
    order = orders.counting(job.random, "engine", tokens, api="chat", streamed=True)
    order.extra |= {"logprobs": True, "top_logprobs": 20}
    return order


async def resumes_the_engine(job: Job) -> None:
    """It reads nothing until a longer answer, which began later, has ended."""
    stalled = job.trial("Stalled reader: engine, resumes", _bulky(job, 24))
    await stalled.send(narrow=True)
    await stalled.tokens_arrive()
    await (neighbour := job.trial("Engine: text", orders.counting(job.random, "engine", 25))).send()
    neighbour.reached = (await neighbour.finish()).error is None
    stalled.reached = (await stalled.finish()).error is None


async def _let_go(trial: Trial, limit: float) -> bool:
    """Wait for the server to close its socket, which this client cannot see. Whether it first sat out the limit."""
    server = trial.server
    await server.metrics()
    await eventually(lambda: not server.holds(trial.link), "its connection is still open", limit + PATIENCE, pause=2)
    return time.monotonic() - trial.began > limit


async def _is_cut(trial: Trial, limits: Limits) -> None:
    waited = await _let_go(trial, limits.reader)
    received, line = await trial.link.read(), await trial.logged()
    require(received.status == 200 and not received.complete, "it has the whole answer, so it filled no buffer")
    require(waited, "it was cut before the limit")
    require(line.get("error") == "slow_reader", f"it was cut, and the log says {line}")
    trial.outcome, trial.reached = "cut", True


async def never_reads_a_relay(limits: Limits, api: str, job: Job) -> None:
    order = orders.prose(job.random, relayed(job), api=api, streamed=True)
    trial = job.trial("Stalled reader: upstream, is cut", order, mishap="endless flood")
    await trial.send(narrow=True)
    await _is_cut(trial, limits)
    await trial.upstream_says("ended")


async def never_reads_the_engine(limits: Limits, full: asyncio.Event, job: Job) -> None:
    """`full` is set once the model has made more than every buffer on the way can hold."""
    try:
        order = _bulky(job, 100)
        order.extra["n"] = SLOTS
        await (trial := job.trial("Stalled reader: engine, is cut", order)).send(narrow=True)
        await trial.tokens_arrive(2 * SLOTS)
        # It has to wait for a slot.
        await (later := job.trial("Engine: text", orders.counting(job.random, "engine"))).send()
        later.reached = (await later.finish()).error is None
    finally:
        full.set()
    job.latest = trial
    await _is_cut(trial, limits)


async def never_reads_the_end(limits: Limits, kilobytes: int, job: Job) -> None:
    """Over a range of sizes, the last bytes come to rest in each of the buffers on the way."""
    order = orders.prose(job.random, "proxy", api="chat", streamed=kilobytes % 32 != 0)
    padding = kilobytes * 1024 // FLOOD_PIECE
    trial = job.trial("Stalled reader: at the end, is let go", order, padding=padding)
    order.answer = padded(order.answer, padding)
    trial.headers["connection"] = "close"
    await trial.send(narrow=True)
    waited = await _let_go(trial, limits.reader)
    if (await trial.link.read()).complete:
        await trial.finish()
    else:
        require(waited, "it was cut before the limit")
        trial.outcome, trial.reached = "cut", True


async def stops_sending(limits: Limits, in_the_head: bool, target: orders.Target, job: Job) -> None:
    trial = job.trial("Stalled sender: gets a 408", orders.counting(job.random, target))
    trial.log_lines = int(not in_the_head)
    await trial.send(trial.head()[:-9] if in_the_head else trial.head() + trial.body[:9])
    async with asyncio.timeout(limits.sender + PATIENCE):
        status = (await trial.link.read()).status
    require(status == 408, f"it got {status}")
    trial.outcome, trial.reached = "error", True
