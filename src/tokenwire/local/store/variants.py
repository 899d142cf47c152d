"""Choosing one model among the GGUF files of a repo or folder."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from tokenwire.core.errors import SetupError
from tokenwire.local.store.gguf_files import model_stem, part_names

# The usual balance of size and quality first, then larger files, and lossy ones last.
PREFERRED_QUANTS = (
    *("Q4_K_M", "UD-Q4_K_M", "UD-Q4_K_XL", "Q4_K", "Q4_K_S", "IQ4_XS", "IQ4_NL", "Q4_0", "MXFP4"),
    *("Q5_K_M", "Q5_K_S", "Q5_0", "Q6_K", "Q8_0", "F16", "FP16", "BF16", "F32", "Q3_K_L", "Q3_K_M"),
)
_QUANT = re.compile(
    r"(?<![A-Z0-9])(?:(?:UD-)?[IT]?Q\d(?:_(?:\d|K|[SML]|XX?[SL]|NL))*|BF16|FP?16|FP?32|MXFP4)(?![A-Z0-9])"
)
# Lower case only, as in llama.cpp: "Model-MTP-Q8_0.gguf" is a whole model that includes its draft layers.
_DRAFT = re.compile(r"(?<![A-Za-z0-9])(?:mtp|dflash|eagle3|dspark)-")
# In the file's name, or as the whole name of its folder. A model's own name may well begin with "Projector".
_PROJECTOR = re.compile(r"(?:mm[-_]?proj|[-_.]projector)[^/]*\Z|(?:\A|/)(?:mmproj|projector)s?[/.]", re.IGNORECASE)


@dataclass(frozen=True)
class Variant:
    tag: str
    """What follows the colon: the quantization, or the stem where that alone would be ambiguous."""
    quant: str | None
    parts: list[str]


def answers_to(wanted: str, tag: str, file: str) -> bool:
    """Whether `wanted` names the variant with this tag and first file."""
    file_stem = model_stem(PurePosixPath(file).name)
    return model_stem(wanted).casefold() in (tag.casefold(), file_stem.casefold())


def is_draft(file: str) -> bool:
    """Whether the name alone marks the file as a helper for speculative decoding."""
    return bool(_DRAFT.match(PurePosixPath(file).name))


def is_projector(file: str) -> bool:
    """Whether the path alone marks the file as a GGUF that turns images into a model's input."""
    return file.lower().endswith(".gguf") and bool(_PROJECTOR.search(file))


def list_variants(files: Collection[str], wanted: str | None = None) -> list[Variant]:
    """The models among the files. A draft is listed only if `wanted` is its file's name."""
    by_stem: dict[str, str] = {}
    # Shortest first: where a model comes both whole and split, take the whole file.
    for file in sorted(files, key=len):
        if _holds_model(file):
            by_stem.setdefault(model_stem(file), file)
    models = _without_drafts(sorted(by_stem))
    quants = {stem: quant_of(stem) for stem in models}
    if wanted is not None:
        quants |= {
            stem: None for stem, file in by_stem.items() if stem not in quants and answers_to(wanted, stem, file)
        }
    uses = Counter(quants.values())
    return [
        Variant(quant if quant and uses[quant] == 1 else stem, quant, part_names(by_stem[stem]))
        for stem, quant in quants.items()
    ]


def _without_drafts(stems: list[str]) -> list[str]:
    candidates = [stem for stem in stems if not is_draft(stem)]
    # Further inside a name the word marks a draft too, unless every file has it: then it is the model's name.
    return [stem for stem in candidates if not _DRAFT.search(PurePosixPath(stem).name)] or candidates


def choose_variant(source: str, variants: list[Variant], wanted: str | None) -> Variant:
    if wanted is None:
        best = min(map(_preference, variants))
        matches = [variant for variant in variants if _preference(variant) == best]
    else:
        matches = (
            [variant for variant in variants if variant.tag.casefold() == wanted.casefold()]
            or [variant for variant in variants if answers_to(wanted, variant.tag, variant.parts[0])]
            or [variant for variant in variants if variant.quant == wanted.upper()]
        )
    if not matches and wanted and is_projector(f"{model_stem(wanted)}.gguf"):
        raise SetupError(f"{wanted} is a projector, which comes with its model. Choose one of: {_tags(variants)}")
    if not matches:
        raise SetupError(f"{source} has no {wanted}. Choose one of: {_tags(variants)}")
    if len(matches) > 1:
        raise SetupError(f"{source} holds several models that fit. Name one of: {_tags(matches)}")
    return matches[0]


def _holds_model(file: str) -> bool:
    name = PurePosixPath(file).name.lower()
    # A quantized model may carry "imatrix" in its name too; the calibration data has no quantization.
    is_calibration_data = "imatrix" in name and quant_of(name) is None
    return name.endswith(".gguf") and not is_projector(file) and not is_calibration_data


def quant_of(path: str) -> str | None:
    found: list[str] = _QUANT.findall(path.upper())
    return found[-1] if found else None


def without_quants(path: str) -> str:
    return _QUANT.sub("", path.upper())


def _preference(variant: Variant) -> int:
    known = variant.quant in PREFERRED_QUANTS
    return PREFERRED_QUANTS.index(variant.quant) if known else len(PREFERRED_QUANTS)


def _tags(variants: list[Variant]) -> str:
    return ", ".join(variant.tag for variant in variants)
