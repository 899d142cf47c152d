"""The store's on-disk format, as docs/architecture.md promises it. Reading needs no lock and writes nothing."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tokenwire.core.errors import SetupError
from tokenwire.core.home import home
from tokenwire.local.store.gguf_files import part_paths

FORMAT_VERSION = 1
FORMAT_FILE = "store.json"
RECORD_FILE = "model.json"


class Format(msgspec.Struct):
    version: int


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    source: str
    """`owner/repo`, or the absolute path of a converted folder."""
    tag: str
    file: str
    """The GGUF, or its first part, beside this record."""
    revision: str
    """The repo's commit, or a fingerprint of the folder."""
    default: bool = False
    """Whether the source, named without a tag, means this model."""
    projector: str | None = None
    """The projector's GGUF beside this record. It is empty if the source has none, and None if that is not known."""

    @property
    def name(self) -> str:
        return self.source if self.default else f"{self.source}:{self.tag}"


@dataclass(frozen=True)
class Entry:
    folder: Path
    record: Record

    @property
    def path(self) -> Path:
        return self.folder / self.record.file

    @property
    def projector(self) -> Path | None:
        return self.folder / self.record.projector if self.record.projector else None

    @property
    def files(self) -> list[Path]:
        return part_paths(self.path) + ([self.projector] if self.projector else [])

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)


def store_root() -> Path:
    return home() / "models"


def folder_name(identity: str) -> str:
    """A name that is readable, safe on any file system, and unique even where case is ignored."""
    readable = re.sub(r"[^a-z0-9_.]+", "-", identity.lower())[-64:].strip("-.")
    return f"{readable}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"


def scratch_of(source: str) -> Path:
    """Where models of this source are built and taken apart, by whoever holds its lock."""
    return store_root() / ".work" / folder_name(source.casefold())


def lock_path(scratch: Path) -> Path:
    return Path(f"{scratch}.lock")


def list_entries(*, damaged: bool = False) -> list[Entry]:
    """Every complete model. One with a missing file is absent unless asked for, so that a pull repairs it."""
    root = store_root()
    try:
        _check_format(root / FORMAT_FILE)
        entries = [read_entry(record.parent, damaged=damaged) for record in root.glob(f"*/{RECORD_FILE}")]
    except OSError as error:
        raise SetupError(
            f"Cannot read the model store {root}: {error.strerror}. Set TOKENWIRE_HOME to another folder."
        ) from error
    return sorted((entry for entry in entries if entry), key=lambda entry: entry.record.name.casefold())


def _check_format(path: Path) -> None:
    try:
        version = msgspec.json.decode(path.read_bytes(), type=Format).version
    except FileNotFoundError:
        return
    except msgspec.DecodeError as error:
        raise SetupError(f"{path} is damaged. Delete it; the stored models are kept.") from error
    if version > FORMAT_VERSION:
        raise SetupError(
            f"The model store {path.parent} has format {version}, and this tokenwire reads up to "
            f"{FORMAT_VERSION}. Upgrade tokenwire, or set TOKENWIRE_HOME to another folder."
        )


def read_entry(folder: Path, *, damaged: bool = False) -> Entry | None:
    try:
        entry = Entry(folder, msgspec.json.decode((folder / RECORD_FILE).read_bytes(), type=Record))
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    if entry.path.parent != folder or (entry.projector and entry.projector.parent != folder):
        return None
    return entry if damaged or all(file.is_file() for file in entry.files) else None
