"""From settings to a running engine."""

from collections.abc import Callable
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
from tokenwire.local.engine.loop import Engine
from tokenwire.local.engine.messages import Loaded, Settings
from tokenwire.local.engine.scheduler import Scheduler
from tokenwire.local.engine.sizing import CacheCost, Room, shapes_to_try
from tokenwire.local.store.gguf_files import part_paths

# Prompt tokens per step on a CPU. A step is how long running streams, and a cancellation, must wait.
# llama.cpp's attention is far faster from 64 tokens on, and the first of a chunk goes with the streams' tokens.
_SHARED_CHUNK = 65
_SOLO_CHUNK = 256
# An encoder's memory grows with the square of this.
_EMBEDDING_CONTEXT = 8192
_EMBEDDING_SLOTS_ON_GPU = 32


def load(settings: Settings, warn: Callable[[str], None] = print) -> tuple[Engine | EmbeddingEngine, Loaded]:
    gpu_layers = settings.gpu_layers
    if gpu_layers is None:
        gpu_layers = -1 if llama.gpus() else 0
    elif gpu_layers and not llama.gpus():
        raise SetupError("--gpu-layers needs a GPU and an engine built for it: see docs/install.md.")
    try:
        return _load(settings, gpu_layers, warn)
    except OutOfMemory:
        raise
    except SetupError as error:
        # A GPU does not say how much it lacks, or that memory is the cause.
        raise (OutOfMemory(str(error), 1) if gpu_layers and settings.neighbours.held else error) from None


def _load(settings: Settings, gpu_layers: int, warn: Callable[[str], None]) -> tuple[Engine | EmbeddingEngine, Loaded]:
    path, threads = Path(settings.path), settings.threads or machine.usable_cores()
    # Weights on a GPU take none of the machine's memory, and still count against a budget.
    size = path.stat().st_size
    room = Room(machine.free_memory() + size * bool(gpu_layers), settings.neighbours)
    room.claim(path.name, size)

    model = llama.Model(path, gpu_layers)
    if model.pooling:
        return _load_embedder(model, settings, threads, gpu_layers)
    if not model.generates:
        raise SetupError(f"{path.name} is neither a model that generates text nor an embedding model.")
    try:
        cost, checkpoints = _measure_cache(model, threads)
        shapes = shapes_to_try(
            cost,
            room=room.most - model.weight_bytes,
            trained_context=model.trained_context,
            context=settings.context,
            slots=settings.parallel,
            models=settings.neighbours.count + 1,
        )
        room.claim(path.name, model.weight_bytes + cost.of(*shapes[0]))
        context, (length, slots) = _first_that_fits(model, shapes, threads)
    except llama.EngineError as error:
        raise SetupError(f"Cannot run {path.name}: {error}. If memory is short, lower --context.") from None

    ram = RamCache(ram_limit(settings, room.most - model.weight_bytes - cost.of(length, slots)))
    # A saved state names the number of slots, and llama.cpp refuses it in a context with another.
    disk = disk_cache(settings, part_paths(path), (llama.BUILD, settings.cache_type, slots, bool(gpu_layers)), warn)
    cache = PromptCache(context, slots, ram, disk, checkpoints)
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
        model.weight_bytes,
        cost.of(length, slots),
        engine=llama.ENGINE,
        cache_ram=ram.limit,
        needs_checkpoints=model.needs_checkpoints,
    )
    return Engine(context, cache, scheduler, llama.Vocabulary(path)), loaded


def _load_embedder(
    model: llama.Model, settings: Settings, threads: int, gpu_layers: int
) -> tuple[EmbeddingEngine, Loaded]:
    name, trained = Path(settings.path).name, model.trained_context
    length = settings.context or min(trained, _EMBEDDING_CONTEXT)
    # Beside other models, the flag is meant for them.
    if length > trained and not settings.neighbours.count:
        raise SetupError(f"{name} reads at most {trained} tokens. Lower --context.")
    length = min(length, trained)
    # Alone in its pass, an input always gets the very same vector. A CPU gains little from sharing one.
    slots = settings.parallel or (_EMBEDDING_SLOTS_ON_GPU if gpu_layers else 1)
    try:
        context = llama.EmbeddingContext(model, context=length, slots=slots, threads=threads)
        context.embed([[0, 0]])  # A model that cannot run fails now, and not on a request.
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
    )
    return EmbeddingEngine(context, slots), loaded


def _measure_cache(model: llama.Model, threads: int) -> tuple[CacheCost, int | None]:
    """What a slot costs, and how many checkpoints it keeps if it needs any.

    It decodes two tokens and watches the state grow. That holds for every architecture, and warms the weights.
    """
    sizes, partial = [], []
    with llama.Context(model, context=256, slots=1, threads=threads) as probe:
        for position in range(2):
            probe.decode([Feed(0, position, [0], 1)])
            sizes.append(probe.state_bytes(0))
            partial.append(probe.state_bytes(0, partial=True))
    per_token = sizes[1] - sizes[0]
    if not model.needs_checkpoints:
        return CacheCost(per_token, per_slot=sizes[0] - per_token), None
    checkpoint_bytes = partial[0] + (partial[1] - partial[0]) * model.window
    checkpoints = checkpoints_per_conversation(checkpoint_bytes)
    return CacheCost(per_token, per_slot=sizes[0] - per_token + checkpoints * checkpoint_bytes), checkpoints


def _first_that_fits(
    model: llama.Model, shapes: list[tuple[int, int]], threads: int
) -> tuple[llama.Context, tuple[int, int]]:
    """A GPU's free memory is only found out by asking for it."""
    try:
        return llama.Context(model, context=shapes[0][0], slots=shapes[0][1], threads=threads), shapes[0]
    except llama.EngineError:
        if len(shapes) == 1:
            raise
        return _first_that_fits(model, shapes[1:], threads)
