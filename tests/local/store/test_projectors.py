"""Projectors in the store: which one goes with a model, and how it arrives."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.local.store.commands import ggufs, listed, pulled, refusal, run, stored_files
from tests.local.store.test_hub_cache import fill_cache
from tests.local.store.test_resume import LARGE, PIECE, break_pull
from tokenwire.local.store.obtain import obtain
from tokenwire.local.store.projectors import neighbouring_projector, repo_projector
from tokenwire.local.store.variants import is_projector, list_variants

REPO = "acme/sees"
MODEL, PROJECTOR = "m-Q4_K_M.gguf", "mmproj-F16.gguf"


@pytest.fixture
def files(hub):
    hub.repos[REPO] = ggufs(MODEL, "m-Q8_0.gguf", PROJECTOR, "mmproj-F32.gguf")
    return hub.repos[REPO]


@pytest.fixture
def earlier(files, store_home):
    """The model as a release that knew no projectors stored it."""
    folder = store_home / "models" / "any-name"
    folder.mkdir(parents=True)
    (folder / MODEL).write_bytes(files[MODEL])
    record = {"source": REPO, "tag": "Q4_K_M", "file": MODEL, "revision": "abc", "default": True}
    (folder / "model.json").write_text(json.dumps(record))
    return folder / MODEL


@pytest.mark.parametrize(
    ("model", "expected", "others"),
    [
        ("m-Q4_K_M", "mmproj-F16", "mmproj-BF16 mmproj-F32 mmproj-Q8_0"),
        ("m-Q4_K_M", "mmproj-m-Q8_0", "mmproj-m-bf16 mmproj-m-f32 mmproj-m-Q4_0"),
        ("BF16/m-BF16-00001-of-00002", "mmproj-BF16", "mmproj-F32 m-Q4_0"),
        ("M-7B.Q4_K_M", "M-7B.mmproj-f16", "M-7B.mmproj-Q8_0 M-7B.f16"),
        ("ggml-model-q4_k", "MMPROJ-model-FP16", ""),
        ("m-Q4_0", "m-mm_projector", ""),
        ("m-Q4_0", "m-vision-projector-f16", ""),
        ("m-Q4_0", "mmproj/m-f16", "m-f16"),
        ("Q8_0/m-Q8_0", "F16/mmproj-m-F16", "F16/m-F16"),
        ("m-7b-Q4_0", "mmproj-m-7b-Q8_0", "m-2b-Q4_0 mmproj-m-2b-F16"),
        ("7b/m-Q4_0", "7b/mmproj-F32", "2b/m-Q4_0 2b/mmproj-F16"),
        ("m-7b-Q4_0", None, "m-2b-Q4_0 mmproj-m-2b-F16"),
        ("Projector-7B-Q4_0", None, "Projector-7B-F16"),
    ],
)
def test_the_projector_of_a_model_in_a_repo(model, expected, others):
    names = [f"{stem}.gguf" for stem in (model, expected, *others.split()) if stem]
    assert repo_projector(names[0], names) == (expected and names[1])
    models = [variant.parts[0] for variant in list_variants(names)]
    assert names[0] in models
    assert f"{expected}.gguf" not in models


@pytest.mark.parametrize(
    ("expected", "others"),
    [
        ("mmproj-F16", "gemma-3-4b-Q8_0 mmproj-F32"),
        ("mmproj-model-f16-4B", ""),
        ("mmproj-gemma-3-4b-f16", "gemma-3-12b-Q4_0 mmproj-gemma-3-12b-f16 gemma-3-4b-tuned-Q4_0"),
        (None, "mmproj-F16 qwen3-4b-Q4_0"),
        (None, "mmproj-gemma-3-12b-f16"),
    ],
)
def test_a_projector_beside_a_file_counts_only_if_it_can_be_no_other_models(expected, others):
    names = [f"{stem}.gguf" for stem in ("gemma-3-4b-Q4_0", expected, *others.split()) if stem]
    assert neighbouring_projector(names[0], names) == (expected and names[1])


_PIECES = st.sampled_from(["mmproj", "projector", "m", "7b", "F16", "Q4_K_M", "-", "_", ".", "/", "é", "mtp-"])


@given(st.lists(st.lists(_PIECES, max_size=6).map(lambda pieces: "".join(pieces) + ".gguf"), max_size=6))
def test_no_file_is_both_a_model_and_a_projector(names):
    for model in (variant.parts[0] for variant in list_variants(names)):
        assert not is_projector(model)
        for choose in (repo_projector, neighbouring_projector):
            chosen = choose(model, names)
            assert chosen is None or is_projector(chosen)
            assert chosen == choose(model, names[::-1])


def test_a_projector_is_pulled_listed_shared_and_removed_with_its_model(hub, files, store_home):
    path = pulled(REPO)
    assert hub.downloads == [MODEL, PROJECTOR]
    assert obtain(REPO).projector == obtain(str(path)).projector == path.with_name(PROJECTOR)
    assert f" {(len(files[MODEL]) + len(files[PROJECTOR])) / 1000:.1f} kB" in run("models").stdout

    other = pulled(f"{REPO}:Q8_0")
    assert hub.downloads == [MODEL, PROJECTOR, "m-Q8_0.gguf"]
    assert run("rm", f"{REPO}:Q4_K_M").returncode == 0
    assert other.with_name(PROJECTOR).read_bytes() == files[PROJECTOR]
    assert run("rm", REPO).returncode == 0
    assert stored_files(store_home) == ["store.json"]


def test_a_projector_in_a_folder_does_not_replace_a_model_of_the_same_name(hub):
    hub.repos[REPO] = ggufs("m-f16.gguf", "mmproj/m-f16.gguf")
    assert pulled(REPO).read_bytes() == hub.repos[REPO]["m-f16.gguf"]
    assert obtain(REPO).projector.read_bytes() == hub.repos[REPO]["mmproj/m-f16.gguf"]


def test_a_projector_is_never_pulled_as_the_model(hub, files):
    assert "is a projector" in refusal(f"{REPO}:{PROJECTOR}")
    hub.repos[REPO] = ggufs(PROJECTOR)
    assert "a projector but no model" in refusal(REPO)


def test_a_projector_is_verified_and_resumed_without_a_second_download_of_the_model(hub, files, store_home):
    files[PROJECTOR], hub.corrupt = LARGE, PROJECTOR
    assert "hash" in refusal(REPO)
    assert listed() == []
    hub.corrupt = None
    break_pull(hub, store_home, REPO)
    assert pulled(REPO).with_name(PROJECTOR).read_bytes() == LARGE
    assert (hub.downloads.count(MODEL), hub.offsets[-1]) == (1, PIECE)


def test_a_projector_that_is_no_gguf_does_not_cost_the_model(files):
    files[PROJECTOR] = b"<html>"
    result = run("pull", REPO)
    assert (result.returncode, listed(), obtain(REPO).projector) == (0, [REPO], None)
    assert "without a projector" in result.stderr


def test_a_model_that_was_stored_without_its_projector_opens_offline_and_a_pull_adds_it(
    hub, files, earlier, monkeypatch
):
    assert (obtain(REPO).path, obtain(REPO).projector, hub.requests) == (earlier, None, [])
    with monkeypatch.context() as offline:
        offline.setenv("HF_HUB_OFFLINE", "1")
        result = run("pull", REPO)
    assert (result.returncode, result.stdout.strip()) == (0, str(earlier))
    assert "pull it again" in result.stderr

    assert pulled(REPO) == earlier
    assert hub.downloads == [PROJECTOR]
    assert obtain(REPO).projector.read_bytes() == files[PROJECTOR]


def test_offline_the_cached_projector_is_taken(hub, files, monkeypatch):
    fill_cache(hub, REPO, MODEL, "mmproj-F32.gguf")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert obtain(str(pulled(REPO))).projector.read_bytes() == files["mmproj-F32.gguf"]


def test_a_model_from_the_cache_gets_its_projector_once_the_hub_answers(hub, files, monkeypatch):
    fill_cache(hub, REPO, MODEL)
    with monkeypatch.context() as offline:
        offline.setenv("HF_HUB_OFFLINE", "1")
        assert obtain(str(pulled(REPO))).projector is None
    assert obtain(str(pulled(REPO))).projector.name == PROJECTOR
    assert hub.downloads == [PROJECTOR]
