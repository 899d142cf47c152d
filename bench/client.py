"""The load client. It shares cores with the server, so it parses nothing while the clock runs."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import aiohttp

from bench.answers import Answer, parse_stream
from bench.errors import BenchError
from bench.processes import HEADERS, Server
from bench.streams import CHAT

REQUEST_TIMEOUT_S = 600

T = TypeVar("T")
_HAS_TOKEN = re.compile(rb'"(content|name|arguments)": ?"[^"]')


@dataclass
class Stream:
    sent: float = field(default_factory=time.perf_counter)
    reads: list[tuple[float, bytes]] = field(default_factory=list)

    @cached_property
    def answer(self) -> Answer:
        return parse_stream(b"".join(data for _, data in self.reads))

    @property
    def token_times(self) -> list[float]:
        return [moment for moment, data in self.reads if _HAS_TOKEN.search(data)]

    @property
    def first_token_seconds(self) -> float:
        if not self.token_times:
            raise BenchError(f"the answer is empty: {self.answer}")
        return self.token_times[0] - self.sent


@dataclass(frozen=True)
class Client:
    server: Server
    session: aiohttp.ClientSession

    async def stream(self, request: dict[str, Any], into: Stream | None = None, route: str = CHAT) -> Stream:
        stream = into or Stream()
        body = {**request, "model": self.server.model, "stream": True, "stream_options": {"include_usage": True}}
        async with self.session.post(f"{self.server.url}{route}", json=body, headers=HEADERS) as response:
            if response.status != 200:
                raise BenchError(f"HTTP {response.status}: {await response.text()}")
            async for data in response.content.iter_any():
                stream.reads.append((time.perf_counter(), data))
        return stream


def drive(server: Server, script: Callable[[Client], Awaitable[T]]) -> T:
    async def run() -> T:
        # llama-server drops a connection that is reused after a stream.
        connector = aiohttp.TCPConnector(force_close=True, limit=0)
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(REQUEST_TIMEOUT_S)) as http:
            return await script(Client(server, http))

    try:
        return asyncio.run(run())
    except (aiohttp.ClientError, TimeoutError) as error:
        raise BenchError(f"a request failed: {error!r}") from error


def stream_together(
    server: Server, requests: Sequence[dict[str, Any]], route: str = CHAT
) -> tuple[float, list[Stream]]:
    """Concurrent requests, and the seconds from the first one sent to the last byte received."""
    streams = drive(server, lambda client: asyncio.gather(*(client.stream(each, route=route) for each in requests)))
    return max(stream.reads[-1][0] for stream in streams) - streams[0].sent, streams
