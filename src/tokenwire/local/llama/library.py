"""Loading a file with llama.cpp, and hearing why a call failed."""

import ctypes
import os
from collections import deque
from pathlib import Path
from typing import Any

import llama_cpp as lib

from tokenwire.core.errors import SetupError

_ERROR_LEVEL = 4
_errors: deque[str] = deque(maxlen=8)


@lib.llama_log_callback  # type: ignore[untyped-decorator]
def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == _ERROR_LEVEL:
        _errors.append(text.decode(errors="replace"))


lib.llama_log_set(_keep_errors, ctypes.c_void_p())


def last_error() -> str:
    """The first error logged since the last call, which is the most specific one."""
    cause = " ".join(_errors[0].split(": ", 1)[-1].split()) if _errors else "llama.cpp gave no reason"
    _errors.clear()
    return cause


class EngineError(Exception):
    """llama.cpp refused a call."""


class BackendFailed(EngineError):
    """The device or its driver failed, and this process cannot be trusted to compute again."""


def has_gpu() -> bool:
    return bool(lib.llama_supports_gpu_offload())


def load_file(path: Path, params: Any) -> Any:
    lib.llama_backend_init()
    model = lib.llama_model_load_from_file(os.fsencode(path), params)
    if not model:
        raise SetupError(f"Cannot load {path}: {last_error()}")
    return model


def read_metadata(model: Any, key: str) -> str:
    buffer = ctypes.create_string_buffer(256)
    lib.llama_model_meta_val_str(model, key.encode(), buffer, len(buffer))
    return buffer.value.decode(errors="replace")
