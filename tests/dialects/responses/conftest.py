import pytest

from tests.dialects.responses.scripted import serving


@pytest.fixture
def api(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_HOME", str(tmp_path))
    with serving() as served:
        yield served
