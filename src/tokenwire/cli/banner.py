"""What `tokenwire serve` prints once it is ready."""

import json
import os
import shlex
from collections.abc import Sequence

from tokenwire.config.schema import Config, UpstreamModel
from tokenwire.config.values import KEY_VARIABLE
from tokenwire.factory.build import Built
from tokenwire.local.engine.messages import Loaded
from tokenwire.server.targets import ANY_MODEL


def banner(config: Config, built: Built, url: str, keys: Sequence[str]) -> str:
    name, *others = config.models
    first = built.local.get(name)
    if first and first.loaded and not (others or config.aliases):
        rows = _settings(first.loaded, first.tool_format)
    else:
        rows = _listing(config, built)
    if first and first.loaded and first.loaded.dimensions:
        command, example = f"curl {url}/embeddings", json.dumps({"model": name, "input": "Hello!"})
    else:
        command = f"curl -N {url}/chat/completions"
        example = json.dumps({"model": name, "stream": True, "messages": [{"role": "user", "content": "Hello!"}]})
    shown = f"${KEY_VARIABLE}" if os.environ.get(KEY_VARIABLE, "").strip() in keys else "YOUR_KEY"
    key = f' -H "Authorization: Bearer {shown}"' * bool(keys)
    width = max(len(label) for label, _ in rows)
    return "\n".join(
        [
            f"Serving {f'{len(config.models)} models' if others else name} at {url}",
            *(f"  {label:{width}} {text}" for label, text in rows),
            f"Open {url.removesuffix('v1')} in a browser, or try:",
            f"  {command}{key} -d {shlex.quote(example)}",
        ]
    )


def _settings(loaded: Loaded, tool_format: str | None) -> list[tuple[str, str]]:
    if loaded.dimensions:
        context, parallel = "input", "per pass"
        kind = ("vectors    ", f"{loaded.dimensions} dimensions, pooling: {loaded.pooling}")
    else:
        beyond = f" (the model was trained on {loaded.trained_context})" * (loaded.context > loaded.trained_context)
        context, parallel = f"request{beyond}", f"({loaded.cache_bytes / 2**20:.0f} MiB of cache)"
        kind = ("tool format", tool_format or "none: the model has no chat template")
    return [
        ("context", f"{loaded.context} tokens per {context}"),
        ("parallel", f"{loaded.parallel} {parallel}"),
        ("threads", str(loaded.threads)),
        ("gpu layers", "all" if loaded.gpu_layers < 0 else str(loaded.gpu_layers)),
        kind,
    ]


def _listing(config: Config, built: Built) -> list[tuple[str, str]]:
    rows = []
    for name, model in config.models.items():
        if isinstance(model, UpstreamModel):
            asked = model.model or ("any other model" if name == ANY_MODEL else name)
            rows.append((name, f" {asked}, from {built.upstreams[name].address}"))
        else:
            rows.append((name, " local, loaded" if built.local[name].status().memory else " local, loads on first use"))
    return rows + [(alias, f" alias of {', then '.join(names)}") for alias, names in config.aliases.items()]
