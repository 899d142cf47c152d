"""Faults that must cost a stream only a pause."""

import asyncio
from functools import partial

from bench.soak import orders
from bench.soak.judge import Received
from bench.soak.mix import relayed, text
from bench.soak.orders import Order
from bench.soak.readers import require
from bench.soak.rig import eventually
from bench.soak.trial import Job, Scenario, Trial, tokens_in

_MOST_CUTS = 3
# Bytes between two cuts. The shortest answers have about as many.
_LONGEST_LEG = 1500
# Enough to outlast a kill, and few enough for the model's counting to be sure.
_KILLED_TOKENS = 60
# No other request has this limit, so none passes for a retry of the one that crashed twice.
_DOOMED_TOKENS = 799


def _is_past(size: int, received: Received) -> bool:
    return len(received.body) > size


async def _cut_and_resumed(job: Job, source: str, order: Order) -> None:
    """The client loses all behind a seeded byte, and asks for the rest. Each connection is a trial of its own."""
    name = f"Cut connection: {source}, resumes"
    first = trial = job.trial(name, order)
    events = b""
    first.headers["tokenwire-stream-key"] = first.id
    await first.send()
    for _ in range(job.random.randint(1, _MOST_CUTS)):
        cut = len(events) + job.random.randrange(_LONGEST_LEG)
        received = await trial.link.read(partial(_is_past, cut))
        if received.status != 200 or not _is_past(cut, received):
            break
        events = b"".join(received.body[:cut].rpartition(b"\n\n")[:2])
        trial.scenario, trial.fault, trial.outcome, trial.reached = f"Cut connection: {source}", None, "left", True
        trial.close(reset=job.random.random() < 0.5)

        trial = job.trial(name, order)
        trial.began, trial.fault = first.began, "A cut connection"
        trial.headers |= {"tokenwire-stream-key": first.id, "tokenwire-stream-after": str(events.count(b"\n\n"))}
        await trial.send()
        trial.link.received.arrivals = received.arrivals
        if (await trial.link.read(lambda received: received.status)).status == 200:
            trial.link.received.body[:0] = events
    trial.reached = (await trial.finish()).error is None and trial is not first
    if trial.outcome == "error":
        # A kill beside it is the cause. The error is logged once, for the request that began the work.
        trial.fault, trial.outcome = None, "left"
        first.outcome = "error"


async def cut_from_the_engine(job: Job) -> None:
    order = orders.counting(job.random, "engine", job.random.randint(8, 16), streamed=True)
    await _cut_and_resumed(job, "engine", order)


async def cut_from_the_upstream(job: Job) -> None:
    order = job.random.choice((orders.prose, orders.calls))(job.random, relayed(job), streamed=True)
    await _cut_and_resumed(job, "upstream", order)


async def continued(job: Job) -> None:
    """The upstream counts and fails, and the model counts on.

    A failure that comes together with the first text is failed over instead, so this tries again.
    """
    api, mishap = job.random.choice(("chat", "responses", "messages")), job.random.choice(("die", "stop", "error"))
    for _ in range(5):
        order = orders.counting(job.random, "continuing", job.random.randint(20, 32), api=api, streamed=True)
        trial = job.trial("Alias: continues on the engine", order, mishap=mishap)
        trial.fault = "An upstream that fails in mid-answer"
        await trial.send()
        await trial.finish()
        if (await trial.logged()).get("continued_from") == "upstream":
            trial.reached = True
            return
        trial.fault = None


async def kills_the_model(job: Job) -> None:
    """With a stream in each API in the slots, and one request that is not streamed in the queue."""
    worker = await job.rig.worker()

    async def sent(api: str | None, *, streamed: bool) -> Trial:
        order = orders.counting(job.random, "engine", _KILLED_TOKENS, api=api, streamed=streamed)
        await (trial := job.trial("Killed model: requests open", order)).send()
        trial.fault = "A killed model" if streamed else None
        return trial

    victims = [await sent(api, streamed=True) for api in orders.PATHS]
    await asyncio.gather(*(victim.tokens_arrive() for victim in victims))
    victims.append(await sent(None, streamed=False))
    await victims[0].tokens_arrive(tokens_in(victims[0].link.received) + 3)  # Meanwhile it joins the queue.
    await asyncio.gather(job.kill_model(worker), *(victim.finish() for victim in victims))
    for victim in victims:
        victim.reached = (await victim.logged()).get("recovered") == "1"
        victim.fault = victim.fault if victim.reached else None


async def kills_the_model_twice(job: Job) -> None:
    worker, order = await job.rig.worker(), orders.counting(job.random, "engine", _DOOMED_TOKENS, streamed=True)
    await (trial := job.trial("Killed model: twice in one answer", order)).send()
    require(await trial.tokens_arrive(), "it has not begun")

    async def kill(arrivals: list[float]) -> None:
        await job.kill_model(worker)
        before = len(arrivals)
        await eventually(lambda: len(arrivals) > before + 2, "it has not gone on")
        await job.kill_model(await job.rig.worker(worker))

    _, reading = await asyncio.gather(kill(trial.link.received.arrivals), trial.finish(may_fail=True))
    trial.reached = "crashed twice" in (reading.error or "")
    require(trial.reached, f"it ended in {reading.error!r}")
    await text(job)


# Their shares of the two mixes.
ON_THE_ENGINE: dict[Scenario, int] = {cut_from_the_engine: 4, continued: 4}
ELSEWHERE: dict[Scenario, int] = {cut_from_the_upstream: 8}
