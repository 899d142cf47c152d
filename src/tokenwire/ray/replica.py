"""One whole server as a Ray Serve replica. A call takes an HTTP request, and yields the answer's ASGI messages."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator

import ray
from msgspec.structs import replace
from starlette.types import Message, Scope

from tokenwire.config.schema import Config, LocalModel
from tokenwire.config.values import KEY_VARIABLE
from tokenwire.core.errors import SetupError
from tokenwire.core.log import log
from tokenwire.factory.build import build_hosted
from tokenwire.server.http.listener import allow_many_connections


def within(config: Config, cpus: float, gpus: float) -> Config:
    """By default a model takes every core and any GPU, and Ray reserves them without enforcing it."""

    def limited(model: LocalModel) -> LocalModel:
        layers = 0 if model.gpu_layers is None and not gpus else model.gpu_layers
        return replace(model, threads=model.threads or max(int(cpus), 1), gpu_layers=layers)

    local = {name: limited(model) for name, model in config.models.items() if isinstance(model, LocalModel)}
    return replace(config, models=config.models | local)


class Replica:
    async def __init__(self, config: Config, needs_key: bool) -> None:  # type: ignore[misc]
        if needs_key and not os.environ.get(KEY_VARIABLE, "").strip():
            raise SetupError(
                f"{KEY_VARIABLE} is set where the app was deployed, but not on this node. Set it here too."
            )
        log.setLevel(logging.INFO)
        log.parent = logging.getLogger("ray.serve")
        allow_many_connections()
        given = ray.get_runtime_context().get_assigned_resources()  # type: ignore[no-untyped-call]
        config = within(config, given.get("CPU", 0), given.get("GPU", 0))
        self._service = await asyncio.to_thread(build_hosted, config)
        await self._service.lifespan.start()

    async def __del__(self) -> None:
        """Ray awaits this once the replica has drained."""
        if hasattr(self, "_service"):
            await self._service.lifespan.close()

    async def answer(self, _ticket: None, scope: Scope, body: bytes) -> AsyncIterator[list[Message]]:
        unread, gone = [{"type": "http.request", "body": body}], asyncio.Event()
        outbox: asyncio.Queue[Message | None] = asyncio.Queue()

        async def receive() -> Message:
            if unread:
                return unread.pop()
            await gone.wait()
            return {"type": "http.disconnect"}

        serving = asyncio.create_task(self._service(scope, receive, outbox.put))
        serving.add_done_callback(lambda _: outbox.put_nowait(None))
        try:
            while True:
                # Whatever is ready leaves together, and nothing waits for more.
                batch = [await outbox.get(), *(outbox.get_nowait() for _ in range(outbox.qsize()))]
                yield [message for message in batch if message]
                if batch[-1] is None:
                    return
        finally:
            # Ray's cancellation becomes the disconnect that the server knows.
            gone.set()
            await asyncio.shield(serving)
