"""From settings to a running engine."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tokenwire.core.errors import OutOfMemory, SetupError
from tokenwire.local import llama
from tokenwire.local.batch import MAX_BATCH_TOKENS, Feed
from tokenwire.local.engine import machine
from tokenwire.local.engine.cache.checkpoints import checkpoints_per_conversation
from tokenwire.local.engine.cache.prompt_cache import PromptCache
from tokenwire.local.engine.cache.ram import RamCache
from tokenwire.local.engine.cache.setup import disk_cache, ram_limit
from tokenwire.local.engine.embedding import EmbeddingEngine
from tokenwire.local.engine.encoder import EMBEDDING_CACHE_BYTES, ImageEncoder
from tokenwire.local.engine.loop import Engine
from tokenwire.local.engine.messages import Loaded, Settings
from tokenwire.local.engine.placement import Placement, Weights
from tokenwire.local.engine.reranking import Scorer
from tokenwire.local.engine.scheduler import Scheduler
from tokenwire.local.engine.sizing import CacheCost, shapes_to_try
from tokenwire.local.engine.speculation.costs import StepCosts
from tokenwire.local.engine.speculation.draft_model import DRAFT_CONTEXT, DraftModel
from tokenwire.local.engine.speculation.speculator import Speculator
from tokenwire.local.preview import EMBEDDING_CONTEXT
from tokenwire.local.store.gguf_files import part_paths

# Prompt tokens per step on a CPU. A step is how long running streams, and a cancellation, must wait.
# llama.cpp's attention is far faster from 64 tokens on, and the first of a chunk goes with the streams' tokens.
_SHARED_CHUNK = 65
_SOLO_CHUNK = 256
_EMBEDDING_SLOTS_ON_GPU = 32


def load(settings: Settings, warn: Callable[[str], None] = print) -> tuple[Engine | EmbeddingEngine, Loaded]:
    path, threads = Path(settings.path), settings.threads or machine.usable_cores()
    placement = _place(path, settings)
    placement.claim()
    if settings.gpu_layers is None and placement.gpu_layers >= 0 and llama.gpus():
        warn(f"Only {placement.gpu_layers} layers of {path.name} fit on the GPU. The CPU runs the rest, more slowly.")
    try:
        model = llama.Model(path, placement.gpu_layers, mapped=settings.mmap, paged=placement.paged)
        if model.pooling:
            return _load_embedder(model, settings, threads, placement.gpu_layers, warn)
        if not model.generates:
            raise SetupError(
                f"{path.name} is neither a model that generates text, nor an embedding model or a reranker."
            )
        return _load_generator(model, settings, threads, placement, warn)
    except OutOfMemory:
        raise
    except SetupError as error:
        # A GPU that is fuller than was reckoned does not say how much it lacks, or that memory is the cause.
        raise (OutOfMemory(str(error), 1) if placement.gpu_layers and settings.neighbours.held else error) from None


def _place(path: Path, settings: Settings) -> Placement:
    gpus = llama.gpus() if settings.gpu_layers != 0 else []
    if settings.gpu_layers and not gpus:
        raise SetupError("--gpu-layers needs a GPU and an engine built for it: see docs/install.md.")
    weights = Weights.of(llama.tensor_sizes(part_paths(path)))
    if settings.draft_path:
        weights = weights.with_companion(_weight_bytes(settings.draft_path))
    if settings.projector_path:
        weights = weights.with_companion(_weight_bytes(settings.projector_path), EMBEDDING_CACHE_BYTES)
    return Placement(
        f"{path.name} with its draft model" if settings.draft_path else path.name,
        weights,
        machine.free_memory(),
        settings.neighbours,
        gpus,
        gpu_layers=settings.gpu_layers,
        may_page=settings.mmap is not False,
    )


def _weight_bytes(path: str) -> int:
    return sum(llama.tensor_sizes(part_paths(Path(path))).values())


def _load_generator(
    model: llama.Model, settings: Settings, threads: int, placement: Placement, warn: Callable[[str], None]
) -> tuple[Engine, Loaded]:
    path, gpu_layers = Path(settings.path), placement.gpu_layers

    cost, draft = _cache_cost(model, path, threads, settings.cache_type), None
    if settings.draft_path:
        draft = llama.Model(Path(settings.draft_path), -1 if gpu_layers else 0, mapped=settings.mmap)
        cost = replace(cost, draft_model=_cache_cost(draft, Path(settings.draft_path), threads).state(DRAFT_CONTEXT))

    encoder = _image_encoder(settings, model, threads, gpu_layers, warn)
    projector = settings.projector_path if encoder else None

    def open_context(length: int, slots: int) -> llama.Context:
        return llama.Context(model, context=length, slots=slots, threads=threads, cache_type=settings.cache_type)

    shapes = shapes_to_try(
        cost,
        placement.spaces,
        trained_context=model.trained_context,
        context=settings.context,
        slots=settings.parallel,
        models=settings.neighbours.count + 1,
    )
    placement.claim(cost, *shapes[0])
    try:
        context, (length, slots) = _first_that_fits(open_context, shapes)
        speculator = _speculator(model, draft, length, slots, threads) if settings.speculation else None
    except llama.EngineError as error:
        raise SetupError(f"Cannot run {path.name}: {error}. If memory is short, lower --context.") from None

    ram = RamCache(ram_limit(settings, placement.spare_ram(cost, length, slots)))
    # A saved state names the number of slots, and llama.cpp refuses it in a context with another.
    # With LongRoPE, the context's length decides how positions are encoded in it.
    shaped_by = (llama.BUILD, settings.cache_type, slots, length, bool(gpu_layers))
    disk = disk_cache(settings, [*part_paths(path), *map(Path, filter(None, [projector]))], shaped_by, warn)
    cache = PromptCache(context, slots, ram, disk, cost.checkpoints or None, recurrent=model.recurrent)
    scheduler = Scheduler(
        cache,
        shared_chunk=MAX_BATCH_TOKENS if gpu_layers else _SHARED_CHUNK,
        solo_chunk=MAX_BATCH_TOKENS if gpu_layers else _SOLO_CHUNK,
    )
    loaded = Loaded(
        threads,
        length,
        slots,
        gpu_layers,
        model.trained_context,
        model.weight_bytes + sum(map(_weight_bytes, filter(None, [settings.draft_path, projector]))),
        cost.of(length, slots) + (EMBEDDING_CACHE_BYTES if encoder else 0),
        engine=llama.ENGINE,
        mapped=model.mapped,
        cache_ram=ram.limit,
        needs_checkpoints=model.needs_checkpoints,
        reads_images=encoder is not None,
    )
    return Engine(context, cache, scheduler, llama.Vocabulary(path), speculator, encoder), loaded


def _image_encoder(
    settings: Settings, model: llama.Model, threads: int, gpu_layers: int, warn: Callable[[str], None]
) -> ImageEncoder | None:
    if not (path := settings.projector_path):
        return None
    try:
        from tokenwire.local.llama.projector import Projector  # It opens a library that a text-only build may lack.

        return ImageEncoder(Projector(Path(path), model, threads=threads, on_gpu=bool(gpu_layers)))
    except (llama.EngineError, SetupError) as error:
        problem = f"Cannot load the projector {path}: {str(error).rstrip('.')}."
        if not settings.projector_optional:
            raise SetupError(f"{problem} Serve without it: --no-mmproj.") from None
        warn(f"{problem} The model reads text only.")
        return None


def _speculator(model: llama.Model, draft: llama.Model | None, length: int, slots: int, threads: int) -> Speculator:
    costs, draft_model = StepCosts(), None
    if draft:
        context = llama.Context(draft, context=DRAFT_CONTEXT, slots=slots, threads=threads)
        shared_tokens = min(model.vocabulary_size, draft.vocabulary_size)
        draft_model = DraftModel(context, slots, shared_tokens, draft.needs_checkpoints, costs)
    return Speculator(length, costs, draft_model, recurrent=model.recurrent)


def _load_embedder(
    model: llama.Model, settings: Settings, threads: int, gpu_layers: int, warn: Callable[[str], None]
) -> tuple[EmbeddingEngine, Loaded]:
    name, trained = Path(settings.path).name, model.trained_context
    length = settings.context or min(trained, EMBEDDING_CONTEXT)
    # Beside other models, the flag is meant for them.
    if length > trained and not settings.neighbours.count:
        raise SetupError(f"{name} reads at most {trained} tokens. Lower --context.")
    length = min(length, trained)
    # Alone in its pass, an input always gets the very same vector. A CPU gains little from sharing one.
    slots = settings.parallel or (_EMBEDDING_SLOTS_ON_GPU if gpu_layers else 1)
    try:
        context = llama.EmbeddingContext(model, context=length, slots=slots, threads=threads)
        pooler = Scorer(model, context, Path(settings.path), warn) if model.pooling == "rank" else context
        pooler.embed([[0, 0]])  # A model that cannot run fails now, and not on a request.
    except llama.EngineError as error:
        raise SetupError(f"Cannot run {name}: {error}. If memory is short, lower --context.") from None
    loaded = Loaded(
        threads,
        length,
        slots,
        gpu_layers,
        trained,
        model.weight_bytes,
        0,
        model.dimensions,
        model.pooling,
        llama.ENGINE,
        model.mapped,
    )
    return EmbeddingEngine(pooler, slots, normalize=pooler is context), loaded


def _cache_cost(model: llama.Model, path: Path, threads: int, cache_type: str = "f16") -> CacheCost:
    """Decode two tokens and watch the state grow. That holds for every architecture, and warms the weights."""
    sizes, partial = [], []
    try:
        with llama.Context(model, context=256, slots=1, threads=threads, cache_type=cache_type) as probe:
            for position in range(2):
                probe.decode([Feed(0, position, [0], 1)])
                sizes.append(probe.state_bytes(0))
                partial.append(probe.state_bytes(0, partial=True))
    except llama.EngineError as error:
        setting = "" if cache_type == "f16" else f" with --cache-type {cache_type}"
        raise SetupError(f"Cannot run {path.name}{setting}: {error}.") from None
    growth = sizes[1] - sizes[0]
    in_window = partial[1] - partial[0] if model.window else 0
    cost = CacheCost(growth - in_window, sizes[0] - growth, in_window, model.window)
    if not model.needs_checkpoints:
        return cost
    return replace(cost, checkpoints=checkpoints_per_conversation(cost.checkpoint(model.window)))


def _first_that_fits(
    open_context: Callable[[int, int], llama.Context], shapes: list[tuple[int, int]]
) -> tuple[llama.Context, tuple[int, int]]:
    """What a GPU needs for computing is only found out by asking for it."""
    try:
        return open_context(*shapes[0]), shapes[0]
    except llama.EngineError:
        if len(shapes) == 1:
            raise
        return _first_that_fits(open_context, shapes[1:])
