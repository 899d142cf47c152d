"""Building grammars in child processes, where a schema that costs too much can be stopped.

Every grammar gets a short try in the quick lane. One that needs more starts again in the slow lane, so an ordinary
schema never waits for a long build.
"""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from tokenwire.core.errors import ApiError, shutting_down
from tokenwire.local.grammar.messages import Built, OverBudget, Refused
from tokenwire.local.grammar.turn import Grammar, GrammarSpec, schema_error

MAX_BUILD_SECONDS = 10
MAX_BUILD_MEMORY = 256 * 2**20

_QUICK_SECONDS = 0.1
_QUICK_MEMORY = 64 * 2**20
_SLOW_NICENESS = 5
# An agent sends the same tools on every turn.
_CACHED_GRAMMARS = 16

Reply = Built | Refused | OverBudget


class _Lane:
    """One grammar process, which starts when it is needed and builds one grammar at a time."""

    def __init__(self, cpu_seconds: float, memory: int, niceness: int = 0) -> None:
        self._command = (sys.executable, "-P", "-m", __package__, str(cpu_seconds), str(memory))
        self._niceness = niceness
        self._process: Process | None = None
        self._tickets: dict[asyncio.Event, int] = {}
        """The size of each spec that is waiting or being built. Only that one's event is set."""

    @asynccontextmanager
    async def reserved(self, size: int) -> AsyncIterator[None]:
        """Wait until the lane is free for a spec of `size` bytes, and hold it."""
        ticket = asyncio.Event()
        if not self._tickets:
            ticket.set()
        self._tickets[ticket] = size
        try:
            await ticket.wait()
            yield
        finally:
            del self._tickets[ticket]
            if ticket.is_set() and self._tickets:
                self._next_ticket().set()

    def _next_ticket(self) -> asyncio.Event:
        """Choose the shortest spec. The others count as a little shorter from then on, so none waits for ever."""
        chosen = min(self._tickets, key=self._tickets.__getitem__)
        self._tickets = {ticket: size * 9 // 10 for ticket, size in self._tickets.items()}
        return chosen

    async def build(self, spec: bytes) -> Reply:
        if self._process is None or self._process.returncode is not None:
            self._process = await self._start()
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        try:
            stdin.write(spec + b"\n")
            return msgspec.json.decode(await stdout.readuntil(), type=Reply)
        except asyncio.IncompleteReadError:
            await self.stop()
            raise ApiError("The process that builds grammars ended. Try again.", status=503, retry_after=1) from None
        except BaseException:
            await self.stop()
            raise

    async def _start(self) -> Process:
        process = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            limit=MAX_BUILD_MEMORY,
            start_new_session=True,  # Ctrl-C is for the server to handle.
        )
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + self._niceness)
        return process

    async def stop(self) -> None:
        """End the process, and any build in it."""
        process, self._process = self._process, None
        if process and process.stdin:
            process.stdin.close()
            await process.wait()


class GrammarBuilder:
    def __init__(self) -> None:
        self._quick = _Lane(_QUICK_SECONDS, _QUICK_MEMORY)
        self._slow = _Lane(MAX_BUILD_SECONDS, MAX_BUILD_MEMORY, _SLOW_NICENESS)
        self._cache: OrderedDict[bytes, Grammar] = OrderedDict()
        self._builds: set[asyncio.Task[Grammar]] = set()
        self._interrupted = False

    async def build(self, spec: GrammarSpec) -> Grammar:
        """The grammar for `spec`, or an `ApiError` that says why there is none. Cancelling this ends the build."""
        if self._interrupted:
            raise shutting_down()
        # A task of its own, so that `interrupt` can cancel the build and not its caller.
        task = asyncio.create_task(self._build(spec))
        self._builds.add(task)
        task.add_done_callback(self._builds.discard)
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled():
            raise shutting_down()
        return task.result()

    def interrupt(self) -> None:
        """Fail every build, now or later, because the server is shutting down."""
        self._interrupted = True
        for task in self._builds:
            task.cancel()

    async def stop(self) -> None:
        """End the processes. A later build starts them again."""
        await asyncio.gather(*self._builds, self._quick.stop(), self._slow.stop(), return_exceptions=True)

    async def _build(self, spec: GrammarSpec) -> Grammar:
        encoded = msgspec.json.encode(spec)
        key = sha256(encoded).digest()
        for lane in (self._quick, self._slow):
            if key not in self._cache:
                async with lane.reserved(len(encoded)):
                    # A request with the same spec may have been ahead in the lane.
                    if key not in self._cache:
                        self._keep(key, await lane.build(encoded), slow=lane is self._slow)
        if key not in self._cache:
            budget = f"{MAX_BUILD_SECONDS} seconds or {MAX_BUILD_MEMORY // 2**20} MiB"
            raise schema_error(spec.param, f"compiling this request's schemas takes more than {budget}")
        self._cache.move_to_end(key)
        return self._cache[key]

    def _keep(self, key: bytes, reply: Reply, *, slow: bool) -> None:
        match reply:
            case Refused(message, param):
                raise ApiError(message, param=param, code="invalid_json_schema")
            case Built(grammar):
                self._cache[key] = replace(grammar, slow=slow)
                if len(self._cache) > _CACHED_GRAMMARS:
                    self._cache.popitem(last=False)
