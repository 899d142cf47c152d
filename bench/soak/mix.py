"""Scenarios of one request each, which run side by side in any order."""

from functools import partial

from bench.soak import orders
from bench.soak.orders import Order, Target
from bench.soak.readers import require
from bench.soak.rig import CONTEXT
from bench.soak.script import CALL_QUIRKS, HEADER, TEXT_QUIRKS, Mishap, Point
from bench.soak.trial import Job, Scenario, Trial


def relayed(job: Job) -> Target:
    return job.random.choice(("proxy", "proxy", "upstream"))


def _anywhere(job: Job) -> Target:
    return job.random.choice(("engine", "proxy"))


async def _plainly(trial: Trial) -> None:
    await trial.send()
    trial.reached = (await trial.finish()).error is None


async def text(job: Job) -> None:
    await _plainly(job.trial("Engine: text", orders.counting(job.random, "engine")))


async def schema(job: Job) -> None:
    await _plainly(job.trial("Engine: JSON schema", orders.constant(job.random, "engine")))


async def tool(job: Job) -> None:
    await _plainly(job.trial("Engine: tool call", orders.forced_call(job.random, "engine")))


async def clean(job: Job) -> None:
    order = job.random.choice((orders.prose, orders.prose, orders.calls, orders.constant))(job.random, relayed(job))
    await _plainly(job.trial("Upstream: clean answer", order))


async def repaired(job: Job) -> None:
    quirk = job.random.choice(TEXT_QUIRKS + CALL_QUIRKS)
    order = (orders.calls if quirk in CALL_QUIRKS else orders.prose)(job.random, relayed(job), streamed=True)
    if quirk.startswith("role") and order.api == "completions":
        order.api = "chat"
    await _plainly(trial := job.trial("Upstream: faulty stream, repaired", order, quirk=quirk))
    trial.reached &= quirk in (await trial.logged()).get("rules", "")


async def alias(job: Job) -> None:
    await _plainly(trial := job.trial("Alias: first model answers", orders.counting(job.random, "alias")))
    trial.reached &= (await trial.logged()).get("model") == "upstream"


async def failover(job: Job) -> None:
    order, mishap = orders.counting(job.random, "alias"), job.random.choice(("die", "refuse"))
    await _plainly(trial := job.trial("Alias: fails over to the engine", order, mishap=mishap, at="headers"))
    trial.reached &= await trial.upstream_says(mishap) and (await trial.logged()).get("passed_over") == "upstream"


async def _failing(name: str, mishap: Mishap, at: Point, job: Job, order: Order | None = None) -> None:
    order = order or orders.prose(job.random, relayed(job), streamed=True if mishap == "error" else None)
    trial = job.trial(f"Upstream: {name}", order, mishap=mishap, at=at)
    await trial.send()
    reading = await trial.finish(may_fail=True)
    require(reading.error, "a broken answer looks complete")
    trial.reached = await trial.upstream_says(mishap) and (not order.tool or bool(reading.calls))


async def dies_in_a_call(job: Job) -> None:
    await _failing("dies in a tool call", "die", "middle", job, orders.calls(job.random, relayed(job), streamed=True))


async def malformed(job: Job) -> None:
    target = _anywhere(job)
    trial = job.trial("Malformed or oversized body", orders.counting(job.random, target))
    trial.headers.pop(HEADER, None)
    good, status = trial.body, 400
    trial.body = job.random.choice(
        (
            good[: job.random.randrange(len(good))],
            good + b"}",
            good.replace(b"Count", b"\xff\xfe\xfd"),
            b"[" + good + b"]",
            b'{"model":"engine","x":' + b"[" * 5000 + b"]" * 5000 + b"}",
            b'{"model":"engine","messages":7,"input":7,"prompt":{}}',
            job.random.randbytes(job.random.choice((9, 100_000))),
        )
    )
    if job.random.random() < 0.1:
        trial.headers["content-length"], status = str(2**27), 413
        trial.body = b"{"
    elif target == "engine" and job.random.random() < 0.1:
        trial.body = good.replace(b"Count", b"Count " * CONTEXT * 2)
    await trial.send()
    await trial.finish(may_fail=True)
    trial.reached = trial.status == status
    # A relayed body is the upstream's to refuse, and a prompt is measured by a model that is loaded.
    require(trial.reached or trial.overlaps("model" if target == "engine" else "upstream"), f"it got {trial.status}")


