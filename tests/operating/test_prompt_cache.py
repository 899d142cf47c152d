"""How much of a long prompt a real server takes from its cache, for each kind of cache."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.api import LEGACY, complete, whole
from tests.support.process import eventually, running

# Batches of other sizes round differently.
ROUNDING = 0.03
WORDS = ["river", "stone", "north", "lamp", "seven", "quiet", "market", "paper", "winter", "horse", "glass", "bridge"]

pytestmark = pytest.mark.parametrize("kind", ["dense", "window", "hybrid"], scope="module")


def text(seed, length):
    return " ".join(random.Random(seed).choices(WORDS, k=length))


def chat(system, *turns):
    roles = ["user", "assistant"] * len(turns)
    said = [{"role": role, "content": f"{turn} {text(turn, 10)}"} for role, turn in zip(roles, turns, strict=False)]
    return [{"role": "system", "content": f"{system} {text(system, 700)}"}, *said]


def name(server):
    return server.client.models.list().data[0].id


def ask(server, messages, **options):
    return server.client.chat.completions.create(
        model=name(server), messages=messages, max_tokens=4, temperature=0, logprobs=True, **options
    )


@pytest.fixture(scope="module")
def serve(tiny_models, kind):
    return lambda *flags, **options: running("serve", tiny_models[kind], "--context", 2048, *flags, **options)


@pytest.fixture(scope="module")
def server(serve):
    with serve("--parallel", 3) as started:
        yield started


@pytest.fixture(scope="module")
def check(serve):
    """Asserts that a request is a hit, and has the logprobs of a cold run."""
    with serve("--parallel", 1, "--cache-ram", 0) as cold:

        def check(server, messages, **options):
            warm = ask(server, messages, **options)
            assert warm.usage.prompt_tokens_details.cached_tokens >= 0.9 * warm.usage.prompt_tokens
            whole(cold, complete(model=name(cold), max_tokens=1))
            expected = ask(cold, messages)
            assert expected.usage.prompt_tokens_details.cached_tokens == 0
            for choice in warm.choices:
                assert choice.message == expected.choices[0].message
                assert logprobs(choice) == pytest.approx(logprobs(expected.choices[0]), abs=ROUNDING)

        yield check


def logprobs(choice):
    found = [token.logprob for token in choice.logprobs.content]
    assert found
    return found


@contextmanager
def load(server, streams):
    """Other streams hold slots meanwhile."""
    body = complete(model=name(server), max_tokens=2000, n=streams, ignore_eos=True, stream=True)
    with server.http.stream("POST", LEGACY, json=body) as response:
        lines = response.iter_lines()
        assert next(lines).startswith("data: ")
        yield


@pytest.mark.parametrize("n", [1, 4])
def test_each_way_of_coming_back(server, check, n):
    system = f"rules {n}"
    ask(server, chat(system, "a"), n=n)
    check(server, chat(system, "a", "b", "c"), n=n)
    check(server, chat(system, "another user"), n=n)
    check(server, chat(system, "a", "b", "c"), n=n)
    for other in range(6):
        ask(server, chat(f"other {n} {other}", "a"))
    check(server, chat(system, "a", "b", "c", "d", "e"), n=n)


def test_more_conversations_than_slots_at_once_beside_running_streams(server, check):
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda user: ask(server, chat(f"agent {user}", "a")), range(5)))
        with load(server, 2):
            later = list(pool.map(lambda user: ask(server, chat(f"agent {user}", "a", "b", "c")).usage, range(5)))
    assert all(usage.prompt_tokens_details.cached_tokens >= 0.9 * usage.prompt_tokens for usage in later)
    with load(server, 2):
        check(server, chat("agent 0", "a", "b", "c", "d", "e"))


def test_after_a_restart_an_idle_unload_and_a_kill(serve, check, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_HOME", str(tmp_path))
    flags = "--parallel", 2, "--cache-disk", "100MiB"
    with serve(*flags) as server:
        ask(server, chat("kept", "a"))
    with serve(*flags, "--idle", 1) as server:
        check(server, chat("kept", "a", "b", "c"), n=2)
        ask(server, chat("unloaded", "a"))
        eventually(lambda: not server.workers)
        check(server, chat("unloaded", "another user"))
    with serve(*flags) as server:
        before = set(tmp_path.glob("prompts/*.v1"))
        ask(server, chat("killed", "a"))
        eventually(lambda: set(tmp_path.glob("prompts/*.v1")) - before)
        server.worker.kill()
        eventually(lambda: "ended" in server.log)
        check(server, chat("killed", "a"))
