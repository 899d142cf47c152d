"""The steps of a conversion, the same for every architecture."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
from gguf import GGML_QUANT_VERSION, GGUFWriter, LlamaFileType

from tokenwire.local.store.convert.architecture import Architecture
from tokenwire.local.store.convert.checkpoint import Checkpoint
from tokenwire.local.store.convert.llama import Llama
from tokenwire.local.store.convert.probes import Probes
from tokenwire.local.store.convert.tokenizer import TokenizerExport
from tokenwire.local.store.convert.weights import write_with_weights
from tokenwire.local.store.progress import note

QUANT = "Q8_0"
# By model_type in config.json.
_ARCHITECTURES: dict[str, Callable[[Checkpoint], Architecture]] = {"llama": Llama}


class _Kind(msgspec.Struct):
    model_type: str = "unknown"
    quantization_config: Any = None


class Conversion:
    """Building one checks the config and the tokenizer. Only `write` needs the weights."""

    def __init__(self, checkpoint: Checkpoint, scratch: Path) -> None:
        self._checkpoint = checkpoint
        self._architecture = _architecture_of(checkpoint)
        self._tokenizer = TokenizerExport(checkpoint, self._architecture.vocab_size)
        self._probes = Probes(checkpoint, self._tokenizer)
        self._splitter = self._matching_splitter(scratch / "vocabulary.gguf")

    def write(self, output: Path) -> None:
        with closing(self._writer(output, self._splitter)) as writer:
            write_with_weights(writer, self._checkpoint, self._architecture)

    def _writer(self, path: Path, splitter: str) -> GGUFWriter:
        writer = GGUFWriter(path, self._architecture.gguf_name)
        writer.add_name(Path(self._checkpoint.label).name)
        writer.add_file_type(LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(GGML_QUANT_VERSION)
        self._architecture.write_metadata(writer)
        self._tokenizer.write_metadata(writer, splitter, self._probes.prefix_ids)
        return writer

    def _matching_splitter(self, trial: Path) -> str:
        """Tries each pre-tokenizer in a GGUF that has the final metadata and no tensors."""
        failures = []
        for splitter in self._tokenizer.splitters():
            with closing(self._writer(trial, splitter)) as writer:
                writer.write_header_to_file()
                writer.write_kv_data_to_file()
                writer.write_ti_data_to_file()
            mismatches, spaces_agree = self._probes.compare(trial)
            if not mismatches:
                if not spaces_agree:
                    note("llama.cpp adds a leading space in places where this tokenizer.json does not.")
                return splitter
            failures.append(mismatches)
        example = min(failures, key=len)[0][:40]
        raise self._checkpoint.unsupported(f"llama.cpp and its tokenizer disagree on the text {example!r}")


def _architecture_of(checkpoint: Checkpoint) -> Architecture:
    kind = checkpoint.json("config.json", _Kind)
    if kind.model_type not in _ARCHITECTURES:
        known = ", ".join(_ARCHITECTURES)
        raise checkpoint.unsupported(f"its architecture is {kind.model_type!r}, and only {known} converts")
    if kind.quantization_config:
        raise checkpoint.unsupported("its weights are already quantized")
    return _ARCHITECTURES[kind.model_type](checkpoint)
