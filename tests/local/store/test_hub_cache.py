"""Models that the real hub client has already put into the user's cache."""

import shutil
import subprocess
import sys

import pytest

from tests.local.store.commands import SPLIT, listed, publish_checkpoint, pulled, refusal, run
from tests.local.store.tiny import write_json
from tokenwire.local.store import hub_cache


@pytest.fixture
def cache(hub, tmp_path):
    return tmp_path / "hf" / "hub"


def fill_cache(hub, repo, *files):
    code = "import sys, huggingface_hub as h; [h.hf_hub_download(sys.argv[1], file) for file in sys.argv[2:]]"
    subprocess.run([sys.executable, "-c", code, repo, *files], check=True)
    hub.downloads.clear()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_mode) for path in files}


def test_a_cached_gguf_is_not_downloaded_and_rm_leaves_the_cache_alone(hub, cache):
    fill_cache(hub, "acme/m", *SPLIT)
    before = contents(cache)
    assert pulled("acme/m:Q8_0").read_bytes() == hub.repos["acme/m"][SPLIT[0]]
    assert hub.downloads == []
    assert run("rm", "acme/m").returncode == 0
    assert contents(cache) == before


def test_weights_of_an_earlier_commit_are_used_and_outlive_the_cache(hub, cache):
    fill_cache(hub, "acme/m", "m-Q4_K_M.gguf")
    hub.commit = "deadbeef" * 5
    path = pulled("acme/m")
    assert hub.downloads == []
    shutil.rmtree(cache)
    assert path.read_bytes() == hub.repos["acme/m"]["m-Q4_K_M.gguf"]


def test_a_damaged_cached_file_is_passed_over(hub, cache):
    fill_cache(hub, "acme/m", "m-Q4_K_M.gguf")
    next(cache.rglob("m-Q4_K_M.gguf")).write_bytes(b"GGUF cut short")
    before = contents(cache)
    assert pulled("acme/m").read_bytes() == hub.repos["acme/m"]["m-Q4_K_M.gguf"]
    assert contents(cache) == before


def test_only_what_the_cache_lacks_is_downloaded_for_a_conversion(hub, cache, tmp_path):
    publish_checkpoint(hub, tmp_path / "tiny")
    fill_cache(hub, "acme/tiny", "config.json", "model.safetensors")
    before = contents(cache)
    pulled("acme/tiny")
    assert hub.downloads == ["tokenizer.json"]
    assert contents(cache) == before


@pytest.mark.parametrize("forbidden", [True, False], ids=["HF_HUB_OFFLINE", "unreachable"])
def test_a_cached_gguf_needs_no_hub(hub, monkeypatch, forbidden):
    fill_cache(hub, "acme/m", "m-Q2_K.gguf", SPLIT[0])
    if forbidden:
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    else:
        hub.shutdown()
        hub.server_close()
    assert refusal("acme/m:Q4_K_M").endswith("cache has: Q2_K")
    assert ("HF_HUB_OFFLINE" if forbidden else "Cannot reach") in refusal("acme/m:Q8_0")
    assert pulled("ACME/m").name == "m-Q2_K.gguf"
    # It has not become the default, which only the hub knows.
    assert listed() == ["ACME/m:Q2_K"]


def test_offline_conversion_needs_the_tokenizers_settings(hub, tmp_path, monkeypatch):
    publish_checkpoint(hub, tmp_path / "tiny")
    fill_cache(hub, "acme/tiny", *hub.repos["acme/tiny"])
    with monkeypatch.context() as offline:
        offline.setenv("HF_HUB_OFFLINE", "1")
        assert "HF_HUB_OFFLINE" in refusal("acme/tiny")
    hub.repos["acme/tiny"]["tokenizer_config.json"] = b"{}"
    fill_cache(hub, "acme/tiny", "tokenizer_config.json")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert pulled("acme/tiny").name == "tiny-Q8_0.gguf"


def test_offline_conversion_follows_the_cached_listing(hub, cache, tmp_path, monkeypatch):
    publish_checkpoint(hub, tmp_path / "tiny")
    files = list(hub.repos["acme/tiny"])
    fill_cache(hub, "acme/tiny", *files)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def record_listing(names):
        (trees := cache / "models--acme--tiny" / "trees").mkdir(exist_ok=True)
        entries = {name: {"size": 1, "blob_id": "0" * 40} for name in names}
        write_json(trees / f"{hub.commit}.json", {"format_version": 1, "files": entries})

    record_listing([*files, "chat_template.jinja"])
    assert "HF_HUB_OFFLINE" in refusal("acme/tiny")
    record_listing(files)
    assert pulled("acme/tiny").name == "tiny-Q8_0.gguf"


def test_a_file_that_cannot_be_linked_is_copied(tmp_path, monkeypatch):
    def other_file_system(*_):
        raise OSError(18, "Invalid cross-device link")

    monkeypatch.setattr(hub_cache.os, "link", other_file_system)
    (cached := tmp_path / "blob").write_bytes(b"GGUF")
    hub_cache.borrow(cached, tmp_path / "m.gguf", lasting=True)
    cached.unlink()
    assert (tmp_path / "m.gguf").read_bytes() == b"GGUF"
