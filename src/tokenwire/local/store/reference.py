"""Reading the MODEL argument: a path on this machine, or a repo on the hub."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tokenwire.core.errors import SetupError

_HUB_PREFIX = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/|hf://", re.IGNORECASE)
_REPO = re.compile(
    r"(?P<repo>\w[\w.-]*/\w[\w.-]*)"
    r"(?::(?P<tag>[^:]+)|(?P<page>/tree/main|/(?:blob|resolve)/main/(?:.+/)?(?P<file>[^/]+\.gguf)))?",
    re.ASCII,
)
_FILE_SUFFIXES = (".gguf", ".safetensors", ".bin", ".json")
_FORMS = "MODEL is a GGUF file, a model folder, owner/repo or owner/repo:QUANT"


@dataclass(frozen=True)
class HubReference:
    repo: str
    tag: str | None = None
    """A quantization or a file name. None asks for the repo's default."""

    def __str__(self) -> str:
        return f"{self.repo}:{self.tag}" if self.tag else self.repo


def parse_reference(model: str) -> Path | HubReference:
    """A path that exists wins over a repo of the same name."""
    text = model.strip()
    if not text:
        raise SetupError(f"The model name is empty. {_FORMS}.")
    repo = as_repo(text)
    if repo and is_hub_address(text):
        return repo
    if (path := as_path(text)).exists():
        return path
    if repo and not repo.repo.lower().endswith(_FILE_SUFFIXES):
        return repo
    if "://" in text:
        raise SetupError(f"{text} is not a Hugging Face address. {_FORMS}.")
    raise SetupError(f"No such file or folder: {text}. {_FORMS}.")


def is_hub_address(text: str) -> bool:
    return bool(_HUB_PREFIX.match(text.strip()))


def as_path(text: str) -> Path:
    # Unlike Path.expanduser, this leaves an unknown ~user alone. Links stay unresolved
    # because the hub's own cache links readable names to blobs named by hash.
    return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111


def as_repo(text: str) -> HubReference | None:
    """The repo that `text` spells, whether or not it is a path too."""
    if prefix := _HUB_PREFIX.match(text):
        return _parse_address(text, prefix.end())
    match = _REPO.fullmatch(text.rstrip("/"))
    return HubReference(match["repo"], match["tag"]) if match and not match["page"] else None


def _parse_address(address: str, repo_start: int) -> HubReference:
    without_query = re.split(r"[?#]", address[repo_start:])[0]
    match = _REPO.fullmatch(unquote(without_query).rstrip("/"))
    if not match:
        raise SetupError(f"{address} is not a repo's main branch, nor a GGUF file on it. {_FORMS}.")
    return HubReference(match["repo"], match["tag"] or match["file"])
