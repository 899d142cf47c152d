"""The installed command and the real hub client, against a hub on loopback."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.local.store.commands import (
    SPLIT,
    ggufs,
    listed,
    publish_checkpoint,
    pulled,
    refusal,
    start_pull,
    stored_files,
)


def test_default_quant_is_fetched_once_and_found_again_in_a_moved_store(hub, store_home, monkeypatch):
    path = pulled("acme/m")
    assert path.read_bytes() == hub.repos["acme/m"]["m-Q4_K_M.gguf"]
    assert hub.downloads == ["m-Q4_K_M.gguf"]

    hub.requests.clear()
    moved = store_home.rename(store_home.with_name("moved"))
    monkeypatch.setenv("TOKENWIRE_HOME", str(moved))
    assert pulled("hf.co/ACME/m:q4_k_m") == moved / path.relative_to(store_home)
    assert hub.requests == []


def test_split_model_arrives_whole_and_is_repaired_when_a_part_is_lost(hub):
    path = pulled("acme/m:q8_0")
    assert path.name == Path(SPLIT[0]).name
    assert listed() == ["acme/m:Q8_0"]
    second = path.with_name(Path(SPLIT[1]).name)
    second.unlink()
    assert pulled("acme/m:Q8_0") == path
    assert second.read_bytes() == hub.repos["acme/m"][SPLIT[1]]


def test_a_stored_quant_becomes_the_default_without_a_second_download(hub):
    hub.repos["acme/one"] = ggufs("one-Q6_K.gguf")
    assert pulled("acme/one:Q6_K") == pulled("acme/one")
    assert hub.downloads == ["one-Q6_K.gguf"]
    assert listed() == ["acme/one"]


def test_safetensors_repo_leaves_only_its_gguf(hub, store_home, tmp_path):
    publish_checkpoint(hub, tmp_path / "tiny", sharded=True)
    path = pulled("acme/tiny")
    assert stored_files(store_home) == ["model.json", "store.json", "tiny-Q8_0.gguf"]
    assert not list((tmp_path / "hf").rglob("*.safetensors"))
    hub.requests.clear()
    assert pulled("acme/tiny") == path
    assert hub.requests == []


def test_other_architecture_is_refused_before_its_weights_download(hub, tmp_path):
    publish_checkpoint(hub, tmp_path / "tiny", model_type="gpt2")
    line = refusal("acme/tiny")
    assert "'gpt2'" in line
    assert "GGUF" in line
    assert "model.safetensors" not in hub.downloads


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("acme/typo", "no such repo"),
        ("acme/gated", "HF_TOKEN"),
        ("acme/m:Q4_K", "Choose one of: Q8_0, Q2_K, Q4_K_M"),
        ("acme/half", "lacks the part"),
        ("acme/junk", "not a GGUF"),
        ("acme/escape", "neither GGUF nor safetensors"),
    ],
)
def test_hub_failures_give_one_line_and_store_nothing(hub, store_home, model, expected):
    hub.repos |= {
        "acme/gated": ggufs("m.gguf"),
        "acme/half": ggufs(SPLIT[0]),
        "acme/junk": {"m.gguf": b"<html>"},
        "acme/escape": ggufs("../../m.gguf", f"{store_home}/m.gguf", "..\\m.gguf"),
    }
    hub.gated.add("acme/gated")
    assert expected in refusal(model)
    assert stored_files(store_home) == []


def test_unreachable_hub(hub):
    hub.shutdown()
    hub.server_close()
    assert f"Cannot reach {hub.url}" in refusal("acme/m")


def test_a_write_that_runs_out_of_room_stores_nothing(hub, store_home):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "free space" in refusal("acme/m", preexec_fn=limit_file_size)
    assert stored_files(store_home) == []


def test_a_draft_is_pulled_by_its_file_name_only(hub):
    hub.repos["acme/m"] = ggufs("m-Q4_K_M.gguf", "mtp-m-Q8_0.gguf")
    assert "Choose one of: Q4_K_M" in refusal("acme/m:Q8_0")
    assert pulled("acme/m:mtp-m-Q8_0.gguf").name == "mtp-m-Q8_0.gguf"
    assert "Choose one of: Q4_K_M" in refusal("acme/m:Q8_0")
    hub.repos["acme/drafts"] = ggufs("eagle3-m-Q8_0.gguf")
    assert "acme/drafts:eagle3-m-Q8_0.gguf" in refusal("acme/drafts")


def test_a_draft_stored_under_a_quantization_is_not_served_as_the_model(hub, store_home):
    folder = store_home / "models" / "any-name"
    folder.mkdir(parents=True)
    (folder / "mtp-m-Q8_0.gguf").write_bytes(b"GGUF")
    record = {"source": "acme/m", "tag": "Q8_0", "file": "mtp-m-Q8_0.gguf", "revision": "abc"}
    (folder / "model.json").write_text(json.dumps(record))
    assert pulled("acme/m:Q8_0").name == Path(SPLIT[0]).name
    assert pulled("acme/m:mtp-m-Q8_0.gguf").parent == folder


def test_concurrent_pulls_download_once(hub):
    hub.flowing.clear()
    first = start_pull("acme/m")
    assert hub.halfway.wait(30)
    second = start_pull("acme/m")
    assert "Waiting for another pull" in second.stderr.readline()
    hub.flowing.set()
    assert first.communicate()[0] == second.communicate()[0]
    assert (first.returncode, second.returncode) == (0, 0)
    assert hub.downloads == ["m-Q4_K_M.gguf"]


def test_models_reads_format_1_without_the_engine(store_home):
    folder = store_home / "models" / "any-name"
    folder.mkdir(parents=True)
    (folder.parent / "store.json").write_text('{"version": 1}')
    (folder / "m.gguf").write_bytes(b"GGUF")
    record = {"source": "acme/m", "tag": "Q2_K", "file": "m.gguf", "revision": "abc", "later_field": 1}
    (folder / "model.json").write_text(json.dumps(record))
    blocked = ["llama_cpp", "xllamacpp", "gguf", "huggingface_hub", "numpy", "safetensors", "tokenizers"]
    code = f"import sys; sys.modules |= dict.fromkeys({blocked}); from tokenwire.cli.main import main; main()"
    output = subprocess.check_output([sys.executable, "-c", code, "models"], text=True)
    assert output.splitlines()[1].split() == ["acme/m:Q2_K", "Q2_K", "4", "bytes", str(folder / "m.gguf")]
