"""What becomes of a test that needs more than the run has: it fails in CI, and is skipped elsewhere.

A `--fast` run does without the engine, models, downloads, Ray and a browser on purpose, and skips each test at the
moment when it reaches for one. So no list of tests has to be kept, and it does not matter what is installed.
"""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support.fast.sitecustomize import PARENT_VARIABLE, HeavyImports

IN_CI = os.environ.get("CI", "").lower() not in ("", "0", "false")


def missing(reason):
    """End a test that lacks something that a full run should have."""
    (pytest.fail if IN_CI else pytest.skip)(reason)


def skip_if_fast(need):
    if PARENT_VARIABLE in os.environ:
        pytest.skip(f"A fast run does without {need}.", allow_module_level=True)


def begin_fast_run():
    """Skip each test that asks for a heavy package, whether here or in a Python process that it starts."""
    os.environ[PARENT_VARIABLE] = str(os.getpid())
    search_path = [str(Path(__file__).with_name("fast")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    sys.meta_path.insert(0, HeavyImports(skip_if_fast))
    signal.signal(signal.SIGUSR1, lambda *_: skip_if_fast("the engine"))
