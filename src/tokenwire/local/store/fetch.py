"""Bringing a model that is not stored yet into the store."""

from pathlib import Path, PurePosixPath

from tokenwire.core.errors import SetupError
from tokenwire.local.store.convert.checkpoint import DESCRIPTION_FILES, Checkpoint
from tokenwire.local.store.convert.pipeline import QUANT, Conversion
from tokenwire.local.store.gguf_files import is_gguf, model_stem
from tokenwire.local.store.hub import Snapshot, look_up
from tokenwire.local.store.layout import Entry, Record
from tokenwire.local.store.progress import note
from tokenwire.local.store.reference import HubReference
from tokenwire.local.store.staging import Staging
from tokenwire.local.store.variants import Variant, choose_variant, is_draft, list_variants


def fetch_repo(reference: HubReference, stored: list[Entry], stage: Staging) -> Entry:
    """`stored` is what the store already has of this repo."""
    snapshot = look_up(reference.repo)
    variants = list_variants(snapshot.files, reference.tag)
    if not variants:
        return _convert_repo(snapshot, reference.tag, stage)

    if snapshot.outage:
        variant = _choose_offline(snapshot, variants, reference.tag, snapshot.outage)
    else:
        variant = choose_variant(snapshot.repo, variants, reference.tag)
    # The best of what happens to be cached need not be the repo's default.
    is_default = reference.tag is None and not snapshot.outage
    for entry in stored:
        if _holds(entry, variant):
            return stage.make_default(entry) if is_default else entry

    if snapshot.listed and (missing := [part for part in variant.parts if part not in snapshot.files]):
        raise SetupError(f"{snapshot.repo} lacks the part {missing[0]}. Choose another quantization.")
    note(f"Fetching {snapshot.repo}:{variant.tag}")
    with stage.downloads(f"{snapshot.repo}:{variant.tag}@{snapshot.revision}") as folder:
        files = [snapshot.fetch(part, folder, lasting=True) for part in variant.parts]
        for file in files:
            if not is_gguf(file):
                raise SetupError(f"{file.name} in {snapshot.repo} is not a GGUF file. Choose another model.")
        record = Record(snapshot.repo, variant.tag, files[0].name, snapshot.revision, is_default)
        return stage.publish(record, files)


def _choose_offline(snapshot: Snapshot, variants: list[Variant], tag: str | None, outage: SetupError) -> Variant:
    cached = snapshot.cache.files(snapshot.revision)
    usable = [variant for variant in variants if cached.issuperset(variant.parts)]
    if not usable:
        raise outage
    try:
        return choose_variant(snapshot.repo, usable if tag is None else variants, tag)
    except SetupError:
        tags = ", ".join(variant.tag for variant in usable)
        raise SetupError(f"{outage} Or name one that the Hugging Face cache has: {tags}") from outage


def _holds(entry: Entry, variant: Variant) -> bool:
    """Whether the entry is this variant. Its tag is the stem if the quantization was ambiguous when it was pulled."""
    first, record = variant.parts[0], entry.record
    if record.tag == variant.tag:
        return is_draft(record.file) == is_draft(first)
    return record.tag == model_stem(first) and record.file == PurePosixPath(first).name


def convert_folder(folder: Path, fingerprint: str, stage: Staging) -> Entry:
    conversion = Conversion(Checkpoint(folder, str(folder)), stage.scratch)
    return _publish_converted(conversion, str(folder), fingerprint, stage)


def _convert_repo(snapshot: Snapshot, tag: str | None, stage: Staging) -> Entry:
    repo = snapshot.repo
    if not any(file.endswith(".safetensors") for file in snapshot.files):
        if snapshot.outage and not snapshot.listed:
            raise snapshot.outage
        if drafts := sorted(file for file in snapshot.files if is_draft(file) and file.endswith(".gguf")):
            raise SetupError(f"{repo} holds drafts but no model. To pull a draft, name its file: {repo}:{drafts[0]}")
        raise SetupError(f"{repo} has neither GGUF nor safetensors weights. Use a GGUF repo of this model.")
    if tag is not None and tag.upper() != QUANT:
        raise SetupError(f"{repo} has no {tag}: its safetensors convert to {QUANT} only. Drop :{tag}.")

    if snapshot.outage and not snapshot.listed:
        # Without its tokenizer's settings a model would convert, but with no chat template or end token.
        if not snapshot.files.issuperset(("config.json", "tokenizer.json", "tokenizer_config.json")):
            raise snapshot.outage
        note(f"The Hugging Face cache has no list of the files of {repo}, so the cached ones are taken to be all.")

    note(f"Fetching {repo}")
    with stage.downloads(f"{repo}@{snapshot.revision}") as folder:
        for file in DESCRIPTION_FILES:
            if file in snapshot.files:
                snapshot.fetch(file, folder)
        checkpoint = Checkpoint(folder, repo)
        # Whatever the small files can rule out is ruled out before gigabytes of weights arrive.
        conversion = Conversion(checkpoint, stage.scratch)
        for file in checkpoint.weight_files():
            snapshot.fetch(file, folder)
        return _publish_converted(conversion, repo, snapshot.revision, stage)


def _publish_converted(conversion: Conversion, source: str, revision: str, stage: Staging) -> Entry:
    # The file's stem is the model's API name when it is served by path.
    output = stage.scratch / f"{Path(source).name}-{QUANT}.gguf"
    projector = conversion.write(output)
    record = Record(source, QUANT, output.name, revision, default=True, projector=projector.name if projector else "")
    return stage.publish(record, [output, projector] if projector else [output])
