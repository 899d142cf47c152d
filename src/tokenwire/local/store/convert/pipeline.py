"""The steps of a conversion, the same for every architecture."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from gguf import GGML_QUANT_VERSION, GGUFWriter, LlamaFileType

from tokenwire.core.errors import SetupError
from tokenwire.local.store.convert.architecture import Architecture, TextArchitecture
from tokenwire.local.store.convert.bert import Bert
from tokenwire.local.store.convert.checkpoint import Checkpoint
from tokenwire.local.store.convert.idefics3 import Idefics3Projector, Idefics3Text
from tokenwire.local.store.convert.llama import Llama
from tokenwire.local.store.convert.probes import Probes
from tokenwire.local.store.convert.sampling import SamplingExport
from tokenwire.local.store.convert.tokenizer import TokenizerExport
from tokenwire.local.store.convert.weights import write_with_weights
from tokenwire.local.store.convert.wordpiece import WordPieceExport
from tokenwire.local.store.progress import note

QUANT = "Q8_0"
_WriteTokenizer = Callable[[GGUFWriter], None]


class _Family(NamedTuple):
    model: Callable[[Checkpoint], TextArchitecture]
    projector: Callable[[Checkpoint], Architecture] | None = None


# By model_type in config.json.
_FAMILIES = {
    "llama": _Family(Llama),
    "bert": _Family(Bert),
    "idefics3": _Family(Idefics3Text, Idefics3Projector),
    "smolvlm": _Family(Idefics3Text, Idefics3Projector),
}


class _Kind(msgspec.Struct):
    model_type: str = "unknown"
    quantization_config: Any = None
    vision_config: Any = None


class Conversion:
    """Building one checks the config and the tokenizer. Only `write` needs the weights."""

    def __init__(self, checkpoint: Checkpoint, scratch: Path) -> None:
        self._checkpoint = checkpoint
        family = _family_of(checkpoint)
        self._architecture = family.model(checkpoint)
        self._projector = family.projector(checkpoint) if family.projector else None
        self._sampling = SamplingExport(checkpoint)
        self._trial = scratch / "vocabulary.gguf"
        self._tokenizer = self._wordpiece() if isinstance(self._architecture, Bert) else self._bpe()

    def write(self, output: Path) -> Path | None:
        """Writes the model. If it sees images, its projector goes beside it, and that path is returned."""
        with closing(self._model_writer(output, self._tokenizer)) as writer:
            write_with_weights(writer, self._checkpoint, self._architecture, f"Converting to {QUANT}")
        if self._projector is None:
            return None
        projector = output.with_name(f"mmproj-{output.name}")
        with closing(self._writer(projector, self._projector)) as writer:
            write_with_weights(writer, self._checkpoint, self._projector, "Converting the projector")
        return projector

    def _writer(self, path: Path, architecture: Architecture) -> GGUFWriter:
        writer = GGUFWriter(path, architecture.gguf_name)
        writer.add_name(Path(self._checkpoint.label).name)
        writer.add_file_type(LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(GGML_QUANT_VERSION)
        architecture.write_metadata(writer)
        return writer

    def _model_writer(self, path: Path, tokenizer: _WriteTokenizer) -> GGUFWriter:
        writer = self._writer(path, self._architecture)
        self._sampling.write_metadata(writer)
        tokenizer(writer)
        return writer

    def _on_trial(self, tokenizer: _WriteTokenizer) -> Path:
        """A GGUF that has the final metadata and no tensors."""
        with closing(self._model_writer(self._trial, tokenizer)) as writer:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
        return self._trial

    def _bpe(self) -> _WriteTokenizer:
        """Tries each pre-tokenizer."""
        export = TokenizerExport(self._checkpoint, self._architecture.vocab_size)
        probes = Probes(self._checkpoint, export)
        failures = []
        for splitter in export.splitters():
            tokenizer = partial(export.write_metadata, splitter=splitter, prefix_ids=probes.prefix_ids)
            mismatches, spaces_agree = probes.compare(self._on_trial(tokenizer))
            if not mismatches:
                if not spaces_agree:
                    note("llama.cpp adds a leading space in places where this tokenizer.json does not.")
                return tokenizer
            failures.append(mismatches)
        raise self._disagreement("llama.cpp", min(failures, key=len))

    def _wordpiece(self) -> _WriteTokenizer:
        export = WordPieceExport(self._checkpoint, self._architecture.vocab_size)
        if mismatches := export.mismatches(self._on_trial(export.write_metadata)):
            raise self._disagreement("BERT's usual rules", mismatches)
        return export.write_metadata

    def _disagreement(self, ours: str, texts: list[str]) -> SetupError:
        return self._checkpoint.unsupported(f"{ours} and its tokenizer disagree on the text {texts[0][:40]!r}")


def _family_of(checkpoint: Checkpoint) -> _Family:
    kind = checkpoint.json("config.json", _Kind)
    if kind.model_type not in _FAMILIES:
        *most, last = _FAMILIES
        reason = f"its architecture is {kind.model_type!r}, and only {', '.join(most)} and {last} convert"
        advice = " To see images, it needs the mmproj file of such a repo too." * bool(kind.vision_config)
        raise SetupError(f"{checkpoint.unsupported(reason)}{advice}")
    if kind.quantization_config:
        raise checkpoint.unsupported("its weights are already quantized")
    return _FAMILIES[kind.model_type]
