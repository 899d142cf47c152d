"""Notices a heavy package being asked for. In a `--fast` run, each process that a test starts loads this first."""

import os
import signal
import sys

PARENT_VARIABLE = "FAST_TESTS_PID"
# The packages that scripts/install.py leaves out for `make test-fast`, and the module that downloads models.
HEAVY_PACKAGES = {
    "llama_cpp",
    "llguidance",
    "onnxruntime",
    "playwright",
    "ray",
    "xllamacpp",
    "tokenwire.local.store.hub",
}


class HeavyImports:
    """An import finder that finds nothing, and calls `notice` with the name of each heavy package."""

    def __init__(self, notice):
        self._notice = notice

    def find_spec(self, name, path=None, target=None):
        if name in HEAVY_PACKAGES:
            self._notice(name)


def _have_the_test_skipped(_):
    os.kill(int(os.environ[PARENT_VARIABLE]), signal.SIGUSR1)
    os._exit(1)


# pytest's own workers inherit the variable too, and set it anew before they run a test.
if __name__ == "sitecustomize" and PARENT_VARIABLE in os.environ:
    sys.meta_path.insert(0, HeavyImports(_have_the_test_skipped))
