from contextlib import ExitStack
from functools import cache

import pytest

from tests.proxy.dialects import MessagesCaller, ResponsesCaller
from tests.support.process import running
from tests.support.upstream import scripted


@pytest.fixture(scope="module", autouse=True)
def _own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TOKENWIRE_UPSTREAM_KEY", raising=False)
        patch.setenv("OPENAI_API_KEY", "sk-never-sent-implicitly")
        patch.setenv("TOKENWIRE_HOME", str(tmp_path_factory.mktemp("home")))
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


@pytest.fixture(scope="module")
def responses(proxy):
    return ResponsesCaller(proxy)


@pytest.fixture(scope="module")
def messages(proxy):
    caller = MessagesCaller(proxy)
    with caller.client:
        yield caller


@pytest.fixture(params=["responses", "messages"])
def caller(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def speaking(upstream):
    """Gives a proxy for `upstream`, as a server that has only the named API."""
    with ExitStack() as stack:
        started = cache(lambda api: stack.enter_context(running("proxy", upstream.url, "--speaks", api)))
        yield started
