"""Downloading one file so that a later process can take over.

`hf_hub_download` cannot do that: it gives each attempt a temporary file of its own, and deletes it on failure.
"""

from pathlib import Path

from huggingface_hub import HfFileMetadata
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]  # Public, but exported lazily.
from rich.filesize import decimal

from tokenwire.local.store.checksum import matches_etag
from tokenwire.local.store.progress import note


class CorruptDownload(Exception):
    """What arrived is not what the hub announced."""


def download(url: str, expected: HfFileMetadata, target: Path) -> None:
    """Continue from what an earlier attempt left. `target` appears only once it is whole and verified."""
    partial = Path(f"{target}.partial")
    held = partial.stat().st_size if partial.exists() else 0
    resumed = 0 < held <= (expected.size or 0)
    if resumed:
        note(f"Resuming {target.name} after {decimal(held)}")
    # Bytes from an earlier attempt may be damaged, by a power cut for one. The second try does without them.
    for start in (held, 0) if resumed else (0,):
        with partial.open("r+b" if start else "wb") as file:
            file.seek(start)
            # A range of a compressed body would not continue the file.
            headers = build_hf_headers() | {"Accept-Encoding": "identity"}
            http_get(
                url,
                file,
                resume_size=start,
                headers=headers,
                expected_size=expected.size,
                displayed_filename=target.name,
            )
        if matches_etag(partial, expected.etag):
            partial.replace(target)
            return
    partial.unlink()
    raise CorruptDownload(f"{target.name} does not have the hash that the hub gives for it")
