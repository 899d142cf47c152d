"""A request's memory goes when it ends. The cycle collector counts objects and not bytes, so it may come late."""

import asyncio
import gc
import json
import logging
import tracemalloc

import pytest

import tokenwire
from tests.support.upstream import DIE, HANG, Reply, chunk, event, exact_stream, json_reply, scripted

SIZE = 2**21
FAILURE = {"error": {"message": "No.", "type": "server_error"}}
ENDINGS = {
    "answered": Reply(exact_stream("Hi")),
    "refused": json_reply(FAILURE, 429),
    "dropped": Reply(before=[DIE]),
    "failed at once": Reply([event(FAILURE)]),
    "cut": Reply([chunk("Hi"), 0.02, DIE]),
    "left early": Reply(before=[HANG]),
    "left late": Reply([chunk("Hi"), HANG]),
}


async def post(app, path, fields, patience):
    unread = [{"type": "http.request", "body": json.dumps(fields).encode()}]

    async def receive():
        return unread.pop() if unread else await asyncio.sleep(patience, {"type": "http.disconnect"})

    async def send(message):
        pass

    address = {"path": path, "raw_path": path.encode(), "query_string": b"", "server": ("127.0.0.1", 80)}
    await app({"type": "http", "method": "POST", "headers": [(b"host", b"localhost")], **address}, receive, send)


@pytest.fixture
def uncollected(caplog):
    caplog.set_level(logging.CRITICAL, "tokenwire")
    gc.disable()
    tracemalloc.start()
    yield
    tracemalloc.stop()
    gc.enable()


@pytest.mark.parametrize("continuation", ["false", "true"], ids=["plain", "continued"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_no_ending_leaves_a_body_behind(tmp_path, uncollected, ending, continuation):
    async def kept(app):
        sizes, messages = {}, [{"role": "user", "content": "x" * SIZE}]
        routes = {"chat/completions": "messages", "messages": "messages", "responses": "input"}
        for route, name in routes.items():
            for stream in True, False:
                before = tracemalloc.get_traced_memory()[0]
                fields = {"model": "both", name: messages, "stream": stream}
                fields |= {"store": False} if route == "responses" else {"max_tokens": 9}
                await post(app, f"/v1/{route}", fields, 0.3 if ending.startswith("left") else 20)
                await asyncio.sleep(0.05)  # The scripted server has a copy until it notices.
                upstream.answer(ENDINGS[ending])
                sizes[route, stream] = tracemalloc.get_traced_memory()[0] - before
        await app.lifespan.close()
        return {case: size for case, size in sizes.items() if size > SIZE}

    with scripted() as upstream:
        upstream.answer(ENDINGS[ending])
        models = "".join(f'[models.{name}]\nurl = "{upstream.url}"\nprefill = true\n' for name in "ab")
        alias = f'[aliases.both]\nmodels = ["a", "b"]\ncontinuation = {continuation}\n'
        (config := tmp_path / "tokenwire.toml").write_text(f"version = 1\n{models}{alias}")
        assert asyncio.run(kept(tokenwire.create_app(config))) == {}
