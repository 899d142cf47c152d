"""The scripted upstream's answers for the heavy scenes. A request's header names one, and its size."""

import asyncio
import gzip
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from aiohttp import web

HEADER = "x-soak-bulk"
TICK_SECONDS = 0.02
_PIECE = 2**16
_HEAD = {"id": "chatcmpl-bulk", "created": 1700000000, "model": "scripted"}


def _chunk(delta: dict[str, Any], finish: str | None = None) -> bytes:
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return b"data: %b\n\n" % json.dumps({**_HEAD, "object": "chat.completion.chunk", "choices": choices}).encode()


_OPENING, _ENDING = _chunk({"role": "assistant", "content": ""}), _chunk({}, "stop") + b"data: [DONE]\n\n"


async def _ticks(count: int) -> AsyncIterator[bytes]:
    yield _OPENING
    for _ in range(count):
        yield _chunk({"content": "tick "})
        await asyncio.sleep(TICK_SECONDS)
    yield _ENDING


async def _text(size: int) -> AsyncIterator[bytes]:
    yield _OPENING
    event = _chunk({"content": "word " * (_PIECE // 5)})
    for _ in range(size // _PIECE + 1):
        yield event
    yield _ENDING


async def _arguments(size: int) -> AsyncIterator[bytes]:
    def call(**fields: Any) -> bytes:
        return _chunk({"tool_calls": [{"index": 0, **fields}]})

    yield _OPENING + call(id="call_1", type="function", function={"name": "write", "arguments": '{"text": "'})
    event = call(function={"arguments": "word " * (_PIECE // 5)})
    for _ in range(size // _PIECE + 1):
        yield event
    yield call(function={"arguments": '"}'}) + _chunk({}, "tool_calls") + b"data: [DONE]\n\n"


async def _logprobs(tokens: int) -> AsyncIterator[bytes]:
    """A whole answer, with 20 alternatives for each token."""
    token = {"token": "word ", "logprob": -0.5, "bytes": list(b"word ")}
    entries = ",".join([json.dumps({**token, "top_logprobs": [token] * 20})] * tokens)
    message = {"role": "assistant", "content": "word " * tokens}
    choice = {"index": 0, "message": message, "logprobs": {"content": ["ENTRIES"]}, "finish_reason": "stop"}
    yield json.dumps({**_HEAD, "object": "chat.completion", "choices": [choice]}).replace('"ENTRIES"', entries).encode()


async def _gzipped(filler: bytes, size: int) -> AsyncIterator[bytes]:
    yield await asyncio.to_thread(gzip.compress, _OPENING + filler * (size // len(filler)) + _ENDING)


_STREAM = {"content-type": "text/event-stream"}
_GZIPPED = {**_STREAM, "content-encoding": "gzip"}
_ANSWERS = {
    "ticks": (_ticks, _STREAM),
    "text": (_text, _STREAM),
    "arguments": (_arguments, _STREAM),
    "logprobs": (_logprobs, {"content-type": "application/json"}),
    "newlines": (lambda size: _gzipped(b"\n", size), _GZIPPED),
    "comments": (lambda size: _gzipped(b":\n", size), _GZIPPED),
    "chunks": (lambda size: _gzipped(_chunk({"content": "a"}), size), _GZIPPED),
}


async def answer(request: web.Request) -> web.StreamResponse:
    name, size = request.headers[HEADER].split()
    pieces, headers = _ANSWERS[name]
    response = web.StreamResponse(headers=headers)
    with suppress(ConnectionError):
        await request.release()
        await response.prepare(request)
        async for piece in pieces(int(size)):
            await response.write(piece)
            await asyncio.sleep(0)  # The bystander's stream comes from this loop too.
    return response
