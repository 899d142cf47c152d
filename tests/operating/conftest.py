import os
from contextlib import contextmanager

import pytest

from tests.support.process import COMMAND, running
from tests.support.upstream import scripted


@pytest.fixture(scope="module")
def upstream():
    with scripted() as started:
        yield started


@pytest.fixture(scope="module")
def configured(tmp_path_factory):
    """Runs `serve` on a config's text."""

    @contextmanager
    def start(text, *flags, program=(COMMAND,), **variables):
        path = tmp_path_factory.mktemp("config") / "tokenwire.toml"
        path.write_text(text)
        with running("serve", "--config", path, *flags, program=program, env=os.environ | variables) as server:
            yield server
            assert "Traceback" not in server.log

    return start
