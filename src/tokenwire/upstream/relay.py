"""Relaying a request in an API that the upstream has itself. Completions are repaired, and the rest is copied."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Protocol

from tokenwire import sse
from tokenwire.core.budget import Reservation
from tokenwire.core.errors import SHUTTING_DOWN, ApiError
from tokenwire.core.json import Json
from tokenwire.core.log import warn_once
from tokenwire.core.offload import offload
from tokenwire.core.record import current, warn
from tokenwire.core.response import JSON_TYPE, Headers, Piece, Response, Stream, Whole
from tokenwire.upstream import completion
from tokenwire.upstream.address import Address
from tokenwire.upstream.client import Outgoing, Reply, Upstream
from tokenwire.upstream.headers import ABOUT_THE_BODY, without
from tokenwire.upstream.translation.failures import error_text, read_error, with_overflow_code
from tokenwire.upstream.translation.fallbacks import HISTORY_FALLBACKS, NULL_FOR_NO_LIMIT, Negotiation
from tokenwire.upstream.translation.overflow import read_overflow
from tokenwire.wire.chat.reading import read_usage
from tokenwire.wire.repair import Repairer

# A relayed request is changed only for a refusal that names the cause, and never on a guess.
_FALLBACKS = tuple(replace(fallback, guessed_on=()) for fallback in (*HISTORY_FALLBACKS, NULL_FOR_NO_LIMIT))


class RelayedBody(Protocol):
    """The caller's body."""

    fields: Json | None
    memory: Reservation

    async def edited(self, changes: Json) -> bytes: ...


@asynccontextmanager
async def complete(
    upstream: Upstream, outgoing: Outgoing, body: RelayedBody, changes: Json, *, usage_on_finish: bool
) -> AsyncIterator[Response]:
    """Relay a completion with these changes to its body, and repair its answer.

    It is sent again without our own request for usage if that may be what was refused, and with another form of a
    history or of "no limit" that the upstream cannot take.
    """
    for_usage = _usage_option(body.fields) if usage_on_finish else {}
    fitted: Json = {}
    while True:
        outgoing = replace(outgoing, body=await body.edited(changes | for_usage | fitted))
        async with _asking(upstream, outgoing) as reply:
            if reply.status < 300 or reply.status == 304:
                async with _answer(reply, body, upstream.address, usage_on_finish) as response:
                    yield response
                return
            refusal = await reply.read_refusal()
        size = body.memory.size // 4 + len(refusal)
        if accepted := await offload(
            partial(_asked_changes, (body.fields or {}) | fitted, refusal, reply.status), size
        ):
            fitted |= accepted
        elif for_usage and reply.status in (400, 422):  # Not every server names the field that it refuses.
            for_usage = {}
        else:
            break
    error = await offload(lambda: completion.enveloped(upstream.address.redact(refusal), reply.status), len(refusal))
    yield Whole(with_overflow_code(error, reply.status), _json_headers(reply), reply.status)


@asynccontextmanager
async def _answer(reply: Reply, body: RelayedBody, address: Address, usage_on_finish: bool) -> AsyncIterator[Response]:
    if reply.status != 200:
        yield _copy(reply)
    elif completion.wants_stream(body.fields, reply.content_type):
        start = partial(completion.live_repairer, body.fields, usage_on_finish=usage_on_finish)
        async with aclosing(_repaired(reply, await offload(start, body.memory.size // 4), address)) as pieces:
            yield Stream(pieces, lambda: sse.KEEP_ALIVE, without(reply.headers, ABOUT_THE_BODY), relayed=True)
    else:
        given = await reply.read_all(body.memory.grow)
        repair = partial(completion.repaired, given, body.fields, address.redact)
        status, answer = await offload(repair, body.memory.size // 4 + len(given))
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
        else:
            yield _copy(reply)


def _json_headers(reply: Reply) -> Headers:
    return [*without(reply.headers, ABOUT_THE_BODY), JSON_TYPE]


def _asked_changes(request: Json, refusal: bytes, status: int) -> Json:
    """The changes to a chat request that a refusal asks for, if it asks for any."""
    error = read_error(refusal, status)
    if not isinstance(request.get("messages"), list) or read_overflow(error, status):
        return {}
    negotiation = Negotiation(request, _FALLBACKS)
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


async def _repaired(reply: Reply, repairer: Repairer, address: Address) -> AsyncGenerator[Piece]:
    """One piece for each read."""
    record = current()
    try:
        while not repairer.ended:
            failure, size = None, repairer.backlog
            try:
                data = await reply.read()
                step = partial(repairer.feed, data) if data else repairer.end
                size += len(data)
            except ApiError as error:
                if error.code == SHUTTING_DOWN:
                    step, failure = partial(repairer.fail, error.message, SHUTTING_DOWN), error
                else:
                    warn(error.message)
                    step = partial(repairer.end, error.message)
            # Any read may be the one that completes a huge event.
            events = await offload(step, size)
            if repairer.gave_tokens:
                record.token()
            if not repairer.ended or events.endswith(sse.DONE):
                yield Piece(events, repairer.gave_tokens or repairer.ended)
            else:
                record.fail(failure := failure or _upstream_failed())
                yield Piece(address.redact(events), failure=failure)
        await reply.linger()
    finally:
        record.usage = read_usage(repairer.usage)
        completion.log_findings(repairer.findings)


def _copy(reply: Reply) -> Stream:
    async def pieces() -> AsyncIterator[Piece]:
        # Half a JSON body is of no use to a client, so failover may wait for the rest.
        has_output = reply.content_type != "application/json"
        try:
            while data := await reply.read():
                yield Piece(data, has_output)
        except ApiError as error:
            current().fail(_upstream_failed())
            warn(error.message)
            yield Piece(b"", failure=error)

    return Stream(pieces(), None, reply.headers, reply.status, relayed=True)


def _upstream_failed() -> ApiError:
    return ApiError("The upstream's answer failed.", status=502, code="upstream_failed")
