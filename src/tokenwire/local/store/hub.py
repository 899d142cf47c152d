"""Listing and downloading a Hugging Face repo."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download, model_info
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # Public, but exported lazily.

from tokenwire.core.errors import SetupError

_LISTING_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Snapshot:
    """A repo at one commit, so that a push during the pull cannot mix two versions."""

    repo: str
    revision: str
    files: frozenset[str]

    def download(self, file: str, folder: Path) -> Path:
        if file not in self.files:
            raise SetupError(f"{self.repo} lacks {file}. The repo is incomplete; use another one.")
        with _explained(self.repo):
            hf_hub_download(self.repo, file, revision=self.revision, local_dir=folder)
        return folder / file


def look_up(repo: str) -> Snapshot:
    with _explained(repo):
        try:
            info = model_info(repo, timeout=_LISTING_TIMEOUT_SECONDS)
        except errors.HFValidationError as error:
            raise SetupError(f"{repo} is neither a folder nor a valid repo name.") from error
        except (ValueError, TypeError, KeyError) as error:
            raise SetupError(
                f"{constants.ENDPOINT} did not answer like a model hub. Check HF_ENDPOINT and any proxy."
            ) from error
    names = (sibling.rfilename for sibling in info.siblings or ())
    return Snapshot(repo, info.sha or "main", frozenset(filter(_stays_inside, names)))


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
        raise SetupError(
            f"{repo} is gated. Accept its terms at {constants.ENDPOINT}/{repo}, then set HF_TOKEN or run: hf auth login"
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise SetupError(
            f"There is no folder {repo} here, and no such repo on the hub. "
            "Check the spelling; for a private repo, set HF_TOKEN."
        ) from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        fix = "Try again later." if status == 429 or status >= 500 else "Check the name and HF_TOKEN."
        raise SetupError(f"The hub answered HTTP {status} for {repo}. {fix}") from error
    except errors.OfflineModeIsEnabled as error:
        raise SetupError(f"{repo} must be downloaded, but HF_HUB_OFFLINE is set. Unset it.") from error
    except (
        httpx.HTTPError,
        errors.LocalEntryNotFoundError,
        errors.FileMetadataError,
        errors.XetDownloadError,
    ) as error:
        raise SetupError(
            f"Cannot reach {constants.ENDPOINT} to fetch {repo} ({type(error).__name__}). "
            "Check the network and try again."
        ) from error
    except (OSError, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        # A short download is an OSError without a number, and the Xet client raises RuntimeError.
        reason = " ".join(str(error).split())
        raise SetupError(f"The download of {repo} failed: {reason.rstrip('.')}. Try again.") from error
