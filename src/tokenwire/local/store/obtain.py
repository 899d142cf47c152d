"""From the MODEL argument to a GGUF file that is ready to load.

Fetching is imported where it is needed: a stored model should not wait for the hub client to load.
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tokenwire.core.errors import SetupError
from tokenwire.local.store.gguf_files import checked_first_part, model_stem
from tokenwire.local.store.layout import Entry, list_entries, read_entry
from tokenwire.local.store.projectors import neighbouring_projector
from tokenwire.local.store.reference import HubReference, parse_reference
from tokenwire.local.store.staging import staging
from tokenwire.local.store.variants import PREFERRED_QUANTS, answers_to, choose_variant, is_draft, list_variants


@dataclass(frozen=True)
class StoredModel:
    name: str
    """What the API calls the model."""
    path: Path
    """The GGUF, or its first part."""
    projector: Path | None = None
    """The projector that came with it, or that lies beside it."""


def obtain(model: str, *, seek_projector: bool = False) -> StoredModel:
    """Downloads and converts if it must. Every expected failure is a SetupError.

    A stored model needs no network, unless `seek_projector` asks for a projector that was never looked for.
    """
    try:
        reference = parse_reference(model)
        if isinstance(reference, HubReference):
            entry = _with_projector(reference) if seek_projector else _from_hub(reference)
            return StoredModel(str(reference), entry.path, entry.projector)
        if reference.is_dir():
            name, path = reference.name, _from_folder(reference)
        else:
            name = model_stem(reference.name) if reference.suffix.lower() == ".gguf" else reference.stem
            path = checked_first_part(reference)
        return StoredModel(name, path, _projector_beside(path))
    except OSError as error:
        raise SetupError(f"Cannot read {error.filename or model}: {error.strerror}.") from error


def _projector_beside(path: Path) -> Path | None:
    # A folder can let a file be read and not let itself be listed.
    with suppress(OSError):
        if (entry := read_entry(path.parent)) and entry.path == path and entry.projector:
            return entry.projector
        if name := neighbouring_projector(path.name, _file_names(path.parent)):
            return path.with_name(name)
    return None


def _file_names(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if path.is_file() and path.name[0] != ".")


def _from_hub(reference: HubReference) -> Entry:
    if entry := _match(_entries_of(reference.repo), reference.tag):
        return entry
    from tokenwire.local.store.fetch import fetch_repo

    with staging(reference.repo) as stage:
        stored = _entries_of(reference.repo)
        return _match(stored, reference.tag) or fetch_repo(reference, stored, stage)


def _with_projector(reference: HubReference) -> Entry:
    earlier = _entries_of(reference.repo)
    entry = _from_hub(reference)
    # For a model that has only now been fetched, the hub has just been asked.
    if entry.record.projector is not None or all(each.folder != entry.folder for each in earlier):
        return entry
    from tokenwire.local.store.fetch import fetch_missing_projector

    return fetch_missing_projector(entry, earlier)


def _entries_of(repo: str) -> list[Entry]:
    return [entry for entry in list_entries() if entry.record.source.casefold() == repo.casefold()]


def _match(entries: list[Entry], tag: str | None) -> Entry | None:
    # A store may hold a draft under a quantization's tag. It answers to its file's name alone.
    entries = [entry for entry in entries if not is_draft(entry.record.file) or _names_file(tag, entry.record.file)]
    if tag is not None:
        return next((entry for entry in entries if answers_to(tag, entry.record.tag, entry.record.file)), None)
    default = next((entry for entry in entries if entry.record.default), None)
    # Nothing the hub might list could beat the first preference, so there is no need to ask.
    return default or _match(entries, PREFERRED_QUANTS[0])


def _names_file(tag: str | None, file: str) -> bool:
    return tag is not None and model_stem(PurePosixPath(tag).name).casefold() == model_stem(file).casefold()


def _from_folder(folder: Path) -> Path:
    names = _file_names(folder)
    if any(name.endswith(".safetensors") for name in names):
        return _converted(folder, _fingerprint(folder, names)).path
    if variants := list_variants(names):
        return checked_first_part(folder / choose_variant(str(folder), variants, None).parts[0])
    raise SetupError(f"{folder} has neither GGUF nor safetensors files of a model. Name the folder that holds them.")


def _converted(folder: Path, fingerprint: str) -> Entry:
    def up_to_date() -> Entry | None:
        same_folder = (entry for entry in list_entries() if entry.record.source == str(folder))
        return next((entry for entry in same_folder if entry.record.revision == fingerprint), None)

    if entry := up_to_date():
        return entry
    from tokenwire.local.store.fetch import convert_folder

    with staging(str(folder)) as stage:
        return up_to_date() or convert_folder(folder, fingerprint, stage)


def _fingerprint(folder: Path, names: list[str]) -> str:
    """Sizes and times stand in for contents: hashing the weights would slow every start."""
    stats = {name: (folder / name).stat() for name in names if name.endswith((".safetensors", ".json", ".jinja"))}
    # sentence-transformers keeps a model's pooling in a sub-folder.
    stats |= {str(path.relative_to(folder)): path.stat() for path in sorted(folder.glob("*_Pooling/config.json"))}
    summary = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
    return hashlib.sha256(ascii(summary).encode()).hexdigest()
