import pytest

from tests.support.process import running
from tests.support.upstream import scripted


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TOKENWIRE_UPSTREAM_KEY", raising=False)
        patch.setenv("TOKENWIRE_HOME", str(path := tmp_path_factory.mktemp("home")))
        yield path


@pytest.fixture(scope="module")
def upstream():
    with scripted() as started:
        yield started


@pytest.fixture(scope="module")
def proxy(upstream, home):
    with running("proxy", upstream.url) as started:
        yield started
        assert "Traceback" not in started.log
