"""One request from its first byte to its verdict, and the ledger of them all."""

import asyncio
import json
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from random import Random
from typing import Any, Literal

import psutil
from msgspec.structs import replace

from bench.soak.connection import Connection
from bench.soak.judge import TOKEN, Received, judge
from bench.soak.orders import PATHS, Order
from bench.soak.readers import Reading, Violation, require
from bench.soak.rig import Rig, eventually
from bench.soak.script import HEADER, Script

Outcome = Literal["exact", "error", "left", "cut"]
Victim = Literal["model", "upstream"]


def tokens_in(received: Received) -> int:
    return len(TOKEN.findall(received.body))


@dataclass
class Ledger:
    trials: list["Trial"] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)
    outages: dict[Victim, list[list[float]]] = field(default_factory=lambda: {"model": [], "upstream": []})
    kills: Counter[Victim] = field(default_factory=Counter)

    @contextmanager
    def outage(self, victim: Victim) -> Iterator[None]:
        """Requests that need the victim, and are open at some time within the block, may fail."""
        self.outages[victim].append(span := [time.monotonic(), math.inf])
        try:
            yield
        finally:
            span[1] = time.monotonic()


class Trial:
    def __init__(self, job: "Job", scenario: str, order: Order, script: Script | None, request_id: str) -> None:
        self.id = request_id
        self.scenario = scenario
        self.order = order
        self.server = job.rig.proxy if order.target == "proxy" else job.rig.serve
        self.body = json.dumps(order.fields(), ensure_ascii=False).encode()
        self.headers = {"host": "localhost", "x-request-id": self.id} | ({HEADER: script.packed()} if script else {})
        self.reached = False
        """There is evidence that the scenario took place as it is named."""
        self.fault: str | None = None
        """What struck it in mid-stream, if it should recover from that."""
        self.pause = 0.0
        """Its longest wait between two tokens, in seconds."""
        self.outcome: Outcome | None = None
        self.log_lines = 1
        self.connection: Connection | None = None
        self._job = job
        self.began = time.monotonic()

    @property
    def link(self) -> Connection:
        assert self.connection
        return self.connection

    def head(self) -> bytes:
        headers = {"content-length": len(self.body), **self.headers}
        lines = [f"POST {PATHS[self.order.api]} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode()

    async def send(self, data: bytes | None = None, *, narrow: bool = False) -> None:
        """The whole request, unless `data` stands for it. Most go on a kept connection."""
        self._job.latest = self
        if self.server.idle and not narrow and self._job.random.random() < 0.8:
            self.connection = self.server.idle.pop(0)
        else:
            self.connection = Connection(narrow=narrow)
            await self.connection.open(self.server.port)
        await self.connection.send(self.head() + self.body if data is None else data)

    async def head_arrives(self) -> bool:
        """Whether a stream has begun, and is still open."""
        received = await self.link.read(lambda received: received.status)
        return received.status == 200 and not received.complete

    async def tokens_arrive(self, count: int = 1) -> bool:
        """Whether so many have come, and the stream is still open."""
        received = await self.link.read(lambda received: tokens_in(received) >= count)
        return tokens_in(received) >= count and not received.complete

    async def finish(self, *, may_fail: bool = False) -> Reading:
        """Read to the end, and judge. An error needs `may_fail`, or an outage of what the request needed."""
        self._job.latest = self
        received = await self.link.read()
        self.status, order = received.status, self.order
        self.pause = max((later - earlier for earlier, later in pairwise(received.arrivals)), default=0)
        # Both aliases outlive the upstream, but only one does in mid-stream.
        needed = {target: ["model"] for target in ("engine", "alias", "continuing")}
        needed["alias"] += ["upstream"] if self.status == 200 else []
        struck = any(map(self.overlaps, needed.get(order.target, ["upstream"])))
        # An upstream that is killed just after its finish has given a whole answer, but no usage.
        uncounted = order.target != "engine" and self.overlaps("upstream")
        known = replace(order.answer, tokens=None) if uncounted else order.answer
        reading = judge(received, order.api, order.streamed, known)
        explained = may_fail or (struck and self.status in (200, 500, 502, 503))
        require(reading.error is None or explained, f"no fault explains {self.status}, {reading.error!r}")
        self.outcome = "exact" if reading.error is None else "error"
        if len(self.server.idle) < 8 and received.headers.get("connection") != "close" and self.status != 413:
            self.link.received = Received()
            self.server.idle.append(self.link)
            self.connection = None
        self.close()
        return reading

    async def leave(self) -> dict[str, str]:
        """Hang up, politely or with a reset. Returns the request's log line."""
        self.outcome = "left"
        self.close(reset=self._job.random.random() < 0.5)
        return await self.logged() if self.log_lines else {}

    def close(self, *, reset: bool = False) -> None:
        if self.connection:
            self.connection.close(reset=reset)
            self.connection = None

    def overlaps(self, victim: Victim) -> bool:
        return any(self.began <= end for _, end in self._job.ledger.outages[victim])

    async def logged(self) -> dict[str, str]:
        self._job.latest = self
        return (await eventually(lambda: self.server.log.requests.get(self.id), "it has no log line"))[0]

    async def upstream_says(self, word: str) -> bool:
        """False if the upstream was killed before it could."""
        self._job.latest, said = self, self._job.rig.upstream.said
        await eventually(lambda: (word, self.id) in said or self.overlaps("upstream"), f"upstream has not said {word}")
        return (word, self.id) in said


class Job:
    """One run of a scenario. Its choices depend on its seed alone, and not on what runs beside it."""

    def __init__(self, rig: Rig, ledger: Ledger, seed: str) -> None:
        self.rig = rig
        self.ledger = ledger
        self.random = Random(seed)
        self.latest: Trial | None = None
        self._seed = seed
        self._trials: list[Trial] = []

    def trial(self, scenario: str, order: Order, **delivery: Any) -> Trial:
        """`delivery` has the fields of the upstream's `Script`."""
        request_id = f"{self._seed}.{len(self._trials)}"
        script = None if order.target == "engine" else Script(request_id, order.answer, **delivery)
        self._trials.append(trial := Trial(self, scenario, order, script, request_id))
        self.ledger.trials.append(trial)
        return trial

    async def kill_model(self, worker: psutil.Process) -> None:
        self.ledger.kills["model"] += 1
        worker.kill()
        await eventually(lambda: not worker.is_running(), "the model's process has not been reaped")
        await self.rig.serve.metrics()  # The server has had a turn in which to notice.

    async def run(self, scenario: "Scenario", seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                await scenario(self)
        except (Violation, OSError) as error:
            problem = f"it hung for {seconds:g} s" if isinstance(error, TimeoutError) else error
            self.ledger.violations.append(f"{self._subject() or self._seed}: {problem}")
        finally:
            for trial in self._trials:
                trial.close()

    def _subject(self) -> str | None:
        if not (trial := self.latest):
            return None
        shape = f"{trial.order.api} {'stream' if trial.order.streamed else 'answer'} from {trial.order.target}"
        return f"{trial.scenario} ({trial.id}, {shape})"


Scenario = Callable[[Job], Awaitable[None]]
