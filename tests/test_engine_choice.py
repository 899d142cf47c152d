"""The library that a running server has really loaded. `make test-compiled` and CI rely on this."""

import os
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="This system does not list mapped files.")
def test_the_worker_runs_on_the_chosen_engine_alone(server):
    kind = os.environ.get("TOKENWIRE_ENGINE") or ("compiled" if find_spec("llama_cpp") else "prebuilt")
    folders = {part for region in server.worker.memory_maps() for part in Path(region.path).parts}
    assert folders & {"llama_cpp", "xllamacpp"} == {"llama_cpp" if kind == "compiled" else "xllamacpp"}
