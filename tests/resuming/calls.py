"""One question in each API, and a server in this process whose limits a test can change."""

import secrets
from contextlib import contextmanager
from itertools import islice

import httpx2

from tokenwire.config.schema import Config, Server, UpstreamModel
from tokenwire.factory.build import build_hosted
from tokenwire.server.http import listener
from tokenwire.sse import SSEDecoder

KEY, AFTER, GRACE = "tokenwire-stream-key", "tokenwire-stream-after", "tokenwire-stream-grace"
HI = [{"role": "user", "content": "Hi"}]
BODIES = {
    "/chat/completions": {"model": "m", "stream": True, "messages": HI},
    "/responses": {"model": "m", "stream": True, "input": HI},
    "/messages": {"model": "m", "stream": True, "messages": HI, "max_tokens": 99},
}
CHAT = "/chat/completions"


def new_key():
    return {KEY: secrets.token_hex(8)}


def post(http, headers, after=None, route=CHAT, **fields):
    counted = {} if after is None else {AFTER: str(after)}
    return http.post(route, json=BODIES[route] | fields, headers=headers | counted)


def events_of(body):
    return SSEDecoder().feed(body)


def begin(http, headers, events, route=CHAT, **fields):
    """Read so many events, and leave."""
    with http.stream("POST", route, json=BODIES[route] | fields, headers=headers) as response:
        assert response.status_code == 200, response.read()
        decoder = SSEDecoder()
        return list(islice((event for data in response.iter_bytes() for event in decoder.feed(data)), events))


def code_of(response):
    return response.status_code, response.json()["error"]["code"]


@contextmanager
def in_process(upstream, **settings):
    app = build_hosted(Config(server=Server(**settings), models={"m": UpstreamModel(url=upstream.url)}))
    with (
        listener.bind("127.0.0.1", 0) as socket,
        httpx2.Client(base_url=listener.base_url(socket), timeout=60) as http,
        listener.in_thread(app, socket),
    ):
        yield http
