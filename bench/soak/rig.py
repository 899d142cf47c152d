"""The processes under test, and the scripted upstream behind them."""

import asyncio
import json
import re
import signal
import socket
import sys
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import psutil
from prometheus_client.parser import text_string_to_metric_families

from bench.errors import BenchError
from bench.processes import HOST, STOP_TIMEOUT_S, scratch_home
from bench.soak.connection import Connection
from bench.soak.readers import Violation

SLOTS, QUEUE, CONTEXT = 4, 12, 1024
# For what should take a moment. It is far below the 60 s for which a stalled reader may hold something up.
PATIENCE = 30.0
# Ended streams are kept this long, and many of them would pass for a leak.
_GRACE_SECONDS = 10

T = TypeVar("T")
_FIELD = re.compile(r'(\w+)=("(?:\\.|[^"\\])*"|\S+)')
# The model's cache of conversations is in use, but too small to pass for a leak.
# Without a cooldown, every request to an alias meets the upstream and its own fault there.
_CONFIG = """
[server]
cooldown = 0
resume_grace = {grace}

[models.engine]
source = {source}
threads = {threads}
parallel = {slots}
queue = {queue}
context = {context}
cache_ram = "4MiB"
preload = true

[models.upstream]
url = "{url}"
model = "scripted"

[aliases]
alias = ["upstream", "engine"]
continuing = {{ models = ["upstream", "engine"], continuation = true }}
"""


async def eventually(look: Callable[[], T], complaint: str, patience: float = PATIENCE, pause: float = 0.02) -> T:
    """What `look` gives once that is true."""
    deadline = time.monotonic() + patience
    while not (found := look()):
        if time.monotonic() > deadline:
            raise Violation(f"{complaint} after {patience:g} s")
        await asyncio.sleep(pause)
    return found


async def _stop(process: asyncio.subprocess.Process, signal_number: int) -> None:
    with suppress(ProcessLookupError):
        process.send_signal(signal_number)
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), STOP_TIMEOUT_S)
    with suppress(ProcessLookupError):
        process.kill()
    await process.wait()


class Log:
    def __init__(self) -> None:
        self.requests: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
        """The fields of each line, by its request's id."""
        self.other: list[str] = []

    def add(self, line: str) -> None:
        if re.match(r"\S+ [A-Z]+ id=", line):
            fields = dict(_FIELD.findall(line))
            self.requests[fields["id"]].append(fields)
        else:
            self.other.append(line)


class Server:
    """`tokenwire serve` or `tokenwire proxy`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.log = Log()
        self.idle: list[Connection] = []

    async def start(self, command: Sequence[str], environment: dict[str, str], stack: AsyncExitStack) -> None:
        pipe = asyncio.subprocess.PIPE
        self.child = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe, env=environment)
        assert self.child.stdout and self.child.stderr
        self._following = asyncio.create_task(self._follow(self.child.stderr))
        stack.push_async_callback(self.stop)
        if not (found := re.search(rb" at http://\S+:(\d+)", await self.child.stdout.readline())):
            await self.stop()
            raise BenchError("\n".join([f"{self.name} did not start:", *self.log.other]))
        self.port, self.process = int(found[1]), psutil.Process(self.child.pid)

    async def stop(self) -> None:
        self.close_idle()
        await _stop(self.child, signal.SIGTERM)
        await self._following

    def close_idle(self) -> None:
        while self.idle:
            self.idle.pop().close()

    async def _follow(self, stderr: asyncio.StreamReader) -> None:
        async for line in stderr:
            self.log.add(line.decode(errors="replace").rstrip())

    async def metrics(self) -> Counter[str]:
        """Each sample's name without `tokenwire_`, summed over its labels."""
        connection, sums = Connection(), Counter[str]()
        try:
            await connection.open(self.port)
            await connection.send(b"GET /metrics HTTP/1.1\r\nhost: localhost\r\n\r\n")
            text = (await connection.read()).body.decode()
        finally:
            connection.close()
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                sums[sample.name.removeprefix("tokenwire_")] += int(sample.value)
        return sums

    def holds(self, connection: Connection) -> bool:
        ends = [(each.laddr, each.raddr) for each in self.process.net_connections()]
        return ((HOST, self.port), (HOST, connection.port)) in ends


class Upstream:
    def __init__(self, port: int) -> None:
        self.port = port
        self.up = asyncio.Event()
        self.open = Counter[str]()
        self.said: dict[tuple[str, str], list[str]] = {}
        """The rest of each line that it printed, by the first word and the request's id."""

    async def start(self) -> None:
        command = (sys.executable, "-m", "bench.soak.upstream", str(self.port))
        root = Path(__file__).parents[2]
        self._child = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, cwd=root)
        assert self._child.stdout
        self._following = asyncio.create_task(self._follow(self._child.stdout))
        await eventually(self.up.is_set, "the scripted upstream has not started")

    async def kill(self) -> None:
        self.up.clear()
        await _stop(self._child, signal.SIGKILL)
        await self._following
        self.open.clear()

    async def _follow(self, stdout: asyncio.StreamReader) -> None:
        async for line in stdout:
            word, request_id, *rest = line.decode().split()
            if word == "listening":
                self.up.set()
            self.said[word, request_id] = rest
            self.open += Counter({request_id: {"began": 1, "ended": -1}.get(word, 0)})


@dataclass
class Rig:
    upstream: Upstream
    home: Path
    serve: Server = field(default_factory=lambda: Server("serve"))
    proxy: Server = field(default_factory=lambda: Server("proxy"))

    @property
    def servers(self) -> tuple[Server, Server]:
        return self.serve, self.proxy

    async def worker(self, other_than: psutil.Process | None = None) -> psutil.Process:
        def look() -> list[psutil.Process]:
            # The server waits for its child's exec, so stopping one before that would stop both.
            with suppress(psutil.NoSuchProcess):
                children = (child for child in self.serve.process.children() if child != other_than)
                return [child for child in children if "tokenwire.local.engine" in child.cmdline()]
            return []

        return (await eventually(look, "the model has no new process"))[0]


def _write_config(folder: str, model_file: Path, threads: int, url: str) -> Path:
    path, source = Path(folder, "tokenwire.toml"), json.dumps(str(model_file), ensure_ascii=False)
    sizes = {"slots": SLOTS, "queue": QUEUE, "context": CONTEXT, "grace": _GRACE_SECONDS}
    text = _CONFIG.format(source=source, threads=threads, url=url, **sizes)
    path.write_text(text, encoding="utf-8")
    return path


@asynccontextmanager
async def assembled(program: Sequence[str], model_file: Path, threads: int) -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        environment = stack.enter_context(scratch_home())
        # The port stays ours while the upstream is dead, so that no request can reach a stranger there.
        reserved = stack.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reserved.bind((HOST, 0))
        rig = Rig(Upstream(reserved.getsockname()[1]), Path(environment["HOME"]))
        url = f"http://{HOST}:{rig.upstream.port}/v1"
        config = _write_config(environment["HOME"], model_file, threads, url)
        stack.push_async_callback(rig.upstream.kill)
        await rig.upstream.start()
        await rig.serve.start([*program, "serve", f"--config={config}", "--port=0"], environment, stack)
        grace = f"--resume-grace={_GRACE_SECONDS}"
        await rig.proxy.start([*program, "proxy", url, "--port=0", grace], environment, stack)
        yield rig
