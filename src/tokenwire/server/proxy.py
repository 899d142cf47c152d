"""The proxy's routes: completions are repaired, Responses and Messages translated, and the rest passed through."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from tokenwire.core.errors import ApiError
from tokenwire.core.record import current, warn
from tokenwire.dialects.base import Options
from tokenwire.server import messages, responses
from tokenwire.server.http.exchange import STALL_SECONDS, EventStream, read_body, shallow, while_connected
from tokenwire.upstream import completion
from tokenwire.upstream.client import Outgoing, Reply, Upstream
from tokenwire.upstream.headers import ABOUT_THE_BODY, Headers, without
from tokenwire.upstream.relay import ask, relay_stream
from tokenwire.upstream.translation.backend import UpstreamBackend
from tokenwire.upstream.translation.cache import TranslationCache
from tokenwire.wire.chat.repair import Repairer

MAX_BODY_BYTES = 64 * 2**20

_COMPLETION_ROUTES = ("/v1/chat/completions", "/v1/completions")
_LEFT_AS_TYPED = "%/?:@!$&'()*+,;=[]"


def routes(upstream: Upstream, options: Options, native: Collection[str] = ()) -> list[Route]:
    """`native` names the APIs that the upstream has itself."""
    translated = {"responses": responses.routes, "messages": messages.routes}
    models = _UpstreamModels(upstream, TranslationCache())
    own = [route for api, make in translated.items() if api not in native for route in make(models, options)]
    relay = ProxyEndpoint(upstream, usage_on_finish=options.usage_on_finish, native_messages="messages" in native)
    return [*own, Route("/v1/{path:path}", relay)]


@dataclass(frozen=True)
class _UpstreamModels:
    """Any name goes upstream, which knows what it has."""

    upstream: Upstream
    cache: TranslationCache

    def find(self, name: str | None, scope: Scope) -> UpstreamBackend:
        return UpstreamBackend(self.upstream, self.cache, name or "", scope["headers"])


class ProxyEndpoint:
    """A plain ASGI app, so that a disconnect at any stage unwinds the upstream request."""

    def __init__(self, upstream: Upstream, *, usage_on_finish: bool, native_messages: bool = False) -> None:
        self._native_messages = native_messages
        self._upstream = upstream
        self._usage_on_finish = usage_on_finish

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            outgoing = _outgoing(scope, await read_body(Request(scope, receive), MAX_BODY_BYTES))
            try:
                async with while_connected(receive) as deadline:
                    if outgoing.method == "POST" and scope["path"].rstrip("/") in _COMPLETION_ROUTES:
                        await self._complete(outgoing, send, deadline)
                    else:
                        await self._pass_through(outgoing, send)
            except ApiError as error:
                warn(error.message)
                raise

    async def _complete(self, outgoing: Outgoing, send: Send, deadline: asyncio.Timeout) -> None:
        address = self._upstream.address
        request, record = completion.read_request(outgoing.body), current()
        record.model = record.model or str((request or {}).get("model") or "")
        with_usage = completion.asking_for_usage(request) if self._usage_on_finish else None
        async with ask(self._upstream, outgoing, with_usage) as reply:
            headers = without(reply.headers, ABOUT_THE_BODY)
            if reply.status == 200 and completion.wants_stream(request, reply.content_type):
                repairer = Repairer(request, live=True, usage_on_finish=self._usage_on_finish)
                del request  # A parsed conversation is large, and a stream is long.
                async with EventStream(send, deadline, headers) as stream:
                    await shallow(relay_stream(reply, repairer, address, stream.write))
                return
            if reply.status == 200:
                body = await reply.read_all()
                status, body = completion.repaired(body, request, address.redact)
                record.usage = completion.read_usage(completion.read_request(body))
            elif reply.status < 300 or reply.status == 304:
                await _copy(reply, send)
                return
            else:
                status, body = reply.status, completion.enveloped(address.redact(await reply.read_all()), reply.status)
            await _send_whole(send, status, [*headers, (b"content-type", b"application/json")], body)

    async def _pass_through(self, outgoing: Outgoing, send: Send) -> None:
        address = self._upstream.address
        # Anthropic's clients also list models and upload files, and say who they are with this header.
        anthropic = outgoing.path.split("/")[1] == "messages" or b"anthropic-version" in dict(outgoing.headers)
        async with self._upstream.request(replace(outgoing, anthropic=anthropic and self._native_messages)) as reply:
            if reply.status >= 400 and address.secrets:
                headers = without(reply.headers, frozenset({b"content-length"}))
                await _send_whole(send, reply.status, headers, address.redact(await reply.read_all()))
            else:
                await _copy(reply, send)


def _outgoing(scope: Scope, body: bytes) -> Outgoing:
    path, query = (quote(scope[part], safe=_LEFT_AS_TYPED) for part in ("raw_path", "query_string"))
    if not path.startswith("/v1/"):
        raise HTTPException(404)
    return Outgoing(scope["method"], path.removeprefix("/v1"), query, scope["headers"], body)


async def _send_whole(send: Send, status: int, headers: Headers, body: bytes) -> None:
    length = (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
    await send({"type": "http.response.body", "body": body})


async def _copy(reply: Reply, send: Send) -> None:
    """After a failure the body is left unfinished. The server then cuts the connection, and the caller can tell."""
    await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
    try:
        while piece := await reply.read():
            async with asyncio.timeout(STALL_SECONDS):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
    except ApiError as error:
        current().error = "upstream_failed"
        warn(error.message)
    except TimeoutError:
        current().error = "slow_reader"
    else:
        await send({"type": "http.response.body", "body": b""})
