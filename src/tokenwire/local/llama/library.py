"""Loading a file with llama.cpp, and hearing why a call failed."""

import ctypes
import os
from collections import deque
from pathlib import Path
from typing import Any

from tokenwire.core.errors import SetupError
from tokenwire.local.llama import native as lib

_errors: deque[str] = deque(maxlen=8)


def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == lib.GGML_LOG_LEVEL_ERROR:
        _errors.append(text.decode(errors="replace"))


log_callback = lib.llama_log_callback(_keep_errors)  # The library holds only its address.
lib.llama_log_set(log_callback, None)


def last_error() -> str:
    """The first error logged since the last call, which is the most specific one."""
    cause = " ".join(_errors[0].split(": ", 1)[-1].split()) if _errors else "llama.cpp gave no reason"
    _errors.clear()
    return cause


class EngineError(Exception):
    """llama.cpp refused a call."""


class BackendFailed(EngineError):
    """The device or its driver failed, and this process cannot be trusted to compute again."""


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
