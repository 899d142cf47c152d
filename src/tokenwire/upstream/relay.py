"""A completion, from the upstream to the caller."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from tokenwire import sse
from tokenwire.core.errors import ApiError
from tokenwire.core.record import current, warn
from tokenwire.upstream.address import Address
from tokenwire.upstream.client import Interrupted, Outgoing, Reply, Upstream
from tokenwire.upstream.completion import log_findings, read_usage
from tokenwire.wire.chat.repair import Repairer


@asynccontextmanager
async def ask(upstream: Upstream, outgoing: Outgoing, preferred_body: bytes | None) -> AsyncIterator[Reply]:
    """Try our version of the body first, if there is one. The caller never sees a refusal of that."""
    if preferred_body is not None:
        async with upstream.request(replace(outgoing, body=preferred_body)) as reply:
            # Not every server names the field that it refuses.
            if reply.status not in (400, 422):
                yield reply
                return
    async with upstream.request(outgoing) as reply:
        yield reply


async def relay_stream(
    reply: Reply, repairer: Repairer, address: Address, write: Callable[[bytes], Awaitable[None]]
) -> None:
    """One write for each read, awaited, so that a slow caller slows the upstream instead of filling memory."""
    record = current()
    try:
        while not repairer.ended:
            try:
                piece = await reply.read()
                events = repairer.feed(piece) if piece else repairer.end()
            except Interrupted as error:
                events, record.error = repairer.fail(error.message, error.CODE), error.CODE
            except ApiError as error:
                warn(error.message)
                events = repairer.end(error.message)
            if repairer.ended and not events.endswith(sse.DONE):
                events = address.redact(events)
                record.error = record.error or "upstream_failed"
            if repairer.gave_tokens:
                record.token()
            await write(events)
        await reply.linger()
    finally:
        record.usage = read_usage(repairer.usage)
        log_findings(repairer.findings)
