"""`tokenwire serve`."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tokenwire.cli import options
from tokenwire.cli.extras import require_engine
from tokenwire.core.errors import SetupError
from tokenwire.local.batch import MAX_SLOTS
from tokenwire.local.formats.families import FAMILIES

if TYPE_CHECKING:
    from tokenwire.local.engine.messages import Loaded


@click.command()
@click.argument("model")
@options.host
@options.port
@click.option("--threads", type=click.IntRange(1, 512), help="CPU threads.  [default: the physical cores]")
@click.option("--context", type=click.IntRange(16, 2**24), help="Tokens per request.  [default: what fits]")
@click.option("--parallel", type=click.IntRange(1, MAX_SLOTS), help="Requests at once.  [default: what fits]")
@click.option("--gpu-layers", type=click.IntRange(-1, 2**20), help="Layers on the GPU.  [default: all, with a GPU]")
@click.option(
    "--queue",
    type=click.IntRange(0),
    default=64,
    show_default=True,
    help="Requests that may wait for a slot.",
)
@click.option(
    "--chat-template",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A Jinja template to use in place of the model's.",
)
@click.option(
    "--tool-format",
    type=click.Choice(sorted(FAMILIES)),
    help="How the model writes calls.  [default: from its template]",
)
@click.option(
    "--reasoning-field",
    type=click.Choice(["reasoning_content", "reasoning"]),
    default="reasoning_content",
    show_default=True,
    help="Where chat completions carry thinking.",
)
@options.usage_on_finish
@options.keep_responses
def serve(
    model: str,
    host: str,
    port: int,
    queue: int,
    chat_template: Path | None,
    tool_format: str | None,
    reasoning_field: str,
    usage_on_finish: bool,
    keep_responses: int,
    **engine: int | None,
) -> None:
    """Serve a local model with OpenAI's API.

    MODEL is a GGUF file, a Hugging Face GGUF repo (owner/repo or owner/repo:Q4_K_M), or a safetensors repo
    or folder of the llama or BERT architecture. An embedding model answers on /v1/embeddings.
    """
    require_engine()
    from tokenwire.dialects.base import Options
    from tokenwire.local.backend import LocalBackend
    from tokenwire.local.engine.messages import Settings
    from tokenwire.local.prompt import ChatSettings
    from tokenwire.local.store.obtain import obtain
    from tokenwire.server import listen
    from tokenwire.server.app import create_app
    from tokenwire.server.catalog import Catalog
    from tokenwire.server.guard import Guard

    chat = ChatSettings(_read_template(chat_template) if chat_template else None, tool_format)
    listener = listen.bind(host, port)  # Before a long download, not after it.
    stored = obtain(model)

    async def run() -> None:
        settings = Settings(str(stored.path), **engine)
        async with LocalBackend.open(stored.name, settings, chat=chat, queue=queue) as backend:
            if backend.loaded.dimensions and (chat_template or tool_format):
                raise SetupError(f"{stored.name} is an embedding model. Drop --chat-template and --tool-format.")
            app = Guard(
                create_app(Catalog([backend]), Options(usage_on_finish, reasoning_field, keep_responses)),
                bound_to=listener.getsockname()[0],
            )
            banner = _banner(stored.name, backend.loaded, backend.tool_format, listen.base_url(listener))
            await listen.serve(app, listener, on_ready=lambda: click.echo(banner), on_stop=backend.interrupt)

    listen.run(run())


def _read_template(path: Path) -> str:
    try:
        source = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SetupError(f"The chat template {path} is not UTF-8 text. Save it as UTF-8.") from None
    if "messages" not in source:
        raise SetupError(f"{path} is not a Jinja chat template: it never uses 'messages'.")
    return source


def _banner(name: str, loaded: Loaded, tool_format: str | None, url: str) -> str:
    if loaded.dimensions:
        context, parallel = "input", "per pass"
        kind = f"vectors     {loaded.dimensions} dimensions, pooling: {loaded.pooling}"
        command, example = f"curl {url}/embeddings", json.dumps({"model": name, "input": "Hello!"})
    else:
        beyond = f" (the model was trained on {loaded.trained_context})" * (loaded.context > loaded.trained_context)
        context, parallel = f"request{beyond}", f"({loaded.cache_bytes / 2**20:.0f} MiB of cache)"
        kind = f"tool format {tool_format or 'none: the model has no chat template'}"
        command = f"curl -N {url}/chat/completions"
        example = json.dumps({"model": name, "stream": True, "messages": [{"role": "user", "content": "Hello!"}]})
    return (
        f"Serving {name} at {url}\n"
        f"  context     {loaded.context} tokens per {context}\n"
        f"  parallel    {loaded.parallel} {parallel}\n"
        f"  threads     {loaded.threads}\n"
        f"  gpu layers  {'all' if loaded.gpu_layers < 0 else loaded.gpu_layers}\n"
        f"  {kind}\n"
        "Try it:\n"
        f"  {command} -d {shlex.quote(example)}"
    )
