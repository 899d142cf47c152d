"""What llama.cpp computes on: the GPUs that it found, and the CPU's threads."""

import ctypes
import platform
import sys
from functools import cache
from typing import NamedTuple

from tokenwire.local.llama import native as lib
from tokenwire.local.llama.structs import Opaque


class Gpu(NamedTuple):
    free: int
    total: int
    unified: bool
    """Its memory is the machine's own."""


def gpus() -> list[Gpu]:
    """The GPUs that a model is spread over. As in llama.cpp, an integrated one counts only if there is no other."""
    lib.llama_backend_init()
    devices = [lib.ggml_backend_dev_get(index) for index in range(lib.ggml_backend_dev_count())]
    discrete, integrated = (
        [device for device in devices if lib.ggml_backend_dev_type(device) == kind]
        for kind in (lib.GGML_BACKEND_DEVICE_TYPE_GPU, lib.GGML_BACKEND_DEVICE_TYPE_IGPU)
    )
    # Metal does not call Apple's own GPUs integrated.
    unified = not discrete or (sys.platform, platform.machine()) == ("darwin", "arm64")
    return [Gpu(*_memory(device), unified) for device in discrete or integrated]


def _memory(device: int) -> tuple[int, int]:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    lib.ggml_backend_dev_memory(device, free, total)
    return free.value, total.value


@cache
def thread_pool(threads: int) -> int:
    """Threads that last as long as the process. A build without OpenMP would start new ones for every token."""
    cpu = lib.ggml_backend_dev_backend_reg(lib.ggml_backend_dev_by_type(lib.GGML_BACKEND_DEVICE_TYPE_CPU))
    address = lib.ggml_backend_reg_get_proc_address(cpu, b"ggml_threadpool_new")
    params = Opaque()
    lib.ggml_threadpool_params_init(params, threads)
    return int(ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(Opaque))(address)(params))
