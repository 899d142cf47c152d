import os
import threading

import pytest

from tests.local.store.commands import SPLIT, ggufs
from tests.local.store.stand_in import Hub


@pytest.fixture
def store_home(tmp_path, monkeypatch):
    """An empty store, in place of the user's."""
    monkeypatch.setenv("TOKENWIRE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def hub(store_home, tmp_path, monkeypatch):
    with Hub() as server:
        server.repos["acme/m"] = ggufs("m-Q2_K.gguf", "m-Q4_K_M.gguf", *SPLIT)
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.flowing.set()
        server.shutdown()
