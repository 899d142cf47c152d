"""Scenarios that must know what the model is doing, or that kill a process."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import psutil

from bench.soak import orders, readers
from bench.soak.mix import relayed
from bench.soak.readers import require
from bench.soak.rig import QUEUE, SLOTS, eventually
from bench.soak.trial import Job, Trial

_ENDLESS = 800


async def _sent(job: Job, scenario: str, order: orders.Order) -> Trial:
    await (trial := job.trial(scenario, order)).send()
    return trial


def _left_before_a_token(line: dict[str, str]) -> bool:
    return line["outcome"] == "disconnected" and line.get("model") == "engine" and "first_token" not in line


async def full_queue(job: Job) -> None:
    """One request takes every slot, and others queue until one is refused. Most of them leave."""
    order = orders.counting(job.random, "engine", _ENDLESS, api="chat", streamed=True)
    order.extra["n"] = SLOTS
    hog = await _sent(job, "Disconnect: engine, in mid-stream", order)
    require(await hog.tokens_arrive(2 * SLOTS), "it has not begun")
    patient = await _sent(job, "Engine: waits in a full queue", orders.counting(job.random, "engine", streamed=True))
    await patient.head_arrives()
    leaving = [
        await _sent(job, "Disconnect: engine, while queued", orders.counting(job.random, "engine", streamed=False))
    ]
    while True:
        require(len(leaving) < SLOTS + QUEUE, "the queue has no limit")
        trial = await _sent(
            job, "Disconnect: engine, while queued", orders.counting(job.random, "engine", streamed=True)
        )
        if not await trial.head_arrives():
            break
        leaving.append(trial)
    gauges = await job.rig.serve.metrics()
    trial.scenario = "Engine: refused by a full queue"
    await trial.finish(may_fail=True)
    trial.reached = trial.status == 429
    require(trial.reached and gauges["queued_requests"] > 0, f"it got {trial.status} with {len(leaving)} queued")
    for trial in leaving:
        trial.reached = _left_before_a_token(await trial.leave())
    hog.reached = (await hog.leave())["outcome"] == "disconnected"
    patient.reached = (await patient.finish()).error is None


async def leaves_in_prefill(job: Job) -> None:
    worker = await job.rig.worker()
    order = orders.counting(job.random, "engine", _ENDLESS, streamed=True)
    prompt = "".join(job.random.choices("0123456789", k=900))
    trial = await _sent(job, "Disconnect: engine, in prefill", replace(order, prompt=prompt))
    require(await trial.head_arrives(), "it has not begun")
    spent = worker.cpu_times().user
    await eventually(lambda: worker.cpu_times().user > spent + 0.1, "the model is not reading the prompt")
    trial.reached = _left_before_a_token(await trial.leave())


async def every_slot(job: Job) -> None:
    """A slot that something still held would leave one choice waiting for another's end."""
    order = orders.counting(job.random, "engine", 8, api="completions", streamed=True)
    order.extra["n"] = SLOTS
    trial = await _sent(job, "Engine: every slot at once", order)
    received = await trial.link.read()
    require(received.status == 200 and received.complete, f"it got {received.status}")
    *chunks, done = readers.events(bytes(received.body))
    require(done is None, f"it ends in {done}")
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    texts = ["".join(choice["text"] for choice in choices if choice["index"] == index) for index in range(SLOTS)]
    require(texts == [order.answer.text] * SLOTS, f"the choices are {texts}")
    first_end = next(place for place, choice in enumerate(choices) if choice["finish_reason"])
    together = len({choice["index"] for choice in choices[:first_end]})
    require(together == SLOTS, f"only {together} of {SLOTS} slots can be used")
    trial.outcome, trial.reached = "exact", True


async def kills_the_loading_model(job: Job) -> None:
    """Each new worker is stopped where it stands. The first is killed, and clients leave while the second loads."""
    await job.kill_model(dead := await job.rig.worker())
    doomed = await _sent(job, "Killed model: while it loads", orders.counting(job.random, "engine"))
    (worker := await job.rig.worker(dead)).suspend()
    loading = not (await job.rig.serve.metrics())["model_memory_bytes"]
    with job.ledger.outage("model"):
        await job.kill_model(worker)
    doomed.reached = (await doomed.finish()).error is not None and loading

    patient = await _sent(job, "Engine: waits for the reload", orders.counting(job.random, "engine"))
    (worker := await job.rig.worker(worker)).suspend()
    try:
        name = "Disconnect: engine, while it loads"
        leaving = [await _sent(job, name, orders.counting(job.random, "engine")) for _ in range(4)]
        loading = not (await job.rig.serve.metrics())["model_memory_bytes"]
        for trial in leaving:
            trial.reached = _left_before_a_token(await trial.leave()) and loading
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.resume()
    patient.reached = (await patient.finish()).error is None and loading


async def kills_the_upstream(job: Job) -> None:
    """With requests open at every point, and more while it is away."""
    upstream, victims = job.rig.upstream, []
    for api in orders.PATHS:
        for at in ("headers", "middle", "end"):
            order = orders.prose(job.random, relayed(job), api=api)
            victims.append(victim := job.trial("Killed upstream: requests open", order, mishap="hold", at=at))
            await victim.send()
    await asyncio.gather(*(victim.upstream_says("hold") for victim in victims))
    with job.ledger.outage("upstream"):
        job.ledger.kills["upstream"] += 1
        await upstream.kill()
        try:
            for victim in victims:
                victim.reached = (await victim.finish()).error is not None
            for api in orders.PATHS:
                trial = await _sent(
                    job, "Killed upstream: while it is away", orders.prose(job.random, relayed(job), api=api)
                )
                await trial.finish()
                trial.reached = (await trial.logged()).get("error") == "upstream_unreachable"
        finally:
            await upstream.start()
