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
from tokenwire.local.projector_check import check_model, projector_fault
from tokenwire.local.store.gguf_files import part_paths
from tokenwire.local.store.obtain import StoredModel, obtain
from tokenwire.local.store.progress import note
from tokenwire.markup.families import FAMILIES
from tokenwire.server.service import Lifespan


def local_backends(models: dict[str, LocalModel], server: Server, lifespan: Lifespan) -> dict[str, LocalBackend]:
    """Make a backend of each model. All fetching happens here, so that no request ever causes any."""
    # Every cheap check comes before the first download.
    chat = {name: _chat_settings(name, model) for name, model in models.items()}
    pool, backends = Pool(len(models), server.memory), {}
    for name, model in models.items():
        stored = _obtain(name, "source", model.source)
        path = stored.path
        projector = _projector_path(name, model, stored, alone=len(models) == 1)
        draft = _draft_path(name, model, path, alone=len(models) == 1)
        _check_budget(name, path, {"projector": projector, "draft model": draft}, server.memory)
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
            projector_path=str(projector) if projector else None,
            projector_optional=model.mmproj is True,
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


def _obtain(name: str, key: str, source: str) -> StoredModel:
    try:
        stored = obtain(source)
        check_model(stored.path)
    except SetupError as error:
        raise SetupError(f"{dotted('models', name, key)}: {error}") from None
    return stored


def _projector_path(name: str, model: LocalModel, stored: StoredModel, *, alone: bool) -> Path | None:
    named = Path(model.mmproj).absolute() if isinstance(model.mmproj, str) else None
    if not (model.mmproj and (projector := named or stored.projector)):
        return None
    if generates(stored.path) is False:
        # Beside other models, the flag is meant for them.
        if named and alone:
            raise SetupError(f"{name} does not generate text, so it takes no projector.")
        return None
    if not (fault := projector_fault(stored.path, projector)):
        return projector
    if named:
        raise SetupError(f"{dotted('models', name, 'mmproj')}: {fault}")
    # Nobody asked for this file, so it does not keep the model from serving text.
    note(f"{name} will not see images. {fault}")
    return None


def _draft_path(name: str, model: LocalModel, path: Path, *, alone: bool) -> Path | None:
    if not (model.draft and model.speculation):
        return None
    if not (writes := generates(path)):
        # Beside other models, the flag is meant for them. Of a file that cannot be read, loading tells more.
        if alone and writes is not None:
            raise SetupError(f"{name} does not generate text, so it takes no draft model.")
        return None
    check_draft(path, draft := _obtain(name, "draft", model.draft).path)
    return draft


def _check_budget(name: str, model: Path, companions: dict[str, Path | None], budget: int | None) -> None:
    """`companions` are the other files that load with the model, by what a message calls them."""
    used = {kind: path for kind, path in companions.items() if path}
    size = sum(part.stat().st_size for path in (model, *used.values()) for part in part_paths(path))
    if budget and size > budget:
        needs = f"needs {in_words(size)} with its {' and '.join(used)}" if used else f"alone needs {in_words(size)}"
        advice = " --no-mmproj, or mmproj = false, leaves the projector out." * ("projector" in used)
        raise SetupError(f"memory: the budget is {in_words(budget)}, and {name} {needs}.{advice}")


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
