"""A local model as a backend: it admits requests, and has a worker for them while the pool keeps it loaded."""

import dataclasses
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tokenwire.core.backend import Generation, Status
from tokenwire.core.embedding import EmbeddingRequest, Embeddings, cannot_embed, cannot_generate
from tokenwire.core.errors import ApiError, SetupError, shutting_down
from tokenwire.core.log import log
from tokenwire.core.offload import SizeClasses
from tokenwire.core.request import Conversation, Prompts, Request
from tokenwire.local.chat_format import ChatSettings
from tokenwire.local.embedding import InputEncoder, LocalEmbedding
from tokenwire.local.engine.messages import LimitCache, Loaded, Neighbours, Prepare, Settings
from tokenwire.local.generation import DraftCounts, LocalGeneration
from tokenwire.local.grammar.builder import GrammarBuilder
from tokenwire.local.header import read_header
from tokenwire.local.llama import Vocabulary
from tokenwire.local.pool import Pool
from tokenwire.local.preview import preview
from tokenwire.local.prompt import Prompter
from tokenwire.local.sampling import ModelSampling
from tokenwire.local.worker import Worker

# About what a vocabulary takes in its file. Reading one then holds up no small request.
_VOCABULARY_BYTES = 2 * 2**20
# Rendering and tokenizing are far slower than parsing. With threads of their own, they hold up no body.
_PROMPT_THREADS = SizeClasses(8 * 1024, 64 * 1024, 256 * 1024, 2**20)
_UNKNOWN_CALLS = (
    "The template of %s writes tool calls in a format that tokenwire does not know. The model gets the built-in "
    "format, which it was not trained on. --tool-format chooses another: see docs/formats.md."
)
_SKIPPED_SAMPLING = "These sampling settings from the makers of %s are not applied: %s"


