"""Handing a request to the model that it names, or to the first of an alias's models that answers."""

import asyncio
import json
from contextlib import suppress
from time import monotonic

from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.core.record import Record, current, warn
from tokenwire.dialects.defaults import Defaults
from tokenwire.server.catalog import Catalog, Served
from tokenwire.server.generate import parsed
from tokenwire.server.http.exchange import INLINE_BODY_BYTES, read_body
from tokenwire.upstream.client import Interrupted

# All before the first token is kept back this long, because the first byte ends the chance to fail over.
# Reverse proxies commonly give up at 60.
PATIENCE_SECONDS = 45.0
_MOST_HELD_BYTES = 2**20

# These say something of the model. Any other refusal is about the request, and the next model would repeat it.
_NOT_THE_REQUESTS_FAULT = frozenset({401, 402, 403, 404, 408, 429})


def _calls_for_another(status: int) -> bool:
    return status >= 500 or 300 <= status < 400 or status in _NOT_THE_REQUESTS_FAULT


class Gateway:
    """The endpoint of one route."""

    def __init__(self, catalog: Catalog, route: str) -> None:
        self._catalog = catalog
        self._route = route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            body, record = await read_body(Request(scope, receive)), current()
            *preferred, last = self._catalog.resolve(await parsed(body, _model_name))
            for model in preferred:
                try:
                    await self._ask(model, body, scope, receive, tentative := _Tentative(send, record))
                    tentative.check()
                    return
                except ApiError as error:
                    if not _calls_for_another(error.status) or error.code == Interrupted.CODE:
                        raise
                    warn(f"{model.name} failed with status {error.status}.")
                    record.passed_over.append(model.name)
            await self._ask(last, body, scope, receive, send)

    async def _ask(self, model: Served, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        current().restart(model.name)
        if model.upstream_name or model.defaults != Defaults():
            large = len(body) > INLINE_BODY_BYTES
            body = await asyncio.to_thread(self._edited, model, body) if large else self._edited(model, body)
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        # Without the prefix that a host application may have mounted us under.
        own = {"path": self._route, "raw_path": self._route.encode(), "root_path": ""}
        await model.app({**scope, **own}, replay, send)

    def _edited(self, model: Served, body: bytes) -> bytes:
        fields = json.loads(body)
        changes = model.defaults.missing_from(fields, self._route)
        if model.upstream_name and fields.get("model") != model.upstream_name:
            changes["model"] = model.upstream_name
        return json.dumps(fields | changes, separators=(",", ":")).encode() if changes else body


def _model_name(fields: Json) -> str | None:
    if not isinstance(name := fields.get("model"), str | None):
        raise ApiError("Invalid 'model': it must be a string.", param="model", code="invalid_type")
    return name


class _Tentative:
    """A `send` that holds an answer back until it has a token or is whole. A failure before that raises `ApiError`."""

    def __init__(self, send: Send, record: Record) -> None:
        self._send = send
        self._record = record
        self._held: list[Message] | None = []
        self._room = _MOST_HELD_BYTES
        self._until = monotonic() + PATIENCE_SECONDS

    def check(self) -> None:
        if self._held and (code := self._record.error):
            if code == Interrupted.CODE:
                raise Interrupted
            raise ApiError("The answer began with an error.", status=502)

    async def __call__(self, message: Message) -> None:
        if self._held is None:
            await self._send(message)
        elif message["type"] == "http.response.start":
            if _calls_for_another(message["status"]):
                raise ApiError("The model refused.", status=message["status"])
            self._held.append(message)
        else:
            self.check()
            self._held.append(message)
            self._room -= len(message.get("body", b""))
            good = self._record.first_token is not None or not message.get("more_body")
            if good or self._room < 0 or monotonic() > self._until:
                await self._release()

    async def _release(self) -> None:
        (start, *bodies), self._held = self._held or [], None
        await self._send(start)
        await self._send({**bodies[-1], "body": b"".join(each.get("body", b"") for each in bodies)})
