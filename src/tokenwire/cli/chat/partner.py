"""Whom a chat talks to. Both kinds are a `Backend` in this process, so no port is opened."""

import asyncio
from typing import NamedTuple

from tokenwire.config.schema import LocalModel, Server
from tokenwire.core.backend import Backend
from tokenwire.core.errors import SetupError
from tokenwire.factory.extras import require_engine
from tokenwire.probe.discovery import first_model
from tokenwire.probe.endpoint import Endpoint
from tokenwire.server.service import Lifespan
from tokenwire.upstream.address import Address
from tokenwire.upstream.client import Upstream
from tokenwire.upstream.translation.backend import UpstreamBackend
from tokenwire.upstream.translation.cache import TranslationCache


class ChatModel(NamedTuple):
    backend: Backend
    context: int | None = None
    """Known for a local model alone."""
    keyless: bool = False
    """It is a server, and gets no key."""


async def remote(address: Address, model: str | None, timeout_s: float, life: Lifespan) -> ChatModel:
    upstream = Upstream(address, timeout_s)
    life.closes.append(upstream.close)
    model = model or await first_model(Endpoint(upstream, timeout_s))
    return ChatModel(UpstreamBackend(upstream, TranslationCache(), model, ()), keyless=not address.authorization)


def local(source: str, threads: int | None, context: int | None, life: Lifespan, runner: asyncio.Runner) -> ChatModel:
    """Fetch and load a local model. Fetching stays outside the loop, where Ctrl-C stops it at once."""
    require_engine()
    from tokenwire.factory.local import local_backends
    from tokenwire.local.store.obtain import obtain

    stored = obtain(source)
    # A terminal sends no images, so a projector would only take memory.
    model = LocalModel(
        source=str(stored.path), threads=threads, context=context, parallel=1, preload=True, mmproj=False
    )
    (backend,) = local_backends({stored.name: model}, Server(), life).values()
    runner.run(life.start())
    assert backend.loaded
    if backend.loaded.kind != "generator":
        kind = "a reranker" if backend.loaded.kind == "reranker" else "an embedding model"
        raise SetupError(f"{stored.name} is {kind}, so it cannot chat.")
    return ChatModel(backend, backend.loaded.context)
