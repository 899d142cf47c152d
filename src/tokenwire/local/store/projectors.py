"""Pairing a model with its projector, by the names of the files around it."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from tokenwire.local.store.gguf_files import model_stem
from tokenwire.local.store.variants import is_draft, is_projector, list_variants, quant_of, without_quants

# Half precision loses nothing that matters, and every device computes it. BF16 is slow on most processors.
_PREFERRED_QUANTS = ("F16", "FP16", "Q8_0", "BF16", "F32", "FP32", None)
# Words that do not tell one model from another.
_FILLERS = re.compile(r"mm[-_]?proj(?:ector)?s?|\b(?:projector|model|ggml|gguf|text|vision|visual|encoder|clip)\b")


def repo_projector(model: str, files: Collection[str]) -> str | None:
    """The projector for one of a repo's models. The makers put it there, so it counts unless it is another model's."""
    if is_draft(model):
        return None
    own, models = _words(model), _model_words(files)
    ours = [
        file
        for file in _projectors(files)
        if all(len(_words(file) & own) >= len(_words(file) & other) for other in models)
    ]
    return _best(ours, own)


def neighbouring_projector(model: str, files: Collection[str]) -> str | None:
    """The projector for a model in a folder that may hold anything. Its name must leave no doubt."""
    own = _words(model)
    others = [words for words in _model_words(files) if words != own]
    ours = [
        file
        for file in _projectors(files)
        if (words := _words(file)) <= own and (words == own or not any(words <= other for other in others))
    ]
    return _best(ours, own)


def _projectors(files: Collection[str]) -> list[str]:
    return [file for file in files if is_projector(file)]


def _model_words(files: Collection[str]) -> set[frozenset[str]]:
    return {_words(variant.parts[0]) for variant in list_variants(files)}


def _words(file: str) -> frozenset[str]:
    """What a path says about which model the file belongs to."""
    plain = without_quants(model_stem(file)).lower().replace("_", " ")
    return frozenset(re.findall(r"[^\W_]+", _FILLERS.sub(" ", plain.replace("mm proj", "mmproj"))))


def _best(projectors: list[str], own: frozenset[str]) -> str | None:
    def rank(file: str) -> tuple[int, int, int, str]:
        words, quant = _words(file), quant_of(PurePosixPath(file).name)
        precision = _PREFERRED_QUANTS.index(quant) if quant in _PREFERRED_QUANTS else len(_PREFERRED_QUANTS)
        return len(words - own), -len(words & own), precision, file

    return min(projectors, key=rank, default=None)