class LocalBackend:
    """A `Backend` and an `Embedder`. A model is one or the other, and the wrong call is a 400."""

    # From the first load on. The vocabulary outlives the weights, because a cancelled request's thread may use it.
    _vocabulary: Vocabulary
    _worker: Worker

    def __init__(
        self, name: str, settings: Settings, chat: ChatSettings, pool: Pool, *, queue: int, idle_seconds: float
    ) -> None:
        self.name = name
        self.idle_seconds = idle_seconds
        self.size = 0
        self.loaded: Loaded | None = None
        self.tool_format: str | None = None
        self._settings = settings
        self._chat = chat
        self._pool = pool
        self._queue = queue
        self._inputs: InputEncoder | None = None
        self._prompter: Prompter | None = None
        self._grammars = GrammarBuilder()
        self._admitted = self._loads = 0
        self._drafts = DraftCounts()
        self._open: set[LocalGeneration | LocalEmbedding] = set()
        self._closed = False
        self._read_header()

    async def load(self, neighbours: Neighbours) -> None:
        started = time.monotonic()
        # Unknown again, so that after a failure, such as a file that is gone, nothing is evicted on its word.
        self.size = 0
        # The worker goes first: a corrupt file can abort the process that reads it.
        worker = await Worker.start(replace(self._settings, neighbours=neighbours))
        try:
            if self.loaded is None or self._stamp != self._file_stamp():
                read = partial(self._read_vocabulary, worker.loaded, alone=not neighbours.count)
                await _PROMPT_THREADS.run(read, _VOCABULARY_BYTES)
        except BaseException:
            await worker.stop()
            raise
        self._worker, self.loaded = worker, worker.loaded
        self.size = self.loaded.weight_bytes + self.loaded.cache_bytes
        # A later worker must have the context that clients were told of.
        self._settings = replace(self._settings, context=self.loaded.context, parallel=self.loaded.parallel)
        self._loads += 1
        if self._prompter:
            worker.submit(Prepare(list(self._prompter.markers)))
        worker.on_death(lambda: self._pool.retire(self))
        shape = f"{self.loaded.parallel} x {self.loaded.context} tokens, {self.size / 2**20:.0f} MiB"
        log.info("Loaded %s in %.1f s: %s", self.name, time.monotonic() - started, shape)

    async def unload(self) -> None:
        await self._worker.stop(persist=self._settings.cache_disk > 0)
        await self._grammars.stop()

    def limit_cache(self, size: int) -> None:
        self._worker.submit(LimitCache(size))

    def _file_stamp(self) -> tuple[int, int]:
        stat = Path(self._settings.path).stat()
        return stat.st_size, stat.st_mtime_ns

    def _read_header(self) -> None:
        """Learn what can be known without a load."""
        metadata = read_header(Path(self._settings.path))
        self.preview = preview(metadata, self._settings.context, template_given=bool(self._chat.template))
        self.sampling = ModelSampling.of(metadata)

    def _read_vocabulary(self, loaded: Loaded, *, alone: bool) -> None:
        # Beside other models, such a flag is meant for them.
        if alone and loaded.dimensions and self._chat != ChatSettings(None, None):
            raise SetupError(f"{self.name} is an embedding model, so it takes no chat template and no tool format.")
        stamp, vocabulary = self._file_stamp(), Vocabulary(Path(self._settings.path))
        self._inputs = InputEncoder(vocabulary, loaded.context) if loaded.dimensions else None
        self._prompter = (
            None if loaded.dimensions else Prompter(vocabulary, self._chat, loaded.context, loaded.needs_checkpoints)
        )
        formats = self._prompter.formats if self._prompter else None
        self.tool_format = formats.with_tools.renderer.family.name if formats else None
        self._read_header()  # The file may have been replaced since start-up.
        self._vocabulary = vocabulary
        self._stamp: tuple[int, int] = stamp
        if formats and formats.with_tools.unknown_calls:
            log.warning(_UNKNOWN_CALLS, self.name)
        if self.sampling.skipped:
            log.warning(_SKIPPED_SAMPLING, self.name, ", ".join(self.sampling.skipped))

    def status(self) -> Status:
        loaded = self.loaded
        alive = loaded is not None and self._worker.alive
        running = min(len(self._open), loaded.parallel) if loaded else 0
        slots = loaded.parallel if loaded and alive else 0
        wanted = sum(work.slots if isinstance(work, LocalGeneration) else 1 for work in self._open)
        return Status(
            context_length=loaded.context if loaded else self.preview.context,
            memory=self.size if alive else 0,
            running=running,
            queued=self._admitted - running,
            loads=self._loads,
            slots=slots,
            busy_slots=min(wanted, slots),
            drafted_tokens=self._drafts.drafted,
            accepted_tokens=self._drafts.accepted,
            chats=self.tool_format is not None if loaded else self.preview.chats,
            sampling=self.sampling.values,
        )

    def interrupt(self) -> None:
        """End every open request with an error, and refuse new ones."""
        self._closed = True
        self._grammars.interrupt()
        for work in self._open:
            work.fail(shutting_down())

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[Generation]:
        async with self._admission() as release:
            if not self._prompter:
                raise cannot_generate(self.name)
            request = self.sampling.fill(request)
            prompts = await _PROMPT_THREADS.run(partial(self._prompter.build, request), _size(request))
            if spec := prompts[0].grammar_spec:
                prompts = [dataclasses.replace(prompts[0], grammar=await self._grammars.build(spec))]
            # The model is let go with its last token, so that a stalled reader holds up no reload and no eviction.
            generation = LocalGeneration(
                request, prompts, self._vocabulary, self._running_worker(), release, self._drafts
            )
            with self._tracking(generation):
                yield generation

    async def count_tokens(self, request: Request) -> int:
        if self.loaded is None:
            async with self._admission():
                pass
        if not self._prompter:
            raise cannot_generate(self.name)
        assert isinstance(request.input, Conversation)
        return await _PROMPT_THREADS.run(partial(self._prompter.count, request.input), _size(request))

    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        async with self._admission():
            if not self._inputs:
                raise cannot_embed(self.name)
            most = self._worker.loaded.dimensions
            if (dimensions := request.dimensions or most) > most:
                message = f"Invalid 'dimensions': this model's vectors have {most}."
                raise ApiError(message, param="dimensions", code="invalid_value")
            inputs = await _PROMPT_THREADS.run(partial(self._inputs.encode, request), _size(request))
            embedding = LocalEmbedding(inputs, dimensions, self._running_worker())
            with self._tracking(embedding):
                return Embeddings(await embedding.vectors, sum(map(len, inputs)))

    @asynccontextmanager
    async def _admission(self) -> AsyncIterator[Callable[[], None]]:
        """Hold a place in the queue, and the model in memory. What it yields lets go of the model early."""
        if self._admitted >= (capacity := (self._settings.parallel or 1) + self._queue):
            message = f"The server is busy with {capacity} requests, running or queued. Try again soon."
            raise ApiError(message, status=429, code="rate_limit_exceeded", retry_after=1)
        self._admitted += 1
        try:
            async with AsyncExitStack() as stack:
                try:
                    release = await stack.enter_async_context(self._pool.hold(self))
                except SetupError as error:
                    # The cause may name a path, so it goes to the log alone.
                    log.error("Cannot load %s: %s", self.name, error)
                    raise self._unavailable("cannot be loaded. The server's log has the cause") from None
                yield release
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

    def _running_worker(self) -> Worker:
        if self._closed:
            raise shutting_down()
        if not self._worker.alive:
            raise self._unavailable("has just crashed. Try again")
        return self._worker

    def _unavailable(self, problem: str) -> ApiError:
        return ApiError(f"The model {self.name!r} {problem}.", status=503, code="model_unavailable", retry_after=1)


def _size(request: Request | EmbeddingRequest) -> int:
    """About how many bytes of text preparing a request goes through."""
    size = len(msgspec.json.encode(request))
    if isinstance(request, Request) and isinstance(request.input, Prompts):
        size += len(request.input.suffix or "") * len(request.input.items)
    return size
