import pytest


@pytest.fixture
def store_home(tmp_path, monkeypatch):
    """An empty store, in place of the user's."""
    monkeypatch.setenv("TOKENWIRE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
