"""Quantizing a checkpoint's tensors into a GGUF, with one of them in memory at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFWriter, quant_shape_to_byte_shape, quantize
from numpy.typing import NDArray

from tokenwire.local.store.convert.architecture import Architecture, TensorRule
from tokenwire.local.store.convert.checkpoint import FLOAT_TYPES, Checkpoint, StoredTensor
from tokenwire.local.store.progress import progress_bar

_Q8_BLOCK = GGML_QUANT_SIZES[GGMLQuantizationType.Q8_0][0]
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class _Job:
    rule: TensorRule
    stored: StoredTensor

    @property
    def encoding(self) -> GGMLQuantizationType:
        if len(self.rule.shape) == 1 or not self.rule.quantize:
            return GGMLQuantizationType.F32
        fits_blocks = self.rule.shape[-1] % _Q8_BLOCK == 0
        return GGMLQuantizationType.Q8_0 if fits_blocks else GGMLQuantizationType.F16

    @property
    def byte_shape(self) -> tuple[int, ...]:
        return quant_shape_to_byte_shape(self.rule.shape, self.encoding)

    @property
    def size(self) -> int:
        return int(np.prod(self.byte_shape))


def write_with_weights(writer: GGUFWriter, checkpoint: Checkpoint, architecture: Architecture, title: str) -> None:
    """Writes the whole file: the writer's metadata, the table of tensors, then their data."""
    jobs = list(_plan(checkpoint, architecture))
    computed = architecture.computed_tensors()
    for name, values in computed.items():
        writer.add_tensor_info(name, values.shape, values.dtype, values.nbytes)
    for job in jobs:
        writer.add_tensor_info(job.rule.target, job.byte_shape, np.dtype(np.uint8), job.size, job.encoding)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    for values in computed.values():
        writer.write_tensor_data(values)
    with progress_bar() as bar:
        task = bar.add_task(title, total=sum(job.size for job in jobs))
        for job in jobs:
            writer.write_tensor_data(_encode(job, checkpoint))
            bar.advance(task, job.size)


def _plan(checkpoint: Checkpoint, architecture: Architecture) -> Iterator[_Job]:
    unclaimed = checkpoint.tensors()
    for rule in architecture.tensor_rules():
        stored = unclaimed.pop(rule.source, None)
        if stored is None:
            raise checkpoint.damaged("the weights", f"{rule.source} is missing")
        if stored.dtype not in FLOAT_TYPES:
            raise checkpoint.unsupported(f"{stored.name} is {stored.dtype}, not BF16, F16 or F32")
        if stored.shape != rule.shape:
            raise checkpoint.damaged(
                stored.file,
                f"{rule.source} has the shape {stored.shape}, but config.json implies {rule.shape}",
            )
        yield _Job(rule, stored)
    for name in unclaimed:
        # Leaving out a tensor that matters would give a model that loads and is wrong.
        if not architecture.can_drop(name):
            raise checkpoint.unsupported(f"its config.json does not account for the tensor {name!r}")


def _encode(job: _Job, checkpoint: Checkpoint) -> NDArray[Any]:
    tensor = checkpoint.load(job.stored)
    if job.rule.rearrange:
        tensor = job.rule.rearrange(tensor)
    rows = tensor.reshape(-1, tensor.shape[-1])
    encoded = np.empty((len(rows), job.byte_shape[-1]), np.uint8)
    # In slices, because the float32 copy of an embedding table alone can take gigabytes.
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        values = rows[some].astype(np.float32)
        if not np.isfinite(values).all():
            raise checkpoint.damaged(job.stored.file, f"{job.stored.name} holds NaN or infinity")
        encoded[some] = quantize(values, job.encoding).view(np.uint8)
    return encoded
