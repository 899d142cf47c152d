import asyncio
import gzip
import tracemalloc

import pytest

from tests.support.upstream import DIE, Reply, scripted
from tokenwire.core.errors import ApiError
from tokenwire.upstream import client
from tokenwire.upstream.address import parse_address
from tokenwire.upstream.client import PIECE_BYTES, Outgoing, Upstream

CHAT = Outgoing("POST", "/chat/completions", body=b"{}")
OK = Reply([b"ok"])


@pytest.fixture
def server():
    with scripted() as server:
        yield server


def after_a_kept_connection(server, outgoing):
    """The body that answers `outgoing`, or the error's status."""

    async def run():
        async with Upstream(parse_address(server.url), 20) as upstream:
            for each in (CHAT, outgoing):
                async with upstream.request(each) as reply:
                    body = await reply.read_all()
            return body

    try:
        return asyncio.run(run())
    except ApiError as error:
        return error.status


@pytest.mark.parametrize(
    ("method", "path", "repeated"),
    [
        ("POST", "/chat/completions", True),
        ("POST", "/completions/", True),
        ("POST", "/messages", True),
        ("GET", "/models", True),
        ("POST", "/batches", False),
        ("POST", "/responses", False),
        ("POST", "/messages/batches", False),
        ("POST", "/threads/t/messages", False),
        ("DELETE", "/files/f", False),
        ("PUT", "/files/f", False),
    ],
)
def test_only_a_harmless_request_is_repeated(server, monkeypatch, method, path, repeated):
    monkeypatch.setattr(client, "IMMEDIATE_SECONDS", 20)
    server.answer(OK, Reply(before=[DIE]), OK)
    result = after_a_kept_connection(server, Outgoing(method, path))
    assert (result, len(server.requests)) == ((b"ok", 3) if repeated else (502, 2))


@pytest.mark.parametrize("outgoing", [CHAT, Outgoing("GET", "/models")], ids=["POST", "GET"])
def test_a_late_drop_repeats_nothing(server, outgoing):
    server.answer(OK, Reply(before=[client.IMMEDIATE_SECONDS + 0.1, DIE]), OK)
    assert (after_a_kept_connection(server, outgoing), len(server.requests)) == (502, 2)


def test_what_cannot_be_repeated_never_meets_a_stale_connection(server):
    server.answer(Reply([b"ok"], stale=True))
    assert after_a_kept_connection(server, Outgoing("POST", "/batches")) == b"ok"


def test_a_gzip_bomb_comes_in_small_pieces_with_turns_between_them(server):
    size = 32 * 2**20
    server.answer(Reply([gzip.compress(b"\n" * size)], headers={"Content-Encoding": "gzip"}))

    async def run():
        sizes, turns = [], []
        async with Upstream(parse_address(server.url), 20) as upstream, upstream.request(CHAT) as reply:
            while piece := await reply.read():
                assert len(turns) >= len(sizes) - 1
                sizes.append(len(piece))
                asyncio.get_running_loop().call_soon(turns.append, None)
        return sizes

    tracemalloc.start()
    try:
        sizes = asyncio.run(run())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (sum(sizes), max(sizes)) == (size, PIECE_BYTES)
    assert peak < size / 4


def test_what_arrived_before_a_drop_is_read(server):
    """This rests on a private method of aiohttp's."""
    sent = bytes(range(251)) * 200
    server.answer(Reply([sent, 0.1, DIE]))

    async def run():
        async with Upstream(parse_address(server.url), 20) as upstream, upstream.request(CHAT) as reply:
            body = await reply.read()
            while not reply._response.content.exception():  # noqa: ASYNC110 - a drop sets no event
                await asyncio.sleep(0.01)
            while len(body) < len(sent):
                body += await reply.read()
            with pytest.raises(ApiError, match="broke off"):
                await reply.read()
            return body

    assert asyncio.run(run()) == sent
