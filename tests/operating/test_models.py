"""Several real models behind one port."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import CHAT, ask, content, refusal, streamed, whole
from tests.support.exact import exact_chunks, finish
from tests.support.process import STARTER, eventually, running, tokenwire


def loaded(server, name):
    return server.metric("model_memory_bytes", model=name) > 0


@pytest.fixture(scope="module")
def one_at_a_time(configured, model_path, tmp_path_factory):
    corrupt = tmp_path_factory.mktemp("models") / "corrupt.gguf"
    corrupt.write_bytes(model_path.read_bytes()[: 2**20])
    text = f"""
        [server]
        memory = "250MiB"
        [models.a]
        source = "{STARTER}"
        defaults = {{ temperature = 0, max_tokens = 3 }}
        [models.b]
        source = "{STARTER}"
        [models.corrupt]
        source = "{corrupt}"
        [aliases]
        gpt-4 = "a"
        sturdy = ["corrupt", "a"]
    """
    with configured(text, "--context", 1024, "--parallel", 2) as server:
        assert not server.workers
        yield server


def test_an_alias_answers_with_its_models_defaults(one_at_a_time):
    client, asked = one_at_a_time.client, "Tell me a story."
    assert [model.id for model in client.models.list()] == ["a", "b", "corrupt", "gpt-4", "sturdy"]
    answer = whole(one_at_a_time, ask(asked, model="gpt-4", max_tokens=None, temperature=None))
    assert (answer["model"], answer["usage"]["completion_tokens"]) == ("a", 3)
    response = client.responses.create(model="gpt-4", input=asked, store=False)
    assert (response.output_text, response.temperature) == (answer["choices"][0]["message"]["content"], 0)
    own = whole(one_at_a_time, ask(asked, model="gpt-4", max_tokens=None, max_completion_tokens=5))
    assert own["usage"]["completion_tokens"] == 5


def test_a_request_cannot_name_a_repo_or_a_path(one_at_a_time, model_path):
    for name in (STARTER, str(model_path), "../a"):
        assert refusal(one_at_a_time.http.post(CHAT, json=ask(model=name)), 404)["code"] == "model_not_found"


def test_eviction_waits_for_the_stream(one_at_a_time):
    server, long = one_at_a_time, ask(model="a", max_tokens=150, ignore_eos=True, stream=True)
    with ThreadPoolExecutor() as pool, server.http.stream("POST", CHAT, json=long) as response:
        reads = response.iter_raw()
        first, other = next(reads), pool.submit(streamed, server, ask(model="b"))
        eventually(lambda: server.metric("queued_requests", model="b") == 1)
        assert finish(exact_chunks(first + b"".join(reads))) == "length"
        assert other.result()[0]["model"] == "b"
    assert (loaded(server, "a"), loaded(server, "b"), len(server.workers)) == (False, True, 1)


def test_a_model_that_cannot_load_is_a_503_that_names_no_path(one_at_a_time):
    error = refusal(one_at_a_time.http.post(CHAT, json=ask(model="corrupt")), 503)
    assert (error["code"], "/" in error["message"]) == ("model_unavailable", False)
    assert "corrupt.gguf" in one_at_a_time.log
    assert whole(one_at_a_time, ask(model="sturdy"))["model"] == "a"


def test_a_crash_reloads_only_that_model(model_path, tmp_path):
    (tmp_path / "twin.gguf").symlink_to(model_path)
    with running("serve", STARTER, tmp_path / "twin.gguf", "--context", 512, "--threads", 1) as server:
        before, doomed = content(server, ask()), server.worker
        long = ask(max_tokens=150, ignore_eos=True, stream=True)
        with (
            server.http.stream("POST", CHAT, json=long | {"model": "twin"}) as spared,
            server.http.stream("POST", CHAT, json=long) as struck,
        ):
            doomed.kill()
            assert finish(exact_chunks(struck.read())) == finish(exact_chunks(spared.read())) == "length"
        assert content(server, ask()) == before
        assert [server.metric("model_loads_total", model=name) for name in (STARTER, "twin")] == [2, 1]


def test_an_idle_model_unloads_and_comes_back(model_path):
    with running("serve", STARTER, "--context", 512, "--idle", "0.2s") as server:
        assert finish(streamed(server, ask(max_tokens=100, ignore_eos=True))) == "length"
        eventually(lambda: not server.workers)
        assert not loaded(server, STARTER)
        assert server.client.models.retrieve(STARTER).context_length == 512
        assert content(server, ask())


def test_two_models_cannot_share_a_name(model_path, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "m.gguf").symlink_to(model_path)
    result = tokenwire("serve", tmp_path / "a/m.gguf", tmp_path / "b/m.gguf", "--port", 0)
    assert (result.returncode, "Two models would be called 'm'" in result.stderr) == (1, True)


def test_a_flag_that_applies_to_no_model_is_refused(tmp_path):
    (config := tmp_path / "tokenwire.toml").write_text('[models.a]\nurl = "http://127.0.0.1:9/v1"')
    result = tokenwire("serve", "--config", config, "--gpu-layers", 1, "--port", 0)
    assert (result.returncode, "--gpu-layers applies to local models" in result.stderr) == (1, True)
