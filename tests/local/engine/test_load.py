"""Loading real models into a machine's memory."""

import re
from contextlib import contextmanager

import gguf
import numpy as np
import psutil
import pytest

from tests.support import tiny_models as tiny
from tests.support.process import tokenwire
from tokenwire.core.errors import SetupError
from tokenwire.local import llama
from tokenwire.local.batch import Feed
from tokenwire.local.engine import load as loading
from tokenwire.local.engine import machine
from tokenwire.local.engine.embedding import EmbeddingEngine
from tokenwire.local.engine.messages import Embed, Neighbours, Settings
from tokenwire.local.llama import library, native

MIB = 2**20
KINDS = [*tiny.KINDS, "starter"]


@pytest.fixture(scope="module")
def paths(tiny_models, model_path):
    return tiny_models | {"starter": model_path}


@pytest.fixture(scope="module")
def split(tiny_models, tmp_path_factory):
    """The dense model in parts, of which the first holds no weights."""
    reader, folder = gguf.GGUFReader(tiny_models["dense"]), tmp_path_factory.mktemp("split")
    writer = gguf.GGUFWriter(folder / "m.gguf", "qwen3", split_max_tensors=50, small_first_shard=True)
    for key, field in reader.fields.items():
        if key.startswith(("tokenizer.", "qwen3.")):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1] if field.types[1:] else None)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(folder.iterdir())


def load(path, **settings):
    return loading.load(Settings(str(path), **{"threads": 1, "gpu_layers": 0} | settings))[1]


def open_context(path, cache_type="f16"):
    return llama.Context(llama.Model(path, 0), context=256, slots=1, threads=1, cache_type=cache_type)


@contextmanager
def engine_log():
    lines = []
    callback = native.llama_log_callback(lambda _, text, __: lines.append(text.decode(errors="replace")))
    native.llama_log_set(callback, None)
    try:
        yield lines
    finally:
        native.llama_log_set(library.log_callback, None)


