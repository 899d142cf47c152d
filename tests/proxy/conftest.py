import pytest

from tests.support.process import running
from tests.support.upstream import scripted


@pytest.fixture(scope="module", autouse=True)
def _no_inherited_key():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TOKENWIRE_UPSTREAM_KEY", raising=False)
        patch.setenv("OPENAI_API_KEY", "sk-never-sent-implicitly")
        yield


@pytest.fixture(scope="module")
def upstream():
    with scripted() as started:
        yield started


@pytest.fixture(scope="module")
def proxy(upstream):
    with running("proxy", upstream.url) as started:
        yield started
        assert "Traceback" not in started.log
