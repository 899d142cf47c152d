"""Bringing a model that is not stored yet into the store."""

from pathlib import Path

from tokenwire.core.errors import SetupError
from tokenwire.local.store.convert.checkpoint import DESCRIPTION_FILES, Checkpoint
from tokenwire.local.store.convert.pipeline import QUANT, Conversion
from tokenwire.local.store.gguf_files import is_gguf
from tokenwire.local.store.hub import Snapshot, look_up
from tokenwire.local.store.layout import Entry, Record
from tokenwire.local.store.progress import note
from tokenwire.local.store.reference import HubReference
from tokenwire.local.store.staging import Staging
from tokenwire.local.store.variants import choose_variant, list_variants


def fetch_repo(reference: HubReference, stored: list[Entry], stage: Staging) -> Entry:
    """`stored` is what the store already has of this repo."""
    snapshot = look_up(reference.repo)
    variants = list_variants(snapshot.files)
    if not variants:
        return _convert_repo(snapshot, reference.tag, stage)

    variant = choose_variant(snapshot.repo, variants, reference.tag)
    is_default = reference.tag is None
    for entry in stored:
        if entry.record.tag == variant.tag:
            return stage.make_default(entry) if is_default else entry

    if missing := [part for part in variant.parts if part not in snapshot.files]:
        raise SetupError(f"{snapshot.repo} lacks the part {missing[0]}. Choose another quantization.")
    note(f"Downloading {snapshot.repo}:{variant.tag}")
    files = [snapshot.download(part, stage.scratch / "download") for part in variant.parts]
    for file in files:
        if not is_gguf(file):
            raise SetupError(f"{file.name} in {snapshot.repo} is not a GGUF file. Choose another model.")
    record = Record(snapshot.repo, variant.tag, files[0].name, snapshot.revision, is_default)
    return stage.publish(record, files)


def convert_folder(folder: Path, fingerprint: str, stage: Staging) -> Entry:
    conversion = Conversion(Checkpoint(folder, str(folder)), stage.scratch)
    return _publish_converted(conversion, str(folder), fingerprint, stage)


def _convert_repo(snapshot: Snapshot, tag: str | None, stage: Staging) -> Entry:
    repo = snapshot.repo
    if not any(file.endswith(".safetensors") for file in snapshot.files):
        raise SetupError(f"{repo} has neither GGUF nor safetensors weights. Use a GGUF repo of this model.")
    if tag is not None and tag.upper() != QUANT:
        raise SetupError(f"{repo} has no {tag}: its safetensors convert to {QUANT} only. Drop :{tag}.")

    folder = stage.scratch / "download"
    note(f"Downloading {repo}")
    for file in DESCRIPTION_FILES:
        if file in snapshot.files:
            snapshot.download(file, folder)
    checkpoint = Checkpoint(folder, repo)
    # Whatever the small files can rule out is ruled out before gigabytes of weights arrive.
    conversion = Conversion(checkpoint, stage.scratch)
    for file in checkpoint.weight_files():
        snapshot.download(file, folder)
    return _publish_converted(conversion, repo, snapshot.revision, stage)


def _publish_converted(conversion: Conversion, source: str, revision: str, stage: Staging) -> Entry:
    # The file's stem is the model's API name when it is served by path.
    output = stage.scratch / f"{Path(source).name}-{QUANT}.gguf"
    conversion.write(output)
    return stage.publish(Record(source, QUANT, output.name, revision, default=True), [output])
