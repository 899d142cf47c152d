"""Relaying a request in an API that the upstream has itself. Completions are repaired, and the rest is copied."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial

from tokenwire import sse
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.core.offload import INLINE_BYTES, in_thread, offload
from tokenwire.core.record import current, warn
from tokenwire.core.response import JSON_TYPE, Piece, Response, Stream, Whole
from tokenwire.upstream import completion
from tokenwire.upstream.address import Address
from tokenwire.upstream.client import Interrupted, Outgoing, Reply, Upstream
from tokenwire.upstream.headers import ABOUT_THE_BODY, without
from tokenwire.wire.chat.reading import read_usage
from tokenwire.wire.chat.repair import Repairer

Editor = Callable[[Json], Awaitable[bytes]]
"""Gives the request's body with these fields changed."""


@asynccontextmanager
async def complete(
    upstream: Upstream, outgoing: Outgoing, request: Json | None, edit: Editor, *, usage_on_finish: bool
) -> AsyncIterator[Response]:
    """Relay a completion, and repair its answer. `request` is the parsed body, if that is a JSON object."""
    address = upstream.address
    for_usage = _usage_option(request) if usage_on_finish else {}
    async with _asking(upstream, outgoing, await edit(for_usage) if for_usage else None) as reply:
        headers = without(reply.headers, ABOUT_THE_BODY)
        if reply.status == 200 and completion.wants_stream(request, reply.content_type):
            start = partial(Repairer, request, live=True, usage_on_finish=usage_on_finish)
            repairer = await offload(start, len(outgoing.body))
            async with aclosing(_repaired(reply, repairer, address)) as pieces:
                yield Stream(pieces, lambda: sse.KEEP_ALIVE, headers, relayed=True)
        elif reply.status == 200:
            body = await reply.read_all()
            status, body = await offload(lambda: completion.repaired(body, request, address.redact), len(body))
            yield Whole(body, [*headers, JSON_TYPE], status)
        elif reply.status < 300 or reply.status == 304:
            yield _copy(reply)
        else:
            body = await reply.read_all()
            body = await offload(lambda: completion.enveloped(address.redact(body), reply.status), len(body))
            yield Whole(body, [*headers, JSON_TYPE], reply.status)


@asynccontextmanager
async def pass_through(upstream: Upstream, outgoing: Outgoing) -> AsyncIterator[Response]:
    """Relay any other request. Only an error is changed, where it quotes a secret of ours."""
    address = upstream.address
    async with _asking(upstream, outgoing, None) as reply:
        if reply.status >= 400 and address.secrets:
            body = await reply.read_all()
            headers = without(reply.headers, frozenset({b"content-length"}))
            yield Whole(await offload(lambda: address.redact(body), len(body)), headers, reply.status)
        else:
            yield _copy(reply)


def _usage_option(request: Json | None) -> Json:
    """The change that makes a stream report its usage, if it needs one and can take it."""
    options = (request or {}).get("stream_options") or {}
    if not completion.wants_stream(request, "") or not isinstance(options, dict) or options.get("include_usage"):
        return {}
    return {"stream_options": {**options, "include_usage": True}}


@asynccontextmanager
async def _asking(upstream: Upstream, outgoing: Outgoing, preferred_body: bytes | None) -> AsyncIterator[Reply]:
    """Try our version of the body first, if there is one. The caller never sees a refusal of that."""
    try:
        if preferred_body is not None:
            async with upstream.request(replace(outgoing, body=preferred_body)) as reply:
                # Not every server names the field that it refuses.
                if reply.status not in (400, 422):
                    yield reply
                    return
        async with upstream.request(outgoing) as reply:
            yield reply
    except ApiError as error:
        warn(error.message)
        raise


async def _repaired(reply: Reply, repairer: Repairer, address: Address) -> AsyncGenerator[Piece]:
    """One piece for each read."""
    record, unfinished = current(), 0
    try:
        while not repairer.ended:
            failure = None
            try:
                data = await reply.read()
                step = partial(repairer.feed, data) if data else repairer.end
                unfinished += len(data)
            except Interrupted as error:
                step, failure = partial(repairer.fail, error.message, Interrupted.CODE), error
            except ApiError as error:
                warn(error.message)
                step = partial(repairer.end, error.message)
            # Any read may be the one that completes a huge event.
            events = step() if unfinished <= INLINE_BYTES else await in_thread(step, unfinished)
            if repairer.gave_tokens:
                record.token()
                unfinished = 0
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
