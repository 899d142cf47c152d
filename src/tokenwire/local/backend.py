"""A local model as a backend: it admits requests, and keeps a worker running for them."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from tokenwire.core.backend import Generation
from tokenwire.core.errors import ApiError, SetupError
from tokenwire.core.request import Conversation, Request
from tokenwire.local.engine.messages import Prepare, Settings
from tokenwire.local.generation import LocalGeneration
from tokenwire.local.llama import Vocabulary
from tokenwire.local.prompt import ChatSettings, Prompter
from tokenwire.local.worker import Worker


def _shutting_down() -> ApiError:
    return ApiError("The server is shutting down.", status=503, code="server_shutting_down")


class LocalBackend:
    def __init__(self, name: str, settings: Settings, worker: Worker, chat: ChatSettings, queue: int) -> None:
        self.name = name
        self.created = int(time.time())
        self.loaded = worker.loaded
        self.context_length = self.loaded.context
        # A replacement worker must have the context that clients were told of.
        self._settings = replace(settings, context=self.loaded.context, parallel=self.loaded.parallel)
        self._worker = worker
        self._restarting = asyncio.Lock()
        self._vocabulary = Vocabulary(Path(settings.path))
        self._prompter = Prompter(self._vocabulary, chat, self.context_length)
        self.tool_format = self._prompter.renderer.family.name if self._prompter.renderer else None
        worker.submit(Prepare(list(self._prompter.markers)))
        self._capacity = self.loaded.parallel + queue
        self._admitted = 0
        self._generations: set[LocalGeneration] = set()
        self._closed = False

    @classmethod
    @asynccontextmanager
    async def open(cls, name: str, settings: Settings, *, chat: ChatSettings, queue: int) -> AsyncIterator[Self]:
        # The worker goes first: a corrupt file can abort the process that reads it.
        worker = await Worker.start(settings)
        backend = None
        try:
            yield (backend := cls(name, settings, worker, chat, queue))
        finally:
            await (backend._worker if backend else worker).stop()

    def interrupt(self) -> None:
        """End every open generation with an error, and refuse new ones."""
        self._closed = True
        for generation in self._generations:
            generation.fail(_shutting_down())

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[Generation]:
        if self._admitted >= self._capacity:
            message = f"The server is busy with {self._capacity} requests, running or queued. Try again soon."
            raise ApiError(message, status=429, code="rate_limit_exceeded", retry_after=1)
        self._admitted += 1
        try:
            prompts = await asyncio.to_thread(self._prompter.build, request)
            generation = LocalGeneration(request, prompts, self._vocabulary, await self._running_worker())
            self._generations.add(generation)
            try:
                yield generation
            finally:
                self._generations.remove(generation)
                generation.cancel()
        finally:
            self._admitted -= 1

    async def count_tokens(self, request: Request) -> int:
        assert isinstance(request.input, Conversation)
        return await asyncio.to_thread(self._prompter.count, request.input)

    async def _running_worker(self) -> Worker:
        if not self._worker.alive:
            # Shielded, so that an impatient client cannot keep the model from ever loading.
            await asyncio.shield(self._restart())
        if self._closed:
            raise _shutting_down()
        return self._worker

    async def _restart(self) -> None:
        async with self._restarting:
            if not (self._worker.alive or self._closed):
                try:
                    self._worker = await Worker.start(self._settings)
                    self._worker.submit(Prepare(list(self._prompter.markers)))
                except SetupError as error:
                    raise ApiError(str(error), status=503, code="model_unavailable") from None
