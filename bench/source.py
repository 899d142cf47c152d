"""An upstream that costs almost nothing. It sends `max_tokens` deltas, as many a second as the last message says.

Each API's route takes that same request.
"""

import asyncio
import sys
from functools import cache
from itertools import cycle, islice

from aiohttp import web

from bench.streams import BY_ROUTE, TextStream

# LiteLLM ends a stream that keeps repeating one chunk.
WORDS = (" one", " two", " three", " four", " five")


@cache
def answer(route: str, count: int) -> TextStream:
    return BY_ROUTE[route](list(islice(cycle(WORDS), count)))


async def _complete(request: web.Request) -> web.StreamResponse:
    asked, loop = await request.json(), asyncio.get_running_loop()
    count, rate = asked.get("max_tokens") or asked["max_completion_tokens"], int(asked["messages"][-1]["content"])
    stream = answer(request.path.removeprefix("/v1"), count)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b"".join(stream.opening))
    start = loop.time()
    for number, delta in enumerate(stream.deltas, 1):
        await asyncio.sleep(start + number / rate - loop.time())
        await response.write(delta)
    await response.write_eof(b"".join(stream.ending))
    return response


async def _models(_: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": []})


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([*(web.post(f"/v1{route}", _complete) for route in BY_ROUTE), web.get("/v1/models", _models)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=2048, access_log=None)
