"""`tokenwire serve`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tokenwire.cli import options
from tokenwire.core.errors import SetupError
from tokenwire.factory.extras import require_engine
from tokenwire.local.batch import MAX_SLOTS
from tokenwire.markup.families import FAMILIES

if TYPE_CHECKING:
    from tokenwire.config.schema import Config


@click.command()
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@click.option("--config", "path", type=click.Path(path_type=Path), help="A TOML file of models, upstreams and aliases.")
@options.server
@click.option("--memory", metavar="SIZE", help="The most that loaded models may take, as in 12GiB.  [default: all]")
@click.option(
    "--idle",
    metavar="SECONDS",
    help="Unload a model that is idle for so long. 0 never does.  [default: 900, or 0 for a single MODEL]",
)
@click.option("--threads", type=click.IntRange(1, 512), help="CPU threads.  [default: the performance cores]")
@click.option(
    "--context",
    type=click.IntRange(16, 2**24),
    help="Tokens per request, prompt and answer together.  [default: what fits]",
)
@click.option(
    "--parallel",
    type=click.IntRange(1, MAX_SLOTS),
    help="The number of slots, each of which generates one answer at a time.  [default: what fits]",
)
@click.option(
    "--gpu-layers", type=click.IntRange(-1, 2**20), help="Layers on the GPU. -1 is all.  [default: as many as fit]"
)
@click.option(
    "--mmap/--no-mmap",
    default=None,
    help="Map the weights' file instead of reading it into memory.  [default: on Linux, only if RAM is short]",
)
@click.option(
    "--cache-type",
    type=click.Choice(["f16", "q8_0"], case_sensitive=False),
    default="f16",
    show_default=True,
    help="How the attention cache is stored. q8_0 takes about half the memory, and changes logprobs slightly.",
)
@click.option(
    "--cache-ram",
    metavar="SIZE",
    help="Keep conversations that lose their slot in so much RAM. 0 keeps none.  [default: what is spare, up to 8GiB]",
)
@click.option("--cache-disk", metavar="SIZE", help="Keep conversations on disk, across restarts. It stores prompts.")
@click.option(
    "--mmproj",
    type=click.Path(exists=True, dir_okay=False),
    help="The projector that lets the model see images.  [default: the one that comes with it]",
)
@click.option("--no-mmproj", is_flag=True, help="Load no projector. This saves memory, and images are refused.")
@click.option("--draft", metavar="MODEL", help="A small model with the same vocabulary, which guesses tokens ahead.")
@click.option(
    "--speculation/--no-speculation",
    default=True,
    help="Guess tokens ahead where that makes answers faster.  [default: on]",
)
@click.option(
    "--queue",
    type=click.IntRange(0),
    default=64,
    show_default=True,
    help="Requests that may wait for a slot. The next one gets a 429.",
)
@click.option(
    "--chat-template",
    type=click.Path(exists=True, dir_okay=False),
    help="A Jinja template to use in place of the model's.",
)
@click.option(
    "--tool-format",
    type=click.Choice(sorted(FAMILIES)),
    help="How the model writes calls.  [default: from its template]",
)
def serve(models: tuple[str, ...], path: Path | None, keys: tuple[str, ...], **flags: Any) -> None:
    """Serve local models, and upstreams beside them, with OpenAI's API.

    MODEL is a GGUF file, a Hugging Face GGUF repo (owner/repo or owner/repo:Q4_K_M), or a safetensors repo
    or folder of the llama, SmolVLM or BERT architecture. An embedding model answers on /v1/embeddings, and a
    reranker on /v1/rerank. A MODEL that is served alone loads at once, and several load on first use. Flags
    override the config.
    """
    if not (models or path):
        raise click.UsageError("Give a MODEL, or --config.")
    if models:
        require_engine()
    from msgspec.structs import replace

    from tokenwire.cli.banner import banner
    from tokenwire.config.read import read_config, with_flags
    from tokenwire.config.schema import Config
    from tokenwire.factory.access import access
    from tokenwire.factory.build import build
    from tokenwire.server.http import listener

    typed = options.typed(flags)
    if typed.pop("no_mmproj", False):
        if "mmproj" in typed:
            raise click.UsageError("Give --mmproj or --no-mmproj, not both.")
        typed["mmproj"] = False
    config = read_config(path) if path else Config()
    server = with_flags(config.server, typed)
    allowed = access(server, keys)
    socket = listener.bind(server.host, server.port)  # Before a long download, not after it.
    config = _with_models(replace(config, server=server), models, typed)
    built = build(config, allowed)
    for upstream in built.upstreams.values():
        listener.refuse_loop(upstream.address, socket)

    def announce() -> None:
        click.echo(banner(config, built, listener.base_url(socket), allowed.keys))

    listener.run(listener.serve(built.service, socket, on_ready=announce, drain=server.drain))


def _with_models(config: Config, sources: tuple[str, ...], flags: dict[str, Any]) -> Config:
    """The config with the command line's models, and its flags on every local model."""
    from msgspec.structs import replace

    from tokenwire.config.read import with_flags
    from tokenwire.config.schema import LocalModel

    models, alone = dict(config.models), len(sources) == 1 and not config.models
    for source in dict.fromkeys(sources):
        from tokenwire.local.store.obtain import obtain

        stored = obtain(source)
        if stored.name in models or stored.name in config.aliases:
            raise SetupError(f"Two models would be called {stored.name!r}. Name them in a config: see docs/serving.md.")
        models[stored.name] = LocalModel(source=str(stored.path), preload=alone)
    local = {name: with_flags(model, flags) for name, model in models.items() if isinstance(model, LocalModel)}
    if not local and (unused := [name for name in flags if name in (*LocalModel.__struct_fields__, "cache_disk")]):
        flag = "no-" * (flags[unused[0]] is False) + unused[0].replace("_", "-")
        raise SetupError(f"--{flag} applies to local models, and this server has none.")
    return replace(config, models=models | local)
