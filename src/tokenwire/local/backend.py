"""A local model as a backend: it admits requests, and keeps a worker running for them."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from tokenwire.core.backend import Generation
from tokenwire.core.embedding import EmbeddingRequest, Embeddings, cannot_embed, cannot_generate
from tokenwire.core.errors import ApiError, SetupError
from tokenwire.core.request import Conversation, Request
from tokenwire.local.embedding import InputEncoder, LocalEmbedding
from tokenwire.local.engine.messages import Prepare, Settings
from tokenwire.local.generation import LocalGeneration
from tokenwire.local.llama import Vocabulary
from tokenwire.local.prompt import ChatSettings, Prompter
from tokenwire.local.worker import Worker


def _shutting_down() -> ApiError:
    return ApiError("The server is shutting down.", status=503, code="server_shutting_down")


class LocalBackend:
    """A `Backend` and an `Embedder`. A model is one or the other, and the wrong call is a 400."""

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
        embeds = bool(self.loaded.dimensions)
        self._inputs = InputEncoder(self._vocabulary, self.context_length) if embeds else None
        self._prompter = None if embeds else Prompter(self._vocabulary, chat, self.context_length)
        renderer = self._prompter.renderer if self._prompter else None
        self.tool_format = renderer.family.name if renderer else None
        self._prepare_worker()
        self._capacity = self.loaded.parallel + queue
        self._admitted = 0
        self._open: set[LocalGeneration | LocalEmbedding] = set()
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
        """End every open request with an error, and refuse new ones."""
        self._closed = True
        for work in self._open:
            work.fail(_shutting_down())

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[Generation]:
        if not self._prompter:
            raise cannot_generate(self.name)
        with self._admission():
            prompts = await asyncio.to_thread(self._prompter.build, request)
            generation = LocalGeneration(request, prompts, self._vocabulary, await self._running_worker())
            with self._tracking(generation):
                yield generation

    async def count_tokens(self, request: Request) -> int:
        if not self._prompter:
            raise cannot_generate(self.name)
        assert isinstance(request.input, Conversation)
        return await asyncio.to_thread(self._prompter.count, request.input)

    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        if not self._inputs:
            raise cannot_embed(self.name)
        dimensions = request.dimensions or self.loaded.dimensions
        if dimensions > self.loaded.dimensions:
            message = f"Invalid 'dimensions': this model's vectors have {self.loaded.dimensions}."
            raise ApiError(message, param="dimensions", code="invalid_value")
        with self._admission():
            inputs = await asyncio.to_thread(self._inputs.encode, request)
            embedding = LocalEmbedding(inputs, dimensions, await self._running_worker())
            with self._tracking(embedding):
                return Embeddings(await embedding.vectors, sum(map(len, inputs)))

    @contextmanager
    def _admission(self) -> Iterator[None]:
        if self._admitted >= self._capacity:
            message = f"The server is busy with {self._capacity} requests, running or queued. Try again soon."
            raise ApiError(message, status=429, code="rate_limit_exceeded", retry_after=1)
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    @contextmanager
    def _tracking(self, work: LocalGeneration | LocalEmbedding) -> Iterator[None]:
        self._open.add(work)
        try:
            yield
        finally:
            self._open.remove(work)
            work.cancel()

    def _prepare_worker(self) -> None:
        if self._prompter:
            self._worker.submit(Prepare(list(self._prompter.markers)))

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
                    self._prepare_worker()
                except SetupError as error:
                    raise ApiError(str(error), status=503, code="model_unavailable") from None
