"""Where the work of translating a request runs."""

import asyncio
import threading

import httpx2
import pytest

from tests.support import strict
from tests.support.upstream import scripted
from tokenwire.config.schema import Config, UpstreamModel
from tokenwire.factory.build import build
from tokenwire.server.http.guard import Access
from tokenwire.upstream.translation import schemas


@pytest.mark.parametrize(("properties", "on_the_loop"), [(1, True), (5000, False)])
def test_one_large_schema_is_fitted_off_the_event_loop(monkeypatch, properties, on_the_loop):
    threads, enforceable = set(), schemas.enforceable
    monkeypatch.setattr(schemas, "enforceable", lambda each: threads.add(threading.get_ident()) or enforceable(each))
    schema = {"type": "object", "properties": {f"p{number}": {"type": "string"} for number in range(properties)}}
    answer = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema, "strict": True}}
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "response_format": answer}

    async def ask(url):
        built = build(Config(models={"m": UpstreamModel(url=f"{url}/messages")}), Access())
        async with built.upstreams["m"], httpx2.AsyncClient(transport=httpx2.ASGITransport(built.service)) as client:
            return await client.post("http://localhost/v1/chat/completions", json=body)

    with scripted() as upstream:
        upstream.answer(strict.strict("messages"))
        assert asyncio.run(ask(upstream.url)).status_code == 200
    assert (threading.get_ident() in threads) == on_the_loop
