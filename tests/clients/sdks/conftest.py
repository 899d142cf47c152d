import pytest

from tests.clients.sdks import drivers, faulty
from tests.support.process import running
from tests.support.upstream import scripted


@pytest.fixture(scope="session")
def python():
    return drivers.python


@pytest.fixture(scope="session")
def node(toolchains, require):
    with drivers.node(toolchains, require) as driver:
        yield driver


@pytest.fixture(scope="session")
def go(toolchains, require):
    with drivers.go(toolchains, require) as driver:
        yield driver


@pytest.fixture(scope="session")
def java(toolchains, require):
    with drivers.java(toolchains, require) as driver:
        yield driver


@pytest.fixture(scope="session")
def langchain4j(toolchains, require):
    with drivers.java(toolchains, require, "langchain4j") as driver:
        yield driver


@pytest.fixture(params=["python", "node", "go", "java"])
def sdk(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def _repairing():
    with scripted() as upstream, running("proxy", upstream.url) as proxy:
        yield upstream, proxy
        assert "Traceback" not in proxy.log


@pytest.fixture
def upstream(_repairing):
    _repairing[0].answer(faulty.model)
    return _repairing[0]


@pytest.fixture
def repaired(_repairing, upstream):
    """`tokenwire proxy` in front of the faulty upstream."""
    return _repairing[1]


@pytest.fixture(params=["server", "proxied", "repaired"])
def url(request):
    return request.getfixturevalue(request.param).url
