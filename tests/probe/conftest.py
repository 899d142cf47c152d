import pytest


@pytest.fixture(autouse=True)
def no_inherited_key(monkeypatch):
    monkeypatch.delenv("TOKENWIRE_UPSTREAM_KEY", raising=False)
