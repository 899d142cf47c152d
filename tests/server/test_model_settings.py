"""What a model's file says of it: its makers' sampling settings, its kind, and its format for calls."""

import os
import re

import gguf
import pytest
from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata

from tests.support.api import ask, content
from tests.support.process import running, tokenwire
from tokenwire.local.llama import ENGINE
from tokenwire.local.store.obtain import obtain

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
UNKNOWN_CALLS = (
    "{{ tools | tojson if tools }}{% for m in messages %}{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<do>{{ c.function | tojson }}</do>{% endfor %}{% endfor %}"
)
HELLO = [{"role": "user", "content": "Hello"}]
# For each route, a request and the place of its answer's text.
APIS = {
    "/chat/completions": ({"messages": HELLO, "max_tokens": 16}, lambda a: a["choices"][0]["message"]["content"]),
    "/completions": ({"prompt": "Hello", "max_tokens": 16}, lambda a: a["choices"][0]["text"]),
    "/responses": (
        {"input": "Hello", "max_output_tokens": 16, "store": False},
        lambda a: a["output"][-1]["content"][0]["text"],
    ),
    "/messages": ({"messages": HELLO, "max_tokens": 16}, lambda a: a["content"][-1]["text"]),
}


def with_metadata(source, path, **keys):
    kinds = {str: gguf.GGUFValueType.STRING, float: gguf.GGUFValueType.FLOAT32, int: gguf.GGUFValueType.INT32}
    details = {key: MetadataDetails(kinds[type(value)], value) for key, value in keys.items()}
    copy_with_new_metadata(gguf.GGUFReader(source), gguf.GGUFWriter(path, "qwen3"), details, [])
    return path


@pytest.fixture(scope="module")
def several(tiny_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    warm = with_metadata(tiny_models["dense"], folder / "warm.gguf", **{"general.sampling.temp": 0.6})
    (folder / "config.toml").write_text(f"""
        [models.embedder]
        source = '{obtain(EMBEDDER).path}'
        [models.greedy]
        source = '{tiny_models["greedy"]}'
        [models.configured]
        source = '{tiny_models["greedy"]}'
        defaults = {{ top_k = 0 }}
        [models.warm]
        source = '{warm}'
        [aliases]
        vectors = "embedder"
    """)
    with running("serve", "--config", folder / "config.toml", "--context", 1024, "--parallel", 1) as server:
        yield server


def test_the_list_knows_each_model_before_it_loads(several):
    def listed():
        return {
            each["id"]: (each["chat"], each["context_length"]) for each in several.http.get("/models").json()["data"]
        }

    before = listed()
    assert several.metric("model_loads_total", model="embedder") == 0
    assert (before["embedder"], before["vectors"], before["greedy"]) == ((False, 512), (False, 512), (True, 1024))
    several.client.embeddings.create(model="embedder", input="a")
    content(several, ask(model="greedy", max_tokens=1))
    assert listed() == before


def test_the_banner_of_several_models(several):
    banner = several.banner()
    assert re.search(r"greedy +local, loads on first use, with top_k 1 \(from the model\)\n", banner)
    assert re.search(r"configured +local, loads on first use, with top_k 0 \(from the config\)\n", banner)
    assert f"The engine is {ENGINE}.\n" in banner
    assert f"curl {several.url}/embeddings" in banner


def test_the_chat_command_passes_over_an_embedding_model(several):
    result = tokenwire("chat", several.url, "--max-tokens", 4, input="Hello")
    assert result.stdout.strip() == content(several, ask("Hello", model="greedy", max_tokens=4)).strip()


@pytest.mark.parametrize("route", APIS)
def test_the_makers_settings_yield_to_the_config_and_the_request(several, route):
    def answer(model, **fields):
        body, text = APIS[route]
        response = several.http.post(route, json={"model": model, "seed": 1, **body, **fields})
        assert response.status_code == 200, response.text
        return text(response.json())

    likeliest = answer("greedy", temperature=0)
    assert answer("greedy") == answer("greedy", top_k=None) == answer("configured", top_k=1) == likeliest
    assert answer("greedy", top_k=0) == answer("configured") != likeliest


def test_a_response_repeats_the_temperature_that_was_used(several):
    def repeated(**fields):
        return several.client.responses.create(model="warm", input="Hi", max_output_tokens=16, store=False, **fields)

    assert (repeated().temperature, repeated(temperature=1).temperature) == (0.6, 1)


def test_start_up_of_one_model(tiny_models, tmp_path):
    keys = {"general.sampling.mirostat": 2, "tokenizer.chat_template": UNKNOWN_CALLS}
    path = with_metadata(tiny_models["greedy"], tmp_path / "odd.gguf", **keys)
    flags = ["--context", 256, "--parallel", 1, "--cache-type", "q8_0"]
    flags += ["--cache-ram", "16MiB", "--cache-disk", "1GiB"]
    with running("serve", path, *flags, env=os.environ | {"TOKENWIRE_HOME": str(tmp_path)}) as server:
        rows, log = [" ".join(line.split()) for line in server.banner().splitlines()], server.log
    expected = [f"engine {ENGINE}", "ram cache up to 16 MiB", "disk cache up to 1.0 GiB", "tool format built-in"]
    assert {*expected, "sampling top_k 1 (from the model)"} <= set(rows)
    assert any(row.endswith("of q8_0 cache)") for row in rows)
    assert "WARNING The template of odd writes tool calls in a format that tokenwire does not know" in log
    assert "makers of odd are not applied: mirostat=2 (not supported)" in log


def test_a_replaced_file_brings_its_own_settings(tiny_models, tmp_path):
    (path := tmp_path / "m.gguf").write_bytes(tiny_models["dense"].read_bytes())
    (tmp_path / "config.toml").write_text(f"[models.m]\nsource = '{path}'\ncontext = 256\nparallel = 1")
    with running("serve", "--config", tmp_path / "config.toml") as server:
        path.write_bytes(tiny_models["greedy"].read_bytes())
        assert content(server, ask(model="m", temperature=None, seed=1)) == content(server, ask(model="m"))


def test_a_tool_use_template_in_a_file(tiny_models, tmp_path):
    tool_use = "{{ 'You must call a tool. ' * 20 }}{{ tools | tojson }}" + PLAIN
    keys = {"tokenizer.chat_template": PLAIN, "tokenizer.chat_template.tool_use": tool_use}
    path = with_metadata(tiny_models["dense"], tmp_path / "two.gguf", **keys)
    tools = [{"type": "function", "function": {"name": "f"}}]
    with running("serve", path, "--context", 1024, "--parallel", 1) as server:
        plain, switched_off, offered = (
            server.client.chat.completions.create(model="two", messages=HELLO, max_tokens=1, **fields).usage
            for fields in ({}, {"tools": tools, "tool_choice": "none"}, {"tools": tools})
        )
    assert plain.prompt_tokens == switched_off.prompt_tokens < 10 < 120 < offered.prompt_tokens
