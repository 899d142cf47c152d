"""`tokenwire rm`, on a scratch store."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.local.store.tiny import write_checkpoint
from tests.support.api import ask
from tests.support.process import STARTER, running, tokenwire
from tokenwire.core.errors import SetupError
from tokenwire.local.store.layout import Record, list_entries
from tokenwire.local.store.removal import find, remove
from tokenwire.local.store.staging import staging

pytestmark = pytest.mark.usefixtures("store_home")


def stored(source, tag="Q8_0", *, default=False, files=None, copy_of=None):
    files = files or [f"m-{tag}.gguf"]
    with staging(str(source)) as stage:
        for name in files:
            if copy_of:
                shutil.copy(copy_of, stage.scratch / name)
            else:
                (stage.scratch / name).write_bytes(b"GGUF".ljust(10**6))
        return stage.publish(Record(str(source), tag, files[0], "0", default), [stage.scratch / each for each in files])


def names():
    return [entry.record.name for entry in list_entries()]


def refusal(*arguments, **options):
    result = tokenwire("rm", *arguments, **options)
    assert (result.returncode, result.stdout, result.stderr[:7]) == (1, "", "Error: ")
    return result.stderr


def test_it_says_what_it_freed_and_leaves_nothing_behind(store_home):
    stored("acme/a", default=True)
    stored("acme/b", files=["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"])
    stored("acme/b", "Q2_K")
    result = tokenwire("rm", "acme/a", "acme/b:Q8_0", "hf.co/acme/a")
    assert result.stdout == "Removed acme/a:Q8_0, freeing 1.0 MB\nRemoved acme/b:Q8_0, freeing 2.0 MB\n"
    assert (names(), [path.name for path in store_home.rglob("*.gguf")]) == (["acme/b:Q2_K"], ["m-Q2_K.gguf"])


def test_every_spelling_finds_the_model():
    entry = stored("Acme/M")
    stored("Acme/other")
    repo = ["Acme/M", " acme/m/ ", "acme/m:q8_0", "acme/m:m-Q8_0.gguf", "hf.co/Acme/M:Q8_0"]
    for name in [*repo, "https://huggingface.co/Acme/M/blob/main/m-Q8_0.gguf", entry.path, entry.folder]:
        assert find(str(name)) == entry


def test_several_variants_need_a_choice_even_if_one_is_the_default():
    stored("acme/m", "Q4_K_M", default=True)
    stored("acme/m")
    assert "Name one of: acme/m:Q4_K_M, acme/m:Q8_0" in refusal("acme/m")
    assert (tokenwire("rm", "acme/m:Q4_K_M").returncode, names()) == (0, ["acme/m:Q8_0"])


def test_copies_of_one_model_are_told_apart_by_their_folders():
    entry = stored("acme/m")
    copy = shutil.copytree(entry.folder, entry.folder.with_name("copy"))
    with pytest.raises(SetupError, match=str(copy)):
        find("acme/m:Q8_0")
    assert find(str(copy)).folder == copy


def test_a_miss_names_the_nearest_and_removes_none_of_the_others():
    assert "there are no models" in refusal("acme/llama")
    stored("acme/llama", default=True)
    stored("zeta/bert", default=True)
    assert "The nearest is acme/llama." in refusal("zeta/bert", "lama")
    assert names() == ["acme/llama", "zeta/bert"]
    for name in ("", "acme/llama:Q2_K", "x" * 5000, "..", "*"):
        with pytest.raises(SetupError):
            find(name)


def test_a_converted_folder_stays_and_its_conversion_goes(tmp_path):
    write_checkpoint(folder := tmp_path / "mine")
    before = sorted(folder.iterdir())
    assert tokenwire("pull", folder).returncode == 0
    assert tokenwire("rm", ".", cwd=folder).stdout.startswith(f"Removed {folder}, freeing")
    assert (names(), sorted(folder.iterdir())) == ([], before)


def test_a_conversion_can_be_named_after_its_folder_is_gone(tmp_path):
    entry = stored(tmp_path / "gone", default=True)
    assert find(str(tmp_path / "gone")) == find("gone") == entry


def test_a_user_s_own_files_are_left_alone(tmp_path):
    stored("acme/m")
    (own := tmp_path / "m-Q8_0.gguf").write_bytes(b"GGUF")
    for path in (own, tmp_path):
        assert "left alone" in refusal(path)
    assert (own.exists(), names()) == (True, ["acme/m:Q8_0"])


@pytest.mark.parametrize("link", ["folder", "file", "hard"])
def test_links_go_and_their_targets_stay(link, tmp_path):
    entry = stored("acme/m")
    outside = shutil.copytree(entry.folder, tmp_path / "outside")
    (entry.folder / "more").symlink_to(outside)
    entry.path.unlink()
    if link == "folder":
        shutil.rmtree(entry.folder)
        entry.folder.symlink_to(outside)
    else:
        (os.link if link == "hard" else os.symlink)(outside / entry.path.name, entry.path)
    assert remove(find("acme/m")) < 1000
    assert not os.path.lexists(entry.folder)
    assert sorted(path.name for path in outside.iterdir()) == ["m-Q8_0.gguf", "model.json"]


def test_a_model_with_a_missing_part_can_be_removed():
    entry = stored("acme/m", files=["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"])
    entry.path.unlink()
    assert (remove(find("acme/m")) // 10**6, entry.folder.exists()) == (1, False)


def test_a_pull_of_the_same_repo_is_not_disturbed():
    stored("acme/m")
    with staging("ACME/m") as stage:
        (download := stage.scratch / "half").touch()
        assert "is running. Try again" in refusal("acme/m")
        assert (download.exists(), names()) == (True, ["acme/m:Q8_0"])
    assert (tokenwire("rm", "acme/m").returncode, names()) == (0, [])
    stored("acme/m")
    assert names() == ["acme/m:Q8_0"]


def test_a_newer_store_is_left_untouched(store_home):
    entry = stored("acme/m")
    (store_home / "models" / "store.json").write_text('{"version": 2}')
    assert ("has format 2" in refusal("acme/m"), entry.path.exists()) == (True, True)


def test_it_needs_no_engine():
    stored("acme/m")
    absent = ["llama_cpp", "xllamacpp", "gguf", "huggingface_hub", "jinja2", "numpy", "psutil", "tokenizers"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); from tokenwire.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", script, "rm", "acme/m"], check=True)
    assert names() == []


def test_an_open_stream_outlives_its_model_s_removal(model_path, store_home):
    entry = stored(STARTER, default=True, copy_of=model_path)
    assert entry.path.is_relative_to(store_home)
    body = ask(stream=True, ignore_eos=True, max_tokens=60)
    with running("serve", STARTER, "--threads", 1, "--context", 256, "--parallel", 1) as server:
        with server.http.stream("POST", "/chat/completions", json=body) as response:
            lines = filter(None, response.iter_lines())
            assert next(lines).startswith("data: ")
            server.worker.suspend()
            try:
                assert "freeing 14" in tokenwire("rm", STARTER).stdout
            finally:
                server.worker.resume()
            *_, finish, done = lines
        assert (json.loads(finish[6:])["choices"][0]["finish_reason"], done) == ("length", "data: [DONE]")
        assert server.http.post("/chat/completions", json={**body, "stream": False, "max_tokens": 1}).is_success
