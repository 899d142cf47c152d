"""Bringing a model or a projector that is not stored yet into the store."""

from pathlib import Path, PurePosixPath

from tokenwire.core.errors import SetupError
from tokenwire.local.store.convert.checkpoint import DESCRIPTION_FILES, Checkpoint
from tokenwire.local.store.convert.pipeline import QUANT, Conversion
from tokenwire.local.store.gguf_files import is_gguf, model_stem
from tokenwire.local.store.hub import Snapshot, look_up
from tokenwire.local.store.hub_cache import borrow
from tokenwire.local.store.layout import Entry, Record, read_entry
from tokenwire.local.store.progress import note
from tokenwire.local.store.projectors import repo_projector
from tokenwire.local.store.reference import HubReference
from tokenwire.local.store.staging import Staging, staging
from tokenwire.local.store.variants import Variant, choose_variant, is_draft, is_projector, list_variants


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
        wanted = _wanted_projector(snapshot, variant.parts[0])
        projector = _fetch_projector(snapshot, wanted, stored, folder) if wanted else None
        # What the hub was not asked about, a later pull looks up.
        absent = None if wanted or snapshot.outage else ""
        name = projector.name if projector else absent
        record = Record(snapshot.repo, variant.tag, files[0].name, snapshot.revision, is_default, name)
        return stage.publish(record, [*files, projector] if projector else files)


def fetch_missing_projector(entry: Entry, stored: list[Entry]) -> Entry:
    """Adds the repo's projector to a model that was stored without it. The model is of use even if nobody answers."""
    record = entry.record
    unknown = f"{record.name} is stored. If it should see images, pull it again when the hub can list its repo."
    try:
        snapshot = look_up(record.source)
    except SetupError:
        note(unknown)
        return entry
    paths = (variant.parts[0] for variant in list_variants(snapshot.files) if _holds(entry, variant))
    if not (wanted := _wanted_projector(snapshot, next(paths, record.file))):
        if not snapshot.listed:
            note(unknown)
        return entry
    with staging(record.source) as stage:
        if not (current := read_entry(entry.folder)):
            raise SetupError(f"{record.name} was removed meanwhile. Pull it again.")
        if current.projector:
            return current
        with stage.downloads(f"{snapshot.repo}:{wanted}@{snapshot.revision}") as folder:
            projector = _fetch_projector(snapshot, wanted, stored, folder)
            return stage.add_projector(current, projector) if projector else current


def _wanted_projector(snapshot: Snapshot, model: str) -> str | None:
    """The model's projector in the repo. Without the hub, it is the best that the Hugging Face cache has."""
    best = repo_projector(model, snapshot.files)
    if not (best and snapshot.outage):
        return best
    cached = snapshot.cache.files(snapshot.revision)
    usable = repo_projector(model, [file for file in snapshot.files if file in cached or not is_projector(file)])
    if not usable:
        note(f"The projector {best} is not cached. For images, pull {snapshot.repo} again when the hub can be reached.")
    return usable


def _fetch_projector(snapshot: Snapshot, file: str, stored: list[Entry], folder: Path) -> Path | None:
    # Folders do not enter the store, and only its folder may have set the file apart from the model.
    name = file.replace("/", "-")
    target = folder / name
    # The quantizations of a model share one projector.
    same = (entry for entry in stored if (entry.record.projector, entry.record.revision) == (name, snapshot.revision))
    if (twin := next(same, None)) and not target.exists():
        borrow(twin.folder / name, target, lasting=True)
    if not target.exists():
        note(f"Fetching the projector {file}")
        snapshot.fetch(file, folder, lasting=True).replace(target)
    if is_gguf(target):
        return target
    note(f"{file} in {snapshot.repo} is not a GGUF file, so the model is stored without a projector.")
    return None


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
        if any(map(is_projector, snapshot.files)):
            raise SetupError(f"{repo} holds a projector but no model. Download the file, and give it with --mmproj.")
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