async def leaves_in_the_head(job: Job) -> None:
    trial = job.trial("Disconnect: in the head", orders.counting(job.random, _anywhere(job)))
    head, trial.log_lines = trial.head(), 0
    await trial.send(head[: job.random.randrange(1, len(head) - 2)])
    await trial.server.metrics()  # By its answer to a later connection, the server has read this one.
    trial.reached = trial.server.holds(trial.link)
    await trial.leave()


async def leaves_in_the_body(job: Job) -> None:
    trial = job.trial("Disconnect: in the body", orders.counting(job.random, _anywhere(job)))
    trial.headers["expect"] = "100-continue"
    await trial.send(trial.head())
    asked_for = (await trial.link.read(lambda received: received.status)).status == 100
    await trial.link.send(trial.body[: job.random.randrange(len(trial.body))])
    trial.reached = (await trial.leave())["status"] == "499" and asked_for


async def leaves_the_engine(job: Job) -> None:
    trial = job.trial("Disconnect: engine, in mid-stream", orders.counting(job.random, "engine", 800, streamed=True))
    await trial.send()
    if not await trial.tokens_arrive(job.random.randint(1, 4)):
        await trial.finish()
    else:
        trial.reached = (await trial.leave())["outcome"] == "disconnected"


async def leaves_the_engine_late(job: Job) -> None:
    """This races with the end on purpose, and tries again when the end wins."""
    for _ in range(5):
        order = orders.counting(job.random, "engine", 6, streamed=True)
        await (trial := job.trial("Disconnect: engine, just before the end", order)).send()
        if await trial.tokens_arrive(job.random.randint(4, 5)):
            await trial.leave()
            trial.reached = True
            return
        await trial.finish()


async def _leaves_the_upstream(name: str, at: Point, job: Job) -> None:
    order = orders.prose(job.random, relayed(job))
    trial = job.trial(f"Disconnect: upstream, {name}", order, mishap="hold", at=at)
    await trial.send()
    held = await trial.upstream_says("hold")
    if held and order.streamed and at != "headers":
        await trial.tokens_arrive()
    trial.reached = (await trial.leave())["outcome"] == "disconnected" and held
    await trial.upstream_says("ended")


# Each with its share of the mix. Those that may need the model keep apart, because there is less room for them.
ON_THE_ENGINE: dict[Scenario, int] = {
    text: 20,
    schema: 6,
    tool: 2,
    alias: 4,
    failover: 4,
    leaves_the_engine: 5,
    leaves_the_engine_late: 4,
}
ELSEWHERE: dict[Scenario, int] = {
    clean: 30,
    repaired: 25,
    partial(_failing, "refuses with 429 or 5xx", "refuse", "headers"): 3,
    partial(_failing, "dies before its headers", "die", "headers"): 3,
    partial(_failing, "dies in an event", "die", "middle"): 4,
    dies_in_a_call: 4,
    partial(_failing, "ends its body early", "stop", "middle"): 3,
    partial(_failing, "sends an error event", "error", "middle"): 3,
    malformed: 10,
    leaves_in_the_head: 1,
    leaves_in_the_body: 4,
    partial(_leaves_the_upstream, "before its headers", "headers"): 3,
    partial(_leaves_the_upstream, "in mid-stream", "middle"): 3,
    partial(_leaves_the_upstream, "just before the end", "end"): 3,
}
