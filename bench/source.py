"""An upstream that costs almost nothing. It sends `max_tokens` chunks, as many a second as the last message says."""

import asyncio
import json
import sys
from typing import Any

from aiohttp import web

# LiteLLM ends a stream that keeps repeating one chunk.
WORDS = (" one", " two", " three", " four", " five")


def event(choices: list[dict[str, Any]], usage: dict[str, int] | None = None) -> bytes:
    head = {"id": "chatcmpl-bench", "object": "chat.completion.chunk", "created": 1, "model": "bench"}
    return b"data: %b\n\n" % json.dumps(head | {"choices": choices, "usage": usage}, separators=(",", ":")).encode()


def delta(fields: dict[str, Any], finish: str | None = None) -> bytes:
    return event([{"index": 0, "delta": fields, "logprobs": None, "finish_reason": finish}])


def ending(tokens: int, finish: str = "stop") -> list[bytes]:
    usage = {"prompt_tokens": 1, "completion_tokens": tokens, "total_tokens": tokens + 1}
    return [delta({}, finish), event([], usage), b"data: [DONE]\n\n"]


OPENING = delta({"role": "assistant", "content": ""})
_TOKENS = [delta({"content": word}) for word in WORDS]


async def _complete(request: web.Request) -> web.StreamResponse:
    asked, loop = await request.json(), asyncio.get_running_loop()
    count, rate = asked.get("max_tokens") or asked["max_completion_tokens"], int(asked["messages"][-1]["content"])
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(OPENING)
    start = loop.time()
    for number in range(1, count + 1):
        await asyncio.sleep(start + number / rate - loop.time())
        await response.write(_TOKENS[(number - 1) % len(WORDS)])
    await response.write_eof(b"".join(ending(count)))
    return response


async def _models(_: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": []})


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", _complete), web.get("/v1/models", _models)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=2048, access_log=None)
