"""Where tokenwire keeps its files."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def home() -> Path:
    """`$TOKENWIRE_HOME`, or the platform's cache folder. It may not exist yet."""
    chosen = os.environ.get("TOKENWIRE_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("tokenwire", appauthor=False)
