"""What a bystander suffers, and how much memory a server takes, while heavy requests are sent to it."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psutil
from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector

from bench.soak import bulk
from bench.soak.heavy import Scene, Sender, ask
from bench.soak.orders import PATHS
from bench.soak.readers import Violation, require
from bench.soak.rig import CONTEXT, Rig, Server, assembled

_SAMPLE_SECONDS = 0.05
_PAUSE_SECONDS = 0.2
_SCENE_SECONDS = 120
# A server is killed at this many times its limit, before it takes the machine with it.
_RUNAWAY = 3


@dataclass(frozen=True)
class Limits:
    gap_seconds: float = 1
    megabytes: float = 1000
    aftermath_seconds: float = 1.5
    """How long the watch goes on after a scene, for work that outlives its caller."""


@dataclass
class Measured:
    scene: Scene
    outcomes: Counter[str] = field(default_factory=Counter)
    gap_seconds: float = 0
    megabytes: float = 0
    """The peak of the server and its children, less the model's process at rest."""


@dataclass
class Result:
    scenes: list[Measured] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)


class _Bystander:
    """Streams and sends small requests, to the upstream and to the model where there is one."""

    def __init__(self, session: ClientSession, root: str, has_model: bool) -> None:
        self._session = session
        self._root = root
        self._worst_gap = 0.0
        self._waiting_since: dict[object, float] = {}
        self._long = [partial(self._stream, "chat", "upstream", ticks=10**6)]
        self._small = [partial(self._stream, api, "upstream") for api in ("chat", "responses")]
        if has_model:
            self._long.append(partial(self._stream, "chat", "engine", max_tokens=CONTEXT // 2, ignore_eos=True))
            self._small.append(partial(self._stream, "chat", "engine", max_tokens=1))

    @property
    def worst_gap(self) -> float:
        """The longest wait for an event, counting those that are still going on."""
        return max([self._worst_gap, *(time.monotonic() - since for since in self._waiting_since.values())])

    async def warm_up(self) -> None:
        """First requests load modules and fill caches, which is no heavy request's doing."""
        await asyncio.gather(*(request() for request in self._small))
        self._worst_gap = 0

    async def run(self) -> None:
        async def repeat(request: Callable[[], Awaitable[None]]) -> None:
            while True:
                await request()
                await asyncio.sleep(_PAUSE_SECONDS)

        async with asyncio.TaskGroup() as group:
            for request in self._long + self._small:
                group.create_task(repeat(request))

    async def _stream(self, api: str, model: str, ticks: int = 1, **fields: object) -> None:
        body, headers = ask(api, model, stream=True, **fields), {bulk.HEADER: f"ticks {ticks}"}
        self._waiting_since[key := object()] = time.monotonic()
        try:
            async with self._session.post(self._root + PATHS[api], json=body, headers=headers) as response:
                require(response.status == 200, f"the bystander got a {response.status} from {model}")
                last = b""
                async for line in response.content:
                    if line.startswith(b"data:"):
                        self._worst_gap, self._waiting_since[key], last = self.worst_gap, time.monotonic(), line
            require(b"[DONE]" in last or b'"response.completed"' in last, f"the bystander's stream ends {last[:200]!r}")
        finally:
            self._worst_gap = self.worst_gap
            del self._waiting_since[key]


def _megabytes(*processes: psutil.Process) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e6


async def _watch_memory(server: Server, model_megabytes: float, measured: Measured, limits: Limits) -> None:
    while True:
        family = [server.process, *server.process.children(recursive=True)]
        measured.megabytes = max(measured.megabytes, _megabytes(*family) - model_megabytes)
        if measured.megabytes > _RUNAWAY * max(limits.megabytes, Limits.megabytes):
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            raise Violation(f"{server.name} was killed for its memory")
        await asyncio.sleep(_SAMPLE_SECONDS)


async def _play(rig: Rig, measured: Measured, model_megabytes: float, limits: Limits) -> list[str]:
    """Play one scene, and return its complaints."""
    server, complaints = getattr(rig, measured.scene.server), []
    has_model = server is rig.serve
    async with ClientSession(connector=TCPConnector(limit=0), timeout=ClientTimeout()) as session:
        sender = Sender(session, rig, server)
        bystander = _Bystander(session, sender.root, has_model)
        try:
            async with asyncio.timeout(_SCENE_SECONDS), asyncio.TaskGroup() as group:
                await bystander.warm_up()
                memory = _watch_memory(server, model_megabytes if has_model else 0, measured, limits)
                watchers = [group.create_task(bystander.run()), group.create_task(memory)]
                await asyncio.sleep(_PAUSE_SECONDS)
                await measured.scene.action(sender)
                await asyncio.sleep(limits.aftermath_seconds)
                for watcher in watchers:
                    watcher.cancel()
        except* TimeoutError:
            complaints.append(f"it has not ended after {_SCENE_SECONDS} s")
        except* (Violation, ClientError, psutil.Error) as errors:
            complaints.append(_first(errors))
    measured.outcomes, measured.gap_seconds = sender.outcomes, bystander.worst_gap
    if measured.gap_seconds > limits.gap_seconds:
        complaints.append(f"the bystander waited {measured.gap_seconds:.2f} s")
    if measured.megabytes > limits.megabytes:
        complaints.append(f"{server.name} took {measured.megabytes:,.0f} MB beyond the model")
    return complaints


def _first(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _first(error.exceptions[0])
    return str(error) if isinstance(error, Violation) else repr(error)


async def _stop(server: Server) -> list[str]:
    """Send SIGTERM, and return the complaints about the server's end and its log."""
    children = server.process.children(recursive=True) if server.child.returncode is None else []
    await server.stop()
    complaints = [f"{server.name} logged a traceback"] if any("Traceback" in line for line in server.log.other) else []
    if status := server.child.returncode:
        complaints.append(f"SIGTERM did not end {server.name} cleanly: its status is {status}")
    for child in psutil.wait_procs(children, timeout=2)[1]:
        with suppress(psutil.NoSuchProcess):
            if child.status() != psutil.STATUS_ZOMBIE:
                complaints.append(f"a child outlived {server.name}")
                child.kill()
    return complaints


async def watch(
    result: Result, scenes: Sequence[Scene], program: Sequence[str], model_file: Path, threads: int, limits: Limits
) -> None:
    """Play the scenes in turn on new servers, and add to `result`."""
    async with assembled(program, model_file, threads) as rig:
        model_megabytes = _megabytes(await rig.worker())
        for scene in scenes:
            result.scenes.append(measured := Measured(scene))
            complaints = await _play(rig, measured, model_megabytes, limits)
            result.violations += [f"{scene.name}: {complaint}" for complaint in complaints]
        for server in rig.servers:
            result.violations += [f"After “{scenes[-1].name}”: {complaint}" for complaint in await _stop(server)]
