"""What `tokenwire serve` prints once it is ready."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tokenwire.cli.options import recording_note
from tokenwire.config.schema import Config, LocalModel, UpstreamModel
from tokenwire.config.values import KEY_VARIABLE
from tokenwire.core.request import Sampling
from tokenwire.dialects.defaults import Defaults
from tokenwire.factory.build import Built
from tokenwire.local.engine.messages import Loaded
from tokenwire.local.engine.sizing import in_words
from tokenwire.server.targets import ANY_MODEL

if TYPE_CHECKING:
    from tokenwire.local.backend import LocalBackend

_NO_SAMPLING = "temperature 1 and no cut-off: the model states no settings"


def banner(config: Config, built: Built, url: str, keys: Sequence[str]) -> str:
    name, *others = config.models
    first, model = built.local.get(name), config.models[name]
    if first and first.loaded and isinstance(model, LocalModel) and not (others or config.aliases):
        rows, notes = _engine(first.loaded), []
        if first.loaded.dimensions:
            rows += _embedding(first.loaded)
        else:
            rows += _generation(first.loaded, model.cache_type, config.server.cache_disk)
            rows.append(("speculation", _speculation(model)))
            rows.append(("sampling", _sampling(first.sampling.values, model.defaults) or _NO_SAMPLING))
            rows.append(("tool format", first.tool_format or "none: the model has no chat template"))
            if images := _images(first):
                rows.append(("images", images))
    else:
        rows, notes = _listing(config, built), _shared(config, built)
    command, body = _example(first, url)
    example = json.dumps({"model": name, **body})
    shown = f"${KEY_VARIABLE}" if os.environ.get(KEY_VARIABLE, "").strip() in keys else "YOUR_KEY"
    key = f' -H "Authorization: Bearer {shown}"' * bool(keys)
    width = max(len(label) for label, _ in rows)
    return "\n".join(
        [
            f"Serving {f'{len(config.models)} models' if others else name} at {url}",
            *(f"  {label:{width}} {text}" for label, text in rows),
            *notes,
            *recording_note(config.server),
            f"Open {url.removesuffix('v1')} in a browser, or try:",
            f"  {command}{key} -d {shlex.quote(example)}",
        ]
    )


def _example(local: LocalBackend | None, url: str) -> tuple[str, dict[str, object]]:
    """A curl command and its body, for the route that the model answers on."""
    if local and (local.loaded.kind == "reranker" if local.loaded else local.preview.reranks):
        return f"curl {url}/rerank", {"query": "What do cats eat?", "documents": ["Rain fell.", "Cats eat fish."]}
    if local and local.preview.embeds:
        return f"curl {url}/embeddings", {"input": "Hello!"}
    return f"curl -N {url}/chat/completions", {"stream": True, "messages": [{"role": "user", "content": "Hello!"}]}


def _images(local: LocalBackend) -> str | None:
    if not local.projector_path or (local.loaded and not local.loaded.reads_images):
        return None
    return f"through {Path(local.projector_path).name}"


def _engine(loaded: Loaded) -> list[tuple[str, str]]:
    return [
        ("engine", loaded.engine),
        ("weights", f"{in_words(loaded.weight_bytes)}, {'mapped from the file' if loaded.mapped else 'in memory'}"),
        ("threads", str(loaded.threads)),
        ("gpu layers", "all" if loaded.gpu_layers < 0 else str(loaded.gpu_layers)),
    ]


def _embedding(loaded: Loaded) -> list[tuple[str, str]]:
    vectors = ("vectors", f"{loaded.dimensions} dimensions, pooling: {loaded.pooling}")
    return [
        ("context", f"{loaded.context} tokens per input"),
        ("parallel", f"{loaded.parallel} per pass"),
        ("scores", "from 0 to 1, for a query and a document as one input") if loaded.kind == "reranker" else vectors,
    ]


def _generation(loaded: Loaded, cache_type: str, cache_disk: int) -> list[tuple[str, str]]:
    beyond = f" (the model was trained on {loaded.trained_context})" * (loaded.context > loaded.trained_context)
    images = " and encoded images" * loaded.reads_images
    ram, disk = (f"up to {in_words(size)}" if size else "off" for size in (loaded.cache_ram, cache_disk))
    return [
        ("context", f"{loaded.context} tokens per request{beyond}"),
        ("parallel", f"{loaded.parallel} ({in_words(loaded.cache_bytes)} of {cache_type} cache{images})"),
        ("ram cache", ram),
        ("disk cache", disk),
    ]


def _speculation(model: LocalModel) -> str:
    if not model.speculation:
        return "off"
    return f"lookup, and the draft model {model.draft}" if model.draft else "lookup"


def _sampling(makers: Mapping[str, float], defaults: Defaults) -> str:
    """The sampling settings of a request that states none, and where each comes from."""
    configured = {
        name: value for name in Sampling.__struct_fields__ if (value := getattr(defaults, name, None)) is not None
    }
    kept = {name: value for name, value in makers.items() if name not in configured}
    return "; ".join(
        f"{', '.join(f'{name} {value}' for name, value in settings.items())} (from {source})"
        for source, settings in (("the config", configured), ("the model", kept))
        if settings
    )


def _shared(config: Config, built: Built) -> list[str]:
    """What holds for all local models."""
    if not built.local:
        return []
    from tokenwire.local.llama import ENGINE

    disk = f" The disk cache holds up to {in_words(config.server.cache_disk)}." * bool(config.server.cache_disk)
    return [f"The engine is {ENGINE}.{disk}"]


def _listing(config: Config, built: Built) -> list[tuple[str, str]]:
    rows = []
    for name, model in config.models.items():
        if isinstance(model, UpstreamModel):
            asked = model.model or ("any other model" if name == ANY_MODEL else name)
            rows.append((name, f" {asked}, from {built.upstreams[name].address}"))
        else:
            status = built.local[name].status()
            sampling = _sampling(status.sampling, model.defaults)
            state = "loaded" if status.memory else "loads on first use"
            images = _images(built.local[name])
            details = f", sees images {images}" * bool(images) + f", with {sampling}" * bool(sampling)
            rows.append((name, f" local, {state}{details}"))
    return rows + [(alias, f" alias of {', then '.join(names)}") for alias, names in config.aliases.items()]
