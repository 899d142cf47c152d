"""A local model as a backend: it admits requests, and has a worker for them while the pool keeps it loaded."""

import dataclasses
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tokenwire.core.backend import Generation, Status
from tokenwire.core.embedding import EmbeddingRequest, Embeddings
from tokenwire.core.errors import ApiError, SetupError, shutting_down
from tokenwire.core.kinds import Kind, wrong_kind
from tokenwire.core.log import log
from tokenwire.core.offload import SizeClasses
from tokenwire.core.request import Conversation, Prompts, Request
from tokenwire.core.reranking import Ranking, RerankRequest
from tokenwire.core.tokenizing import ShownPrompt, TokenizeRequest, Tokens
from tokenwire.local.chat_format import ChatSettings
from tokenwire.local.embedding import InputEncoder, LocalEmbedding
from tokenwire.local.engine.messages import LimitCache, Loaded, Neighbours, Prepare, Settings
from tokenwire.local.generation import DraftCounts, LocalGeneration
from tokenwire.local.grammar.builder import GrammarBuilder
from tokenwire.local.header import read_header
from tokenwire.local.images.files import BadImage
from tokenwire.local.images.layout import Layout, Shape
from tokenwire.local.images.reader import ImageReader
from tokenwire.local.llama import Vocabulary
from tokenwire.local.measuring import Measurement
from tokenwire.local.pool import Lease, Pool
from tokenwire.local.preview import preview
from tokenwire.local.prompt import Images, Prompter
from tokenwire.local.recovery import Supervisor
from tokenwire.local.reranking import PairEncoder, ranking
from tokenwire.local.sampling import ModelSampling
from tokenwire.local.tokenizer import Tokenizer
from tokenwire.local.work import Work
from tokenwire.local.worker import Worker

# About what a vocabulary takes in its file. Reading one then holds up no small request.
_VOCABULARY_BYTES = 2 * 2**20
# Rendering and tokenizing are far slower than parsing. With threads of their own, they hold up no body.
_PROMPT_THREADS = SizeClasses(8 * 1024, 64 * 1024, 256 * 1024, 2**20)
_UNKNOWN_CALLS = (
    "The template of %s writes tool calls in a format that tokenwire does not know. The model gets the built-in "
    "format, which it was not trained on. --tool-format chooses another: see docs/tools.md."
)
_SKIPPED_SAMPLING = "These sampling settings from the makers of %s are not applied: %s"


