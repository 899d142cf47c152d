import os
import signal

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

FAST_EXAMPLES = 20

pytest.register_assert_rewrite("tests.support")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.pop("TOKENWIRE_API_KEY", None)
# A shell's background job ignores SIGINT, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    # An engine's threads spin while they wait for each other, so each test process keeps to cores of its own.
    cores, workers = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % len(cores) :: workers])

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")
# Hypothesis also draws the literals of each imported module, which makes its examples depend on the order of tests.
providers._get_local_constants = lambda: providers._local_constants


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="skip what needs the engine, a download, Ray or a browser")


def pytest_configure(config):
    from tests.support.needs import begin_fast_run

    config.addinivalue_line("markers", "slow: needs nothing heavy, but takes too long for `--fast`")
    if config.getoption("--fast"):
        begin_fast_run()


def pytest_collection_modifyitems(config, items):
    """A fast run tries few examples of each property, whatever number the test itself asks for."""
    for item in items if config.getoption("--fast") else ():
        if own := getattr(getattr(item, "function", None), "_hypothesis_internal_use_settings", None):
            fewer = min(own.max_examples, FAST_EXAMPLES)
            item.function._hypothesis_internal_use_settings = settings(own, max_examples=fewer)


def pytest_runtest_setup(item):
    from tests.support.needs import skip_if_fast

    if item.get_closest_marker("slow"):
        skip_if_fast("slow tests")
    if {"model_path", "reranker_path", "vision_model"} & set(item.fixturenames):
        skip_if_fast("a model")


@pytest.fixture(scope="session")
def model_path():
    from tests.support.process import STARTER
    from tokenwire.local.store.obtain import obtain

    return obtain(STARTER).path


@pytest.fixture(scope="session")
def reranker_path():
    from tokenwire.local.store.obtain import obtain

    return obtain("cross-encoder/ms-marco-MiniLM-L6-v2").path


@pytest.fixture(scope="session")
def vision_model():
    """A model that sees: its `name`, its `path` and its `projector`."""
    from tokenwire.local.store.obtain import obtain

    return obtain("HuggingFaceTB/SmolVLM-256M-Instruct")


@pytest.fixture(scope="session")
def tiny_models(model_path, tmp_path_factory):
    """The paths of random-weight models, by their kind of cache."""
    from tests.support.tiny_models import build_all

    return build_all(model_path, tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def vocabulary(model_path):
    from tokenwire.local.llama import Vocabulary

    with Vocabulary(model_path) as opened:
        yield opened


@pytest.fixture(scope="session")
def server(model_path):
    from tests.support.process import STARTER, running

    with running("serve", STARTER, "--context", 2048, "--parallel", 4) as started:
        yield started
        assert "Traceback" not in started.log


@pytest.fixture(scope="session")
def vision_server(vision_model):
    from tests.support.process import running

    with running("serve", vision_model.name, "--context", 2048, "--parallel", 2) as started:
        yield started
        assert "Traceback" not in started.log
