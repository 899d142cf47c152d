"""A completion, from the upstream to the caller."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from tokenwire import sse
from tokenwire.core.errors import ApiError
from tokenwire.upstream.address import Address
from tokenwire.upstream.client import Interrupted, Outgoing, Reply, Upstream
from tokenwire.upstream.completion import log_findings
from tokenwire.wire.repair import Repairer

log = logging.getLogger("tokenwire")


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
    try:
        while not repairer.ended:
            try:
                piece = await reply.read()
                events = repairer.feed(piece) if piece else repairer.end()
            except Interrupted as error:
                events = repairer.fail(error.message, error.CODE)
            except ApiError as error:
                log.warning("%s", error.message)
                events = repairer.end(error.message)
            if repairer.ended and not events.endswith(sse.DONE):
                events = address.redact(events)
            await write(events)
        await reply.linger()
    finally:
        log_findings(repairer.findings)
