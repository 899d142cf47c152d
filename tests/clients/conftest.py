"""Real clients against real servers. `make test-clients` runs this folder, and `make test` leaves it out."""

import shutil
from pathlib import Path

import pytest

from tests.clients import silent
from tests.support.process import running
from tests.support.upstream import scripted


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each folder stays in one process, so that no two install the same client at once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture(scope="session")
def proxied(server):
    """`tokenwire proxy` in front of the starter model."""
    with running("proxy", server.url) as started:
        yield started
        assert "Traceback" not in started.log


@pytest.fixture(scope="session")
def pinging():
    """`tokenwire proxy` in front of the silent upstream."""
    with scripted() as upstream, running("proxy", upstream.url, program=silent.PROGRAM) as started:
        upstream.answer(silent.model)
        yield started
        assert "Traceback" not in started.log


@pytest.fixture(scope="session")
def toolchains(pytestconfig) -> Path:
    """The ignored folder that clients are installed in."""
    folder = pytestconfig.rootpath / ".cache" / "clients"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def require():
    """Finds a program on PATH. A missing one is a failure, so that a green matrix means that every client ran."""

    def find(program):
        if path := shutil.which(program):
            return path
        pytest.fail(f"The client matrix needs `{program}` on PATH. See CONTRIBUTING.md.", pytrace=False)

    return find
