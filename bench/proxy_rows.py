"""The proxy beside LiteLLM's, in each API, recording, and under load."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench import peers
from bench.answers import without_pings
from bench.client import Client, Stream, drive, stream_together
from bench.errors import BenchError
from bench.processes import STOP_TIMEOUT_S, Server, free_port, scratch_home, serving
from bench.rounds import Comparison, Fact, Metric, compare
from bench.servers import OURS, proxied
from bench.source import WORDS, answer
from bench.streams import CHAT, MESSAGES, RESPONSES


@contextmanager
def source() -> Iterator[Server]:
    port = free_port()
    command = [sys.executable, "-m", "bench.source", str(port)]
    with scratch_home() as environment, serving("the source", "bench", command, port, environment) as server:
        yield server


def paced(chunks: int, rate: int) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": str(rate)}], "max_tokens": chunks}


def _check(streams: list[Stream], chunks: int) -> None:
    text = "".join(WORDS) * (chunks // len(WORDS))
    if lost := sum((stream.answer.text, stream.answer.finish_reason) != (text, "stop") for stream in streams):
        raise BenchError(f"{lost} of {len(streams)} streams came through wrong")


def _check_unchanged(streams: list[Stream], route: str, chunks: int) -> None:
    sent = without_pings(b"".join(answer(route, chunks).events))
    if changed := sum(without_pings(b"".join(data for _, data in stream.reads)) != sent for stream in streams):
        raise BenchError(f"{changed} of {len(streams)} streams came through changed")


@contextmanager
def _until_recorded(folder: Path, streams: int, chunks: int) -> Iterator[None]:
    """Wait until the block's streams are on disk, because writing them is part of their cost."""
    earlier = set(folder.iterdir())
    yield
    deadline = time.monotonic() + STOP_TIMEOUT_S
    while len(files := [each for each in folder.glob("[!.]*/upstream.sse") if each.parent not in earlier]) < streams:
        if time.monotonic() > deadline:
            raise BenchError(f"only {len(files)} of {streams} streams were recorded")
        time.sleep(0.05)
    if {file.read_bytes() for file in files} != {b"".join(answer(CHAT, chunks).events)}:
        raise BenchError("a recording is not what the upstream sent")


def _cpu_per_chunk(
    proxy: Server, _: int, route: str = CHAT, streams: int = 32, chunks: int = 200, records_to: Path | None = None
) -> list[float]:
    before = proxy.cpu_seconds()
    with _until_recorded(records_to, streams, chunks) if records_to else nullcontext():
        _, done = stream_together(proxy, [paced(chunks, 100)] * streams, route)
    spent = proxy.cpu_seconds() - before
    if route == CHAT:
        _check(done, chunks)
    else:
        _check_unchanged(done, route, chunks)
    return [spent / (streams * chunks) * 1e6]


def cpu(rounds: int, litellm: str) -> list[Comparison]:
    with source() as upstream, proxied(upstream) as ours, peers.litellm(upstream, litellm) as theirs:
        metric = Metric("Proxy CPU per chunk, 32 streams at 100 a second", "µs", {peers.LITELLM: 12})
        trials = {OURS: partial(_cpu_per_chunk, ours), peers.LITELLM: partial(_cpu_per_chunk, theirs)}
        return compare([metric], trials, range(1, rounds + 1))


def other_apis(rounds: int) -> list[Comparison]:
    """Relaying Responses and Messages, beside relaying chat. Each may cost half as much again."""
    peer, results = "its own relay of chat", []
    with source() as upstream, proxied(upstream, "--speaks=chat,responses,messages") as proxy:
        for name, route in ("Responses", RESPONSES), ("Messages", MESSAGES):
            metric = Metric(f"Proxy CPU per {name} event, 32 streams at 100 a second", "µs", {peer: 0.67})
            trials = {OURS: partial(_cpu_per_chunk, proxy, route=route), peer: partial(_cpu_per_chunk, proxy)}
            results += compare([metric], trials, range(1, rounds + 1))
    return results


def recording(rounds: int) -> list[Comparison]:
    """Relaying chat with --record, beside relaying it without. It may cost a quarter more."""
    peer = "itself, not recording"
    metric = Metric("Proxy CPU per recorded chunk, 32 streams at 100 a second", "µs", {peer: 0.8})
    with (
        TemporaryDirectory() as folder,
        source() as upstream,
        proxied(upstream, f"--record={folder}") as ours,
        proxied(upstream) as plain,
    ):
        trials = {OURS: partial(_cpu_per_chunk, ours, records_to=Path(folder)), peer: partial(_cpu_per_chunk, plain)}
        return compare([metric], trials, range(1, rounds + 1))


def load(streams: int = 1000, chunks: int = 50) -> Fact:
    async def flood(client: Client) -> tuple[list[Stream], float]:
        everyone, peak = asyncio.gather(*(client.stream(paced(chunks, 5)) for _ in range(streams))), 0.0
        while not everyone.done():
            peak = max(peak, client.server.megabytes())
            await asyncio.wait([everyone], timeout=0.25)
        return everyone.result(), peak

    with source() as upstream, proxied(upstream) as proxy:
        done, peak = drive(proxy, flood)
    _check(done, chunks)
    if max(stream.reads[0][0] for stream in done) > min(stream.reads[-1][0] for stream in done):
        raise BenchError("the streams were never all open at once")
    return Fact(f"Proxy, {streams:,} concurrent streams", f"None lost, {peak:.0f} MB at the peak")