class LocalBackend:
    """A `Backend`, an `Embedder` and a `Reranker`. A model is one of them, and the wrong call is a 400."""

    # From the first load on. The vocabulary outlives the weights, because a cancelled request's thread may use it.
    _tokenizer: Tokenizer
    _worker: Worker

    def __init__(
        self, name: str, settings: Settings, chat: ChatSettings, pool: Pool, *, queue: int, idle_seconds: float
    ) -> None:
        self.name = name
        self.idle_seconds = idle_seconds
        self.projector_path = settings.projector_path
        self.size = 0
        self.loaded: Loaded | None = None
        self.tool_format: str | None = None
        self._settings = settings
        self._chat = chat
        self._pool = pool
        self._queue = queue
        self._inputs: InputEncoder | None = None
        self._pairs: PairEncoder | None = None
        self._prompter: Prompter | None = None
        self._images: ImageReader | None = None
        self._grammars = GrammarBuilder()
        self._admitted = self._loads = 0
        self._drafts = DraftCounts()
        self._supervisor = Supervisor()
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
        self._images = ImageReader() if self.loaded.reads_images else None
        self.size = self.loaded.weight_bytes + self.loaded.cache_bytes
        # A later worker must have the context that clients were told of.
        self._settings = replace(self._settings, context=self.loaded.context, parallel=self.loaded.parallel)
        self._loads += 1
        if self._prompter:
            worker.submit(Prepare(list(self._prompter.markers)))
        worker.on_exit(partial(self._worker_ended, worker))
        shape = f"{self.loaded.parallel} x {self.loaded.context} tokens, {self.size / 2**20:.0f} MiB"
        log.info("Loaded %s in %.1f s: %s", self.name, time.monotonic() - started, shape)

    async def unload(self) -> None:
        await self._worker.stop(persist=self._settings.cache_disk > 0)
        await self._grammars.stop()

    def limit_cache(self, size: int) -> None:
        self._worker.submit(LimitCache(size))

    def _worker_ended(self, worker: Worker) -> None:
        self._pool.retire(self)
        self._supervisor.worker_ended(worker)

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
            kind = "a reranker" if loaded.kind == "reranker" else "an embedding model"
            raise SetupError(f"{self.name} is {kind}, so it takes no chat template and no tool format.")
        stamp, vocabulary = self._file_stamp(), Vocabulary(Path(self._settings.path))
        tokenizer = Tokenizer(vocabulary)
        self._inputs = InputEncoder(tokenizer, loaded.context) if loaded.kind == "embedder" else None
        self._pairs = PairEncoder(tokenizer, loaded.context) if loaded.kind == "reranker" else None
        self._prompter = (
            None if loaded.dimensions else Prompter(vocabulary, self._chat, loaded.context, loaded.needs_checkpoints)
        )
        formats = self._prompter.formats if self._prompter else None
        self.tool_format = formats.with_tools.renderer.family.name if formats else None
        self._read_header()  # The file may have been replaced since start-up.
        self._tokenizer = tokenizer
        self._stamp: tuple[int, int] = stamp
        if formats and formats.with_tools.unknown_calls:
            log.warning(_UNKNOWN_CALLS, self.name)
        if self.sampling.skipped:
            log.warning(_SKIPPED_SAMPLING, self.name, ", ".join(self.sampling.skipped))

    def status(self) -> Status:
        loaded, open_work = self.loaded, self._supervisor.open
        alive = loaded is not None and self._worker.alive
        running = min(len(open_work), loaded.parallel) if loaded and alive else 0
        slots = loaded.parallel if loaded and alive else 0
        wanted = sum(work.slots for work in open_work)
        return Status(
            context_length=loaded.context if loaded else self.preview.context,
            memory=self.size if alive else 0,
            running=running,
            queued=self._admitted - running,
            loads=self._loads,
            recovered=self._supervisor.recovered,
            slots=slots,
            busy_slots=min(wanted, slots),
            drafted_tokens=self._drafts.drafted,
            accepted_tokens=self._drafts.accepted,
            chats=self.tool_format is not None if loaded else self.preview.chats,
            sampling=self.sampling.values,
            reads_images=self.projector_path is not None,
        )

    def interrupt(self) -> None:
        """End every open request with an error, and refuse new ones."""
        self._closed = True
        self._grammars.interrupt()
        for work in self._supervisor.open:
            work.fail(shutting_down())

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[Generation]:
        async with self._admission() as lease:
            if not self._prompter:
                raise self._is_no("generator")
            request, images = await self._read_images(self.sampling.fill(request), lease, self._prompter.check_images)
            prompts = await _PROMPT_THREADS.run(partial(self._prompter.build, request, images), _size(request))
            if spec := prompts[0].grammar_spec:
                prompts = [dataclasses.replace(prompts[0], grammar=await self._grammars.build(spec))]
            generation = LocalGeneration(request, prompts, self._tokenizer.vocabulary, self._drafts)
            # The model is let go with its last token, so that a stalled reader holds up no reload and no eviction.
            generation.on_end.append(lease.release)
            with self._running(generation, lease):
                yield generation

    async def count_tokens(self, request: Request) -> int:
        prompter = await self._known_prompter()
        request, images = await self._read_images_alone(request)
        assert isinstance(request.input, Conversation)
        return await _PROMPT_THREADS.run(partial(prompter.count, request.input, images), _size(request))

    async def apply_template(self, request: Request, *, with_tokens: bool) -> ShownPrompt:
        prompter = await self._known_prompter()
        request, images = await self._read_images_alone(request)
        assert isinstance(request.input, Conversation)
        return await _PROMPT_THREADS.run(partial(prompter.show, request.input, with_tokens, images), _size(request))

    async def tokenize(self, request: TokenizeRequest) -> Tokens:
        return await _PROMPT_THREADS.run(partial((await self._known_tokenizer()).tokenize, request), _size(request))

    async def detokenize(self, tokens: list[int]) -> str:
        return await _PROMPT_THREADS.run(partial((await self._known_tokenizer()).detokenize, tokens), len(tokens))

    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        async with self._admission() as lease:
            if not self._inputs:
                raise self._is_no("embedder")
            most = self._worker.loaded.dimensions
            if (dimensions := request.dimensions or most) > most:
                message = f"Invalid 'dimensions': this model's vectors have {most}."
                raise ApiError(message, param="dimensions", code="invalid_value")
            inputs = await _PROMPT_THREADS.run(partial(self._inputs.encode, request), _size(request))
            return Embeddings(await self._pooled(inputs, dimensions, lease), sum(map(len, inputs)))

    async def rerank(self, request: RerankRequest) -> Ranking:
        async with self._admission() as lease:
            if not self._pairs:
                raise self._is_no("reranker")
            # The query is read again with each document.
            size = _size(request) + len(request.query) * len(request.documents)
            pairs = await _PROMPT_THREADS.run(partial(self._pairs.encode, request), size)
            return ranking(await self._pooled(pairs, 1, lease), sum(map(len, pairs)))

    async def _read_images(
        self, request: Request, lease: Lease, check_length: Callable[[int, float], None] = lambda *_: None
    ) -> tuple[Request, Images]:
        """The request with its images numbered, and the images. A model without a projector leaves them as they are."""
        if not (self._images and isinstance(request.input, Conversation)):
            return request, ()
        conversation, images = await self._images.read(request.input, partial(self._measure, lease), check_length)
        return replace(request, input=conversation), images

    async def _read_images_alone(self, request: Request) -> tuple[Request, Images]:
        """Read images for a request that generates nothing. Only the loaded projector can measure them."""
        assert isinstance(request.input, Conversation)
        if not (self._images and any(message.has_media for message in request.input.messages)):
            return request, ()
        async with self._admission() as lease:
            return await self._read_images(request, lease)

    async def _measure(self, lease: Lease, shape: Shape) -> Layout:
        with self._running(measurement := Measurement(shape), lease):
            reply = await measurement.result
        if reply.error is not None:
            raise BadImage(reply.error)
        return reply.layout

    async def _pooled(self, inputs: list[list[int]], dimensions: int, lease: Lease) -> list[bytes]:
        with self._running(embedding := LocalEmbedding(inputs, dimensions), lease):
            return await embedding.result

    async def _known_tokenizer(self) -> Tokenizer:
        """The tokenizer, which takes a first load and needs no weights after that."""
        if self.loaded is None:
            async with self._admission():
                pass
        return self._tokenizer

    async def _known_prompter(self) -> Prompter:
        await self._known_tokenizer()
        if not self._prompter:
            raise self._is_no("generator")
        return self._prompter

    def _is_no(self, wanted: Kind) -> ApiError:
        assert self.loaded
        return wrong_kind(self.name, self.loaded.kind, wanted=wanted)

    @asynccontextmanager
    async def _admission(self) -> AsyncIterator[Lease]:
        """Hold a place in the queue, and the model in memory."""
        if self._admitted >= (capacity := (self._settings.parallel or 1) + self._queue):
            message = f"The server is busy with {capacity} requests, running or queued. Try again soon."
            raise ApiError(message, status=429, code="rate_limit_exceeded", retry_after=1)
        self._admitted += 1
        try:
            async with AsyncExitStack() as stack:
                with self._explaining_failed_loads():
                    lease = await stack.enter_async_context(self._pool.hold(self))
                yield lease
        finally:
            self._admitted -= 1

    @contextmanager
    def _explaining_failed_loads(self) -> Iterator[None]:
        try:
            yield
        except SetupError as error:
            # The cause may name a path, so it goes to the log alone.
            log.error("Cannot load %s: %s", self.name, error)
            raise self._unavailable("cannot be loaded. The server's log has the cause") from None

    def _running(self, work: Work, lease: Lease) -> AbstractContextManager[None]:
        if self._closed:
            raise shutting_down()
        return self._supervisor.run(work, self._worker, partial(self._reload, lease))

    async def _reload(self, lease: Lease) -> Worker:
        """The worker that follows a dead one, if it can go on from that one's tokens."""
        stamp, read_images = self._stamp, self._worker.loaded.reads_images
        with self._explaining_failed_loads():
            try:
                await lease.renew()
            except SetupError as error:
                # What killed one process, such as a passing lack of memory, may kill the next while it loads.
                log.warning("Trying once more to load %s: %s", self.name, error)
                await lease.renew()
        if self._stamp != stamp or (read_images and not self._worker.loaded.reads_images):
            raise self._unavailable("crashed, and its files have changed since this request began. Try again")
        return self._worker

    def _unavailable(self, problem: str) -> ApiError:
        return ApiError(f"The model {self.name!r} {problem}.", status=503, code="model_unavailable", retry_after=1)


def _size(request: Request | EmbeddingRequest | RerankRequest | TokenizeRequest) -> int:
    """About how many bytes of text preparing a request goes through."""
    size = len(msgspec.json.encode(request))
    if isinstance(request, Request) and isinstance(request.input, Prompts):
        size += len(request.input.suffix or "") * len(request.input.items)
    return size
