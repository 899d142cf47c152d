"""The steps of a conversion, the same for every architecture."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from gguf import GGML_QUANT_VERSION, GGUFWriter, LlamaFileType

from tokenwire.core.errors import SetupError
from tokenwire.local.store.convert.architecture import Architecture
from tokenwire.local.store.convert.bert import Bert
from tokenwire.local.store.convert.checkpoint import Checkpoint
from tokenwire.local.store.convert.llama import Llama
from tokenwire.local.store.convert.probes import Probes
from tokenwire.local.store.convert.sampling import SamplingExport
from tokenwire.local.store.convert.tokenizer import TokenizerExport
from tokenwire.local.store.convert.weights import write_with_weights
from tokenwire.local.store.convert.wordpiece import WordPieceExport
from tokenwire.local.store.progress import note

QUANT = "Q8_0"
# By model_type in config.json.
_ARCHITECTURES: dict[str, Callable[[Checkpoint], Architecture]] = {"llama": Llama, "bert": Bert}
_WriteTokenizer = Callable[[GGUFWriter], None]


class _Kind(msgspec.Struct):
    model_type: str = "unknown"
    quantization_config: Any = None


class Conversion:
    """Building one checks the config and the tokenizer. Only `write` needs the weights."""

    def __init__(self, checkpoint: Checkpoint, scratch: Path) -> None:
        self._checkpoint = checkpoint
        self._architecture = _architecture_of(checkpoint)
        self._sampling = SamplingExport(checkpoint)
        self._trial = scratch / "vocabulary.gguf"
        self._tokenizer = self._wordpiece() if isinstance(self._architecture, Bert) else self._bpe()

    def write(self, output: Path) -> None:
        with closing(self._writer(output, self._tokenizer)) as writer:
            write_with_weights(writer, self._checkpoint, self._architecture)

    def _writer(self, path: Path, tokenizer: _WriteTokenizer) -> GGUFWriter:
        writer = GGUFWriter(path, self._architecture.gguf_name)
        writer.add_name(Path(self._checkpoint.label).name)
        writer.add_file_type(LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(GGML_QUANT_VERSION)
        self._architecture.write_metadata(writer)
        self._sampling.write_metadata(writer)
        tokenizer(writer)
        return writer

    def _on_trial(self, tokenizer: _WriteTokenizer) -> Path:
        """A GGUF that has the final metadata and no tensors."""
        with closing(self._writer(self._trial, tokenizer)) as writer:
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


def _architecture_of(checkpoint: Checkpoint) -> Architecture:
    kind = checkpoint.json("config.json", _Kind)
    if kind.model_type not in _ARCHITECTURES:
        known = " and ".join(_ARCHITECTURES)
        raise checkpoint.unsupported(f"its architecture is {kind.model_type!r}, and only {known} convert")
    if kind.quantization_config:
        raise checkpoint.unsupported("its weights are already quantized")
    return _ARCHITECTURES[kind.model_type](checkpoint)
