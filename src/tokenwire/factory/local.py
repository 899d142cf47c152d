"""Local models, from their settings. This module needs the engine."""

from pathlib import Path

from tokenwire.config import values
from tokenwire.config.read import dotted
from tokenwire.config.schema import LocalModel, Server
from tokenwire.core.errors import SetupError
from tokenwire.local.backend import LocalBackend
from tokenwire.local.batch import MAX_SLOTS
from tokenwire.local.chat_format import ChatSettings
from tokenwire.local.draft import check_draft, generates
from tokenwire.local.engine.messages import Settings
from tokenwire.local.engine.sizing import in_words
from tokenwire.local.pool import Pool
from tokenwire.local.store.gguf_files import part_paths
from tokenwire.local.store.obtain import obtain
from tokenwire.markup.families import FAMILIES
from tokenwire.server.service import Lifespan


def local_backends(models: dict[str, LocalModel], server: Server, lifespan: Lifespan) -> dict[str, LocalBackend]:
    """Make a backend of each model. All fetching happens here, so that no request ever causes any."""
    # Every cheap check comes before the first download.
    chat = {name: _chat_settings(name, model) for name, model in models.items()}
    pool, backends = Pool(len(models), server.memory), {}
    for name, model in models.items():
        path = _path(name, "source", model.source)
        draft = _draft_path(name, model, path, alone=len(models) == 1)
        _check_budget(name, [path, draft] if draft else [path], server.memory)
        settings = Settings(
            str(path),
            model.threads,
            model.context,
            model.parallel,
            model.gpu_layers,
            cache_type=model.cache_type,
            mmap=model.mmap,
            cache_ram=server.cache_ram if model.cache_ram is None else model.cache_ram,
            cache_disk=server.cache_disk,
            speculation=model.speculation,
            draft_path=str(draft) if draft else None,
        )
        idle = (0 if model.preload else server.idle) if model.idle is None else model.idle
        backends[name] = LocalBackend(name, settings, chat[name], pool, queue=model.queue, idle_seconds=idle)

    async def preload() -> None:
        for name in (name for name, model in models.items() if model.preload):
            async with pool.hold(backends[name]):
                pass

    lifespan.starts.append(preload)
    lifespan.interrupts += [pool.interrupt, *(backend.interrupt for backend in backends.values())]
    lifespan.closes.append(pool.close)
    return backends


def _path(name: str, key: str, source: str) -> Path:
    try:
        return obtain(source).path
    except SetupError as error:
        raise SetupError(f"{dotted('models', name, key)}: {error}") from None


def _draft_path(name: str, model: LocalModel, path: Path, *, alone: bool) -> Path | None:
    if not (model.draft and model.speculation):
        return None
    if not (writes := generates(path)):
        # Beside other models, the flag is meant for them. Of a file that cannot be read, loading tells more.
        if alone and writes is not None:
            raise SetupError(f"{name} does not generate text, so it takes no draft model.")
        return None
    check_draft(path, draft := _path(name, "draft", model.draft))
    return draft


def _check_budget(name: str, paths: list[Path], budget: int | None) -> None:
    if budget and (size := sum(part.stat().st_size for path in paths for part in part_paths(path))) > budget:
        needs = "needs {} with its draft model" if len(paths) > 1 else "alone needs {}"
        raise SetupError(f"memory: the budget is {in_words(budget)}, and {name} {needs.format(in_words(size))}.")


def _chat_settings(name: str, model: LocalModel) -> ChatSettings:
    if (model.parallel or 0) > MAX_SLOTS:
        raise SetupError(f"{dotted('models', name, 'parallel')}: the most is {MAX_SLOTS}.")
    if model.tool_format and model.tool_format not in FAMILIES:
        advice = values.nearest(model.tool_format, sorted(FAMILIES))
        raise SetupError(f"{dotted('models', name, 'tool_format')}: there is no {model.tool_format!r}. {advice}")
    return ChatSettings(_template(name, Path(model.chat_template)) if model.chat_template else None, model.tool_format)


def _template(name: str, path: Path) -> str:
    try:
        source = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"{dotted('models', name, 'chat_template')}: cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"The chat template {path} is not UTF-8 text. Save it as UTF-8.") from None
    if "messages" not in source:
        raise SetupError(f"{path} is not a Jinja chat template: it never uses 'messages'.")
    return source
