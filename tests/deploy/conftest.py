import pytest

from tests.support.upstream import scripted

pytest.register_assert_rewrite("tests.deploy.cluster", "tests.deploy.streams")


@pytest.fixture(scope="module")
def upstream():
    with scripted() as started:
        yield started
