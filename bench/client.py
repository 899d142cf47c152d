"""The load client. It shares cores with the server, so it parses nothing while the clock runs."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp

from bench.answers import Answer, parse_stream
from bench.errors import BenchError
from bench.servers import Server

REQUEST_TIMEOUT_S = 600


@dataclass(frozen=True)
class Burst:
    """Concurrent requests, timed from the first one sent to the last byte received."""

    seconds: float
    answers: list[Answer]


def stream_together(server: Server, requests: Sequence[dict[str, Any]]) -> Burst:
    try:
        seconds, streams = asyncio.run(_send_all(server, requests))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise BenchError(f"a request failed: {error!r}") from error
    return Burst(seconds, [parse_stream(stream) for stream in streams])


async def _send_all(server: Server, requests: Sequence[dict[str, Any]]) -> tuple[float, list[bytes]]:
    # llama-server drops a connection that is reused after a stream.
    connector = aiohttp.TCPConnector(force_close=True, limit=0)
    timeout = aiohttp.ClientTimeout(total=REQUEST_TIMEOUT_S)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        start = time.perf_counter()
        streams = await asyncio.gather(*(_send(session, server, request) for request in requests))
        return time.perf_counter() - start, streams


async def _send(session: aiohttp.ClientSession, server: Server, request: dict[str, Any]) -> bytes:
    body = {**request, "model": server.model, "stream": True, "stream_options": {"include_usage": True}}
    async with session.post(f"{server.url}/chat/completions", json=body) as response:
        content = await response.read()
    if response.status != 200:
        raise BenchError(f"HTTP {response.status}: {content.decode(errors='replace')}")
    return content
