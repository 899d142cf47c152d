"""Reading a model folder in the Hugging Face layout."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import ml_dtypes
import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from tokenwire.core.errors import SetupError

T = TypeVar("T")

_INDEX_FILE = "model.safetensors.index.json"
POOLING_FILE = "1_Pooling/config.json"
# Everything a conversion reads apart from the weights.
DESCRIPTION_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "processor_config.json",
    "preprocessor_config.json",
    "modules.json",
    "sentence_bert_config.json",
    POOLING_FILE,
    _INDEX_FILE,
)
# Importing ml_dtypes is also what teaches numpy, and so safetensors, to read bfloat16.
FLOAT_TYPES = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32}


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


@dataclass(frozen=True)
class StoredTensor:
    file: str
    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    label: str
    """What messages call it: a downloaded repo's folder means nothing to the user."""

    def unsupported(self, reason: str) -> SetupError:
        return SetupError(
            f"Cannot convert {self.label}: {reason}. "
            "Use a GGUF of this model instead, as a file or a repo (often named owner/model-GGUF)."
        )

    def damaged(self, file: str, reason: object) -> SetupError:
        detail = " ".join(str(reason).split()).rstrip(".")
        return SetupError(f"Cannot use {file} in {self.label}: {detail}. Get a good copy of the model.")

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def text(self, file: str) -> str:
        if not self.has(file):
            raise self.unsupported(f"it has no {file}")
        try:
            return (self.folder / file).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise self.damaged(file, error) from error

    def json(self, file: str, shape: type[T], *, optional: bool = False) -> T:
        """An optional file that is absent reads as an empty object."""
        text = "{}" if optional and not self.has(file) else self.text(file)
        try:
            # Python wrote these files, so they may hold Infinity and NaN, which msgspec's parser rejects.
            return msgspec.convert(json.loads(text), shape)
        except (ValueError, msgspec.ValidationError) as error:
            raise self.damaged(file, error) from error

    def weight_files(self) -> list[str]:
        if not self.has(_INDEX_FILE):
            return ["model.safetensors"]
        files = sorted(set(self.json(_INDEX_FILE, _Index).weight_map.values()))
        for file in files:
            if Path(file).name != file or not file.endswith(".safetensors"):
                raise self.damaged(_INDEX_FILE, f"{file!r} is not a safetensors file beside it")
        return files

    def tensors(self) -> dict[str, StoredTensor]:
        found = {}
        for file in self.weight_files():
            with self._open(file) as weights:
                for name in weights.offset_keys():
                    view = weights.get_slice(name)
                    found[name] = StoredTensor(file, name, tuple(view.get_shape()), view.get_dtype())
        return found

    def load(self, tensor: StoredTensor) -> NDArray[Any]:
        # Opened anew each time, so that the mapped pages of earlier tensors do not stay resident.
        with self._open(tensor.file) as weights:
            return np.asarray(weights.get_tensor(tensor.name))

    @contextmanager
    def _open(self, file: str) -> Iterator[Any]:
        if not self.has(file):
            raise self.damaged(file, "the file is missing")
        try:
            with safe_open(self.folder / file, framework="numpy") as weights:
                yield weights
        except (SafetensorError, OSError) as error:
            raise self.damaged(file, error) from error
