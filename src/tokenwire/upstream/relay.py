"""Relaying a request in an API that the upstream has itself. Generated answers are repaired, and the rest is copied."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Protocol

from tokenwire.core.budget import Reservation
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.core.log import warn_once
from tokenwire.core.offload import offload
from tokenwire.core.record import warn
from tokenwire.core.response import JSON_TYPE, Headers, Response, Stream, Whole
from tokenwire.upstream import background, completion
from tokenwire.upstream.address import Address
from tokenwire.upstream.client import Outgoing, Reply, Upstream
from tokenwire.upstream.completion import Repair
from tokenwire.upstream.envelopes import enveloped
from tokenwire.upstream.headers import ABOUT_THE_BODY, without
from tokenwire.upstream.relayed_stream import RepairedStream, copied
from tokenwire.upstream.translation.failures import error_text, read_error
from tokenwire.upstream.translation.fallbacks import HISTORY_FALLBACKS, NULL_FOR_NO_LIMIT, Negotiation
from tokenwire.upstream.translation.overflow import read_overflow
from tokenwire.upstream.translation.own_marks import WITHOUT_OWN_MARKS, WITHOUT_THINKING
from tokenwire.wire.frame import ApiName

# A relayed request is changed only for a refusal that names the cause, and never on a guess.
_FALLBACKS = {
    "chat": tuple(replace(fallback, guessed_on=()) for fallback in (*HISTORY_FALLBACKS, NULL_FOR_NO_LIMIT)),
    "responses": (WITHOUT_OWN_MARKS,),
    "messages": (WITHOUT_OWN_MARKS, WITHOUT_THINKING),
}


class RelayedBody(Protocol):
    """The caller's body."""

    fields: Json | None
    memory: Reservation

    @property
    def weight(self) -> int: ...

    async def edited(self, changes: Json) -> bytes: ...


@asynccontextmanager
async def complete(
    upstream: Upstream, outgoing: Outgoing, body: RelayedBody, changes: Json, repair: Repair
) -> AsyncIterator[Response]:
    """Relay a completion, a response or a message with these changes to its body, and repair its answer.

    It is sent again without our own request for usage if that may be what was refused, and with another form of a
    history or of "no limit" that the upstream cannot take.
    """
    for_usage = _usage_option(body.fields) if repair.api == "chat" and repair.usage_on_finish else {}
    fitted: Json = {}
    while True:
        outgoing = replace(outgoing, body=await body.edited(changes | for_usage | fitted))
        async with _asking(upstream, outgoing) as reply:
            if reply.status < 300 or reply.status == 304:
                async with _answer(reply, body, upstream.address, repair) as response:
                    yield response
                return
            refusal = await reply.read_refusal()
        size = body.weight + len(refusal)
        ask = partial(_asked_changes, repair.api, (body.fields or {}) | fitted, refusal, reply.status)
        if accepted := await offload(ask, size):
            fitted |= accepted
        elif for_usage and reply.status in (400, 422):  # Not every server names the field that it refuses.
            for_usage = {}
        else:
            break
    redact = upstream.address.redact
    status, error = await offload(lambda: enveloped(repair.api, redact(refusal), reply.status), len(refusal))
    yield Whole(error, _json_headers(reply), status)


@asynccontextmanager
async def _answer(reply: Reply, body: RelayedBody, address: Address, repair: Repair) -> AsyncIterator[Response]:
    if reply.status != 200:
        yield copied(reply)
    elif completion.in_background(repair.api, body.fields):
        yield background.watched(reply, address.redact) if _is_stream(reply) else copied(reply)
    elif completion.wants_stream(body.fields, reply.content_type):
        repairer = await offload(partial(repair.streamed, body.fields, address.redact), body.weight)
        stream = RepairedStream(reply, repairer)
        async with aclosing(stream.pieces()) as pieces:
            yield Stream(pieces, stream.ping, without(reply.headers, ABOUT_THE_BODY), relayed=True)
    else:
        given = await reply.read_all(body.memory.grow)
        work = partial(repair.whole, given, body.fields, address.redact)
        status, answer = await offload(work, body.weight + len(given))
        yield Whole(answer, _json_headers(reply), status)


@asynccontextmanager
async def pass_through(
    upstream: Upstream, outgoing: Outgoing, body: RelayedBody, changes: Json
) -> AsyncIterator[Response]:
    """Relay any other request. Of its answer only an error is changed, where it quotes a secret or would mislead."""
    address = upstream.address
    async with _asking(upstream, replace(outgoing, body=await body.edited(changes))) as reply:
        if outgoing.at_root and reply.status in (404, 405):
            message = f"The upstream has no {outgoing.path} for this model. llama-server and tokenwire have that route."
            raise ApiError(message, status=404, param="model", code="model_not_supported")
        if reply.status >= 400 and address.secrets:
            error = await reply.read_all(body.memory.grow)
            headers = without(reply.headers, frozenset({b"content-length"}))
            yield Whole(await offload(lambda: address.redact(error), len(error)), headers, reply.status)
        elif outgoing.method == "GET" and outgoing.path.startswith("/responses/") and _is_stream(reply):
            yield background.watched(reply, address.redact, resumed=True)
        else:
            yield copied(reply)


def _is_stream(reply: Reply) -> bool:
    return reply.status == 200 and reply.content_type == "text/event-stream"


def _json_headers(reply: Reply) -> Headers:
    return [*without(reply.headers, ABOUT_THE_BODY), JSON_TYPE]


def _asked_changes(api: ApiName, request: Json, refusal: bytes, status: int) -> Json:
    """The changes to a request that a refusal asks for, if it asks for any."""
    error = read_error(refusal, status)
    if not isinstance(request.get("input" if api == "responses" else "messages"), list) or read_overflow(error, status):
        return {}
    negotiation = Negotiation(request, _FALLBACKS[api])
    if not negotiation.fall_back(status, error_text(error)):
        return {}
    warn_once("The relay %s, after a refusal by the upstream.", negotiation.applied[-1].name)
    return {name: value for name, value in negotiation.body.items() if value is not request[name]}


def _usage_option(request: Json | None) -> Json:
    """The change that makes a stream report its usage, if it needs one and can take it."""
    options = (request or {}).get("stream_options") or {}
    if not completion.wants_stream(request, "") or not isinstance(options, dict) or options.get("include_usage"):
        return {}
    return {"stream_options": {**options, "include_usage": True}}


@asynccontextmanager
async def _asking(upstream: Upstream, outgoing: Outgoing) -> AsyncIterator[Reply]:
    """Make the request, and put our own words for its failure in the log."""
    try:
        async with upstream.request(outgoing) as reply:
            yield reply
    except ApiError as error:
        warn(error.message)
        raise
