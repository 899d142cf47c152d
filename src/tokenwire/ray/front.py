"""The deployment that takes HTTP. Ray's proxy routes by headers alone, so the prompt has to be read here."""

import asyncio
import hashlib
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from ray.exceptions import RayError
from ray.serve.exceptions import BackPressureError, RayServeException
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokenwire.core.budget import MemoryBudget, Reservation
from tokenwire.core.errors import ApiError
from tokenwire.core.offload import in_thread, offload
from tokenwire.core.response import Whole
from tokenwire.ray.affinity import Affinity, Prefix, read_prompt
from tokenwire.ray.ending import Ending
from tokenwire.server.http.exchange import MAX_BODY_BYTES, read_body, send_whole, while_connected
from tokenwire.server.http.failures import error_response
from tokenwire.server.http.router import route_of
from tokenwire.upstream.headers import STREAM_AFTER, STREAM_KEY, caller_of

# "server" is the address that the request reached Ray's proxy on, so a replica's guard knows if that was loopback.
_FORWARDED = ("type", "http_version", "method", "scheme", "path", "raw_path", "root_path", "query_string", "headers",
              "client", "server")  # fmt: skip
_RESPONSE_IN_PATH = re.compile(r"/v1/responses/(resp_[^/]+)")
_RESPONSE_IN_BODY = re.compile(rb'"id":"(resp_\w{1,128})"')
# How a replica says that it does not hold a stream, or that another one runs a response.
_NOT_HERE = (404, 409, 410)

log = logging.getLogger("ray.serve")