@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_reckoned_cache_is_what_llama_cpp_allocates(paths, kind, cache_type):
    model, length, slots = llama.Model(paths[kind], 0), 3000, 2
    cost = loading._cache_cost(model, paths[kind], 1, cache_type)
    with engine_log() as lines, llama.Context(model, context=length, slots=slots, threads=1, cache_type=cache_type):
        allocated = sum(map(float, re.findall(r"(?:KV|RS) buffer size = +([\d.]+) MiB", "".join(lines)))) * MIB
    # A saved token also has a few bytes of position, which only a tiny model notices.
    assert allocated * 0.99 <= slots * cost.state(length) <= allocated * (1.01 if kind == "starter" else 1.2)
    assert bool(cost.checkpoints) == (kind in ("window", "hybrid"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_q8_0_cache_is_smaller_and_gives_nearly_the_same_logits(paths, kind):
    logits, sizes = [], []
    for cache_type in ("f16", "q8_0"):
        with open_context(paths[kind], cache_type) as context:
            logits.append(context.decode([Feed(0, 0, list(range(500, 516)), 1)])[0][0].copy())
        sizes.append(load(paths[kind], context=65536 if kind == "hybrid" else 4096, cache_type=cache_type, parallel=1))
    assert np.corrcoef(logits)[0, 1] > 0.99 and not np.array_equal(*logits)
    assert sizes[1].cache_bytes < 0.62 * sizes[0].cache_bytes


def test_a_model_that_cannot_use_a_q8_0_cache_says_so(tiny_models, tmp_path, monkeypatch):
    monkeypatch.setattr(tiny, "HEAD", 48)
    tiny.build(path := tmp_path / "odd.gguf", "qwen3", gguf.GGUFReader(tiny_models["dense"]))
    with pytest.raises(SetupError, match=r"odd\.gguf with --cache-type q8_0: .*block size 32"):
        load(path, cache_type="q8_0")


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_the_default_cache_takes_at_most_half_of_what_the_budget_leaves(paths, kind):
    loaded = load(paths[kind], neighbours=Neighbours(budget=40 * MIB))
    assert (loaded.context, loaded.parallel) < (32768, 8)
    assert 0.2 < loaded.cache_bytes / (40 * MIB - loaded.weight_bytes) <= 0.5
    assert loaded.weight_bytes + loaded.cache_bytes + loaded.cache_ram <= 40 * MIB
    assert loaded.engine == llama.ENGINE


def test_every_part_of_a_split_file_counts_against_the_budget(split):
    assert split[0].stat().st_size < 4 * MIB < load(split[0], context=256).weight_bytes
    with pytest.raises(SetupError, match="needs 6 MiB, and 4 MiB is the memory budget"):
        load(split[0], neighbours=Neighbours(budget=4 * MIB))
    result = tokenwire("serve", split[0], "--memory", "4MiB", "--port", 0)
    assert (result.returncode, "the budget is 4 MiB" in result.stderr) == (1, True)


def test_the_disk_cache_is_keyed_by_every_part_and_by_the_build(split, monkeypatch):
    keys = []
    monkeypatch.setattr("tokenwire.local.engine.cache.setup.DiskCache", lambda *given: keys.append(given[2]))
    for change in (lambda: None, lambda: None, split[-1].touch, lambda: monkeypatch.setattr(llama, "BUILD", "other")):
        change()
        load(split[0], context=256, parallel=1, cache_disk=MIB)
    assert keys[0] == keys[1] and len(set(keys)) == 3


@pytest.mark.skipif(not psutil.LINUX, reason="Other systems always map the file by default.")
@pytest.mark.parametrize(
    ("free", "mmap", "mapped"), [(1000, None, False), (1000, True, True), (1000, False, False), (140, None, True)]
)
def test_the_file_is_mapped_on_request_or_when_it_does_not_fit(model_path, tmp_path, monkeypatch, free, mmap, mapped):
    monkeypatch.setattr(machine, "free_memory", lambda: free * MIB)
    (path := tmp_path / "m.gguf").symlink_to(model_path)

    def mapped_bytes():
        return sum(each.size for each in psutil.Process().memory_maps() if each.path == str(path.resolve()))

    before = mapped_bytes()
    loaded = load(path, mmap=mmap, context=256, parallel=1)
    assert loaded.mapped == (mapped_bytes() > before) == mapped


def test_weights_that_do_not_fit_are_refused_without_mapping(model_path, monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 100 * MIB)
    with pytest.raises(SetupError, match="and 100 MiB is free"):
        load(model_path, mmap=False)


def test_a_cut_file_is_named(tiny_models, tmp_path):
    (path := tmp_path / "cut.gguf").write_bytes(tiny_models["dense"].read_bytes()[:1000])
    with pytest.raises(SetupError, match=r"Cannot load .*cut\.gguf: \w"):
        load(path)


def test_only_a_failed_computation_condemns_the_backend(tiny_models, monkeypatch):
    with open_context(tiny_models["dense"]) as context:
        with pytest.raises(llama.EngineError) as refused:
            context.decode([Feed(0, 0, [10**9], 1)])
        assert not isinstance(refused.value, llama.BackendFailed)
        assert np.isfinite(context.decode([Feed(0, 0, [1], 1)])[0]).all()
        monkeypatch.setattr(native, "llama_decode", lambda *_: -3)
        with pytest.raises(llama.BackendFailed):
            context.decode([Feed(0, 1, [1], 1)])


def test_an_embedding_engine_does_not_outlive_its_backend(tiny_models, monkeypatch):
    with llama.EmbeddingContext(llama.Model(tiny_models["dense"], 0), context=256, slots=1, threads=1) as context:
        engine = EmbeddingEngine(context, 1)
        engine.handle(Embed(1, [[10**9]], 8), None)
        assert engine.step()[0].error
        engine.handle(Embed(2, [[1]], 8), None)
        monkeypatch.setattr(native, "llama_decode", lambda *_: -3)
        with pytest.raises(llama.BackendFailed):
            engine.step()
