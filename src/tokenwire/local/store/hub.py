"""Listing a Hugging Face repo and getting its files, from the user's cache where they are there already."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, model_info
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # Public, but exported lazily.

from tokenwire.core.errors import SetupError
from tokenwire.local.store.download import CorruptDownload, download
from tokenwire.local.store.hub_cache import CachedRepo, borrow
from tokenwire.local.store.progress import note
from tokenwire.local.store.staging import TransferError

_METADATA_TIMEOUT_SECONDS = 30


class HubUnavailable(TransferError):
    """The hub gave no answer about the repo."""


@dataclass(frozen=True)
class Snapshot:
    """A repo at one commit, so that a push during the pull cannot mix two versions."""

    repo: str
    revision: str
    files: frozenset[str]
    cache: CachedRepo
    outage: HubUnavailable | None = None
    """Why the hub cannot be asked, when all of this comes from the cache."""
    listed: bool = True
    """Whether `files` is the whole repo, and not just the part that is cached."""

    def fetch(self, file: str, folder: Path, *, lasting: bool = False) -> Path:
        """Put the file into `folder`. Unless it must be `lasting`, it may be a link into the cache."""
        target = folder / file
        if file not in self.files:
            if self.outage and not self.listed:
                raise self.outage
            raise SetupError(f"{self.repo} lacks {file}. The repo is incomplete; use another one.")
        if target.is_file():
            return target
        target.parent.mkdir(parents=True, exist_ok=True)
        # An earlier attempt may have linked to a file that has since left the cache.
        target.unlink(missing_ok=True)
        if cached := self.cache.by_name(self.revision, file) or self._download_unless_cached(file, folder):
            if file.lower().endswith((".gguf", ".safetensors")):
                note(f"Taking {file} from the Hugging Face cache")
            borrow(cached, target, lasting=lasting)
        return target

    def _download_unless_cached(self, file: str, folder: Path) -> Path | None:
        """Return the cache's copy of the same content, or else download the file."""
        if self.outage:
            raise self.outage
        url = hf_hub_url(self.repo, file, revision=self.revision)
        with _explained(self.repo):
            metadata = get_hf_file_metadata(url, timeout=_METADATA_TIMEOUT_SECONDS, retry_on_errors=True)
            if metadata.etag and (cached := self.cache.by_etag(metadata.etag)):
                return cached
            if (metadata.size or 0) > constants.MAX_HTTP_DOWNLOAD_SIZE:
                # The hub serves such a file through Xet only, which cannot resume.
                hf_hub_download(self.repo, file, revision=self.revision, local_dir=folder)
            else:
                download(url, metadata, folder / file)
        return None


def look_up(repo: str) -> Snapshot:
    """The repo's main branch as the hub has it now, or as the cache last saw it if the hub is unavailable."""
    cache = CachedRepo(repo)
    try:
        revision, names = _list_on_hub(repo)
    except HubUnavailable as outage:
        cached_revision = cache.main_revision()
        if cached_revision is None or not (cached := cache.files(cached_revision)):
            raise
        listing = cache.listing(cached_revision)
        files = frozenset(filter(_stays_inside, cached | (listing or frozenset())))
        return Snapshot(repo, cached_revision, files, cache, outage, listed=listing is not None)
    return Snapshot(repo, revision, frozenset(filter(_stays_inside, names)), cache)


def _list_on_hub(repo: str) -> tuple[str, list[str]]:
    with _explained(repo):
        try:
            info = model_info(repo, timeout=_METADATA_TIMEOUT_SECONDS)
        except errors.HFValidationError as error:
            raise SetupError(f"{repo} is neither a folder nor a valid repo name.") from error
        except (ValueError, TypeError, KeyError) as error:
            raise HubUnavailable(
                f"{constants.ENDPOINT} did not answer like a model hub. Check HF_ENDPOINT and any proxy."
            ) from error
    return info.sha or "main", [sibling.rfilename for sibling in info.siblings or ()]


def _stays_inside(name: str) -> bool:
    """Whether the name is a plain relative path on every platform."""
    plain = name.isprintable() and "\\" not in name and ":" not in name
    return plain and all(part.strip(". ") for part in name.split("/"))


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    """Explains the hub's failures. The disk's pass through as OSError."""
    try:
        yield
    except errors.GatedRepoError as error:
        raise TransferError(
            f"{repo} is gated. Accept its terms at {constants.ENDPOINT}/{repo}, then set HF_TOKEN or run: hf auth login"
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise TransferError(
            f"There is no folder {repo} here, and no such repo on the hub. "
            "Check the spelling; for a private repo, set HF_TOKEN."
        ) from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status == 429 or status >= 500:
            raise HubUnavailable(f"The hub answered HTTP {status} for {repo}. Try again later.") from error
        raise TransferError(f"The hub answered HTTP {status} for {repo}. Check the name and HF_TOKEN.") from error
    except errors.OfflineModeIsEnabled as error:
        raise HubUnavailable(f"{repo} must be downloaded, but HF_HUB_OFFLINE is set. Unset it.") from error
    except (
        httpx.HTTPError,
        errors.LocalEntryNotFoundError,
        errors.FileMetadataError,
        errors.XetDownloadError,
    ) as error:
        raise HubUnavailable(
            f"Cannot reach {constants.ENDPOINT} to fetch {repo} ({type(error).__name__}). "
            "Check the network and try again."
        ) from error
    except (OSError, RuntimeError, CorruptDownload) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        # A short download is an OSError without a number, and the Xet client raises RuntimeError.
        reason = " ".join(str(error).split())
        raise TransferError(f"The download of {repo} failed: {reason.rstrip('.')}. Try again.") from error