class Front:
    def __init__(self, replicas: Any) -> None:
        self._answer = replicas.options(method_name="answer", stream=True)
        self._affinity = Affinity()
        self._budget = MemoryBudget()

    def __serve_build_asgi_app__(self) -> ASGIApp:
        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                with suppress(ClientDisconnect), Reservation(self._budget) as memory:
                    await self._respond(scope, receive, send, memory)
            elif scope["type"] == "lifespan":
                for _ in ("startup", "shutdown"):
                    await send({"type": (await receive())["type"] + ".complete"})
            else:
                await send({"type": "websocket.close"})

        return app

    async def _respond(self, scope: Scope, receive: Receive, send: Send, memory: Reservation) -> None:
        try:
            body = await read_body(Request(scope, receive), MAX_BODY_BYTES, memory)
            async with while_connected(receive):
                if route_of(scope) == "/metrics" and scope["method"] == "GET":
                    await self._metrics(scope, send)
                    return
                prefixes, previous = await offload(lambda: read_prompt(body), len(body))
                named = _RESPONSE_IN_PATH.match(route_of(scope))
                pinned = self._affinity.holder(previous or (named and named[1]))
                cancels = (scope["method"], route_of(scope)) == ("DELETE", "/v1/streams")
                if named or cancels or STREAM_AFTER in Headers(scope=scope):
                    await self._find_holder(scope, body, send, pinned if named else None)
                else:
                    await self._relay(scope, body, send, prefixes, pinned)
        except ApiError as error:
            await send_whole(send, error_response(error, scope))

    async def _find_holder(self, scope: Scope, body: bytes, send: Send, pinned: str | None) -> None:
        """Ask the replica that is known to hold a stream or a response, then the others. A new front knows none."""
        refusals: list[list[Message]] = []
        asked: set[str | None] = set()

        async def unless_refused(message: Message) -> None:
            if refusals[-1] or message.get("status") in _NOT_HERE:
                refusals[-1].append(message)
            else:
                await send(message)

        while pinned or not asked:
            refusals.append([])
            asked |= {pinned, await self._relay(scope, body, unless_refused, [], pinned)}
            if not refusals[-1]:
                return
            pinned = next((replica for replica in self._affinity.replicas if replica not in asked), None)
        for message in max(refusals, key=lambda messages: messages[0]["status"]):  # A 404 says the least.
            await send(message)

    async def _relay(self, scope: Scope, body: bytes, send: Send, prefixes: list[Prefix], pinned: str | None) -> str:
        """Returns the replica's name. Raises `ApiError` only before anything is sent."""
        ticket = self._affinity.open(prefixes, pinned, _stream_of(scope))
        started, stores = False, route_of(scope) == "/v1/responses"
        # Ray's proxy adds this header to every answer.
        request_id = (b"x-request-id", Headers(scope=scope).get("x-request-id", "").encode("latin-1"))
        ending = Ending(route_of(scope))
        answer = self._answer.remote(ticket, {key: scope[key] for key in _FORWARDED if key in scope}, body)
        try:
            async for batch in answer:
                if batch and batch[-1]["type"] == "http.response.body" and not batch[-1].get("more_body"):
                    # Before the client can ask again, or its next turn would find its replica busy with this one.
                    self._affinity.close(ticket)
                for message in batch:
                    if message["type"] == "http.response.start":
                        message["headers"] = [header for header in message["headers"] if header != request_id]
                        started = True
                        if message["status"] == 200:
                            self._affinity.accepted(ticket)
                    elif stores and (found := _RESPONSE_IN_BODY.search(message.get("body", b""))):
                        self._affinity.stored(ticket, found[1].decode())
                        stores = False
                    ending.add(message)
                    await send(message)
        except (RayError, RayServeException) as error:
            log.warning(
                "id=%r lost replica %s: %s", request_id[1].decode("latin-1"), ticket.replica, type(error).__name__
            )
            if not started:
                raise _refusal(error) from None
            lost = ApiError("The replica was lost in mid-answer.", status=503, code="replica_lost")
            # Any other answer is left without its end, and Ray's proxy then cuts the connection.
            if (rest := await in_thread(lambda: ending.rest(lost), 0)) is not None:
                await send({"type": "http.response.body", "body": rest})
        except BaseException:
            answer.cancel()
            raise
        finally:
            self._affinity.close(ticket)
        return ticket.replica or ""

    async def _metrics(self, scope: Scope, send: Send) -> None:
        """Send every replica's metrics, under a label. Those of just one would jump about from scrape to scrape."""

        async def scrape(pinned: str | None) -> tuple[str, list[Message]]:
            messages: list[Message] = []

            async def keep(message: Message) -> None:
                messages.append(message)

            return await self._relay(scope, b"", keep, [], pinned), messages

        first, messages = await scrape(None)
        if messages[0]["status"] != 200:
            for message in messages:
                await send(message)
            return
        others = (scrape(replica) for replica in self._affinity.replicas if replica != first)
        answers = [each for each in await asyncio.gather(*others, return_exceptions=True) if isinstance(each, tuple)]
        registry = CollectorRegistry()
        registry.register(_Merged(dict([(first, messages), *answers])))
        text = await in_thread(lambda: generate_latest(registry), 0)
        await send_whole(send, Whole(text, [(b"content-type", CONTENT_TYPE_PLAIN_0_0_4.encode())]))


def _stream_of(scope: Scope) -> bytes | None:
    key = Headers(scope=scope).get(STREAM_KEY)
    return hashlib.sha256(ascii((caller_of(scope["headers"]), key)).encode()).digest()[:16] if key else None


def _refusal(error: Exception) -> ApiError:
    if isinstance(error, BackPressureError):
        return ApiError("The server is busy. Try again soon.", status=429, code="rate_limit_exceeded", retry_after=1)
    return ApiError("The replica was lost before it answered.", status=503, code="replica_lost", retry_after=1)


class _Merged(Collector):
    def __init__(self, answers: dict[str, list[Message]]) -> None:
        self._answers = answers

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for replica, messages in self._answers.items():
            text = b"".join(message.get("body", b"") for message in messages).decode()
            for family in text_string_to_metric_families(text):
                into = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    into.add_sample(sample.name, {**sample.labels, "replica": replica}, sample.value)
        return merged.values()
