"""The disk cache's files, and what happens when they are not right."""

import io
import os
import random
import shutil
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.engine import Stepper
from tokenwire.core.request import Sampling
from tokenwire.local.engine.cache import files
from tokenwire.local.engine.cache.entry import Entry, as_tokens

MIB = 2**20
VERSION_1 = (
    "746f6b656e7769726520636163686500010000007100000017759d2285a36b6579a36b6579a6746f6b656e73c40c01000000020000007011"
    "0100ae686973746f72795f6c656e67746802a5737461746583a66c656e67746803a473697a6505a3637263cec459294fab636865636b706f"
    "696e74739183a66c656e67746802a473697a6504a3637263ce490f70c677686f6c6570617274"
)

entries = st.builds(
    Entry,
    st.lists(st.integers(0, 2**20), max_size=20).map(as_tokens),
    st.integers(0, 20),
    st.none() | st.dictionaries(st.integers(1, 20), st.binary(max_size=20), max_size=3),
    st.binary(max_size=40),
)


def written(entry):
    files.write(file := io.BytesIO(), "key", entry)
    return file.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "entry"

    def read(data, key="key"):
        path.write_bytes(data)
        return files.read(path, key, with_states=True)

    return read


@given(entries)
def test_a_file_gives_its_entry_back_to_its_own_model(read, entry):
    assert written(read(written(entry))) == written(entry)
    with pytest.raises(ValueError, match="another model"):
        read(written(entry), "other")


@given(entries, st.data())
def test_any_cut_or_changed_byte_is_noticed(read, entry, data):
    whole = written(entry)
    at, flip = data.draw(st.integers(0, len(whole) - 1)), data.draw(st.integers(1, 255))
    for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :], whole + b"\0"):
        with pytest.raises(ValueError, match=r"damaged|cut short"):
            read(damaged)


def test_version_1_still_opens(read):
    entry = read(bytes.fromhex(VERSION_1))
    assert (entry.tokens.tolist(), entry.history_length) == ([1, 2, 70000], 2)
    assert (entry.state, entry.checkpoints) == (b"whole", {2: b"part"})


def prompt(seed):
    return random.Random(seed).choices(range(100, 40000), k=400)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_HOME", str(tmp_path))
    return tmp_path / "prompts"


def run(path, *seeds, **settings):
    """Start, answer the prompts and stop. Gives the last answer and the warnings."""
    stepper = Stepper(path, **{"cache_disk": 64 * MIB} | settings)
    answers = [stepper.ask(prompt(seed)) for seed in seeds]
    stepper.engine.persist(closing=True)
    return answers[-1], stepper.warnings


def test_nothing_is_stored_unless_asked_and_then_only_for_the_owner(tiny_models, folder):
    run(tiny_models["dense"], 0, cache_disk=0)
    assert not folder.exists()
    run(tiny_models["dense"], 0)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize("kind", ["dense", "window", "hybrid"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-9] + bytes(~b & 255 for b in data[-9:])]
)
def test_a_damaged_entry_is_dropped_and_written_again(tiny_models, folder, kind, damage):
    first, _ = run(tiny_models[kind], 0)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    again, (warning,) = run(tiny_models[kind], 0)
    assert again == first and "Dropping an entry" in warning
    assert run(tiny_models[kind], 0)[0].reused == 399


def test_another_file_or_other_settings_never_hit(tiny_models, folder, tmp_path):
    model = shutil.copy(tiny_models["dense"], tmp_path / "model.gguf")
    run(model, 0)
    assert run(model, 0, cache_type="q8_0")[0].reused == run(model, 0, parallel=3)[0].reused == 0
    assert run(model, 0, context=512)[0].reused == 0
    assert run(model, 0, threads=1)[0].reused == 399
    before = model.stat()
    shutil.copy(tiny_models["greedy"], model)
    os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(model, 0)[0].reused == 0


def test_the_oldest_files_make_room(tiny_models, folder):
    run(tiny_models["dense"], 0)
    limit = int(3.5 * next(folder.iterdir()).stat().st_size)
    run(tiny_models["dense"], *range(1, 8), cache_disk=limit)
    assert len(list(folder.iterdir())) == 3
    assert [run(tiny_models["dense"], seed, cache_disk=limit)[0].reused for seed in (7, 6, 1)] == [399, 399, 0]


def test_stopping_keeps_the_latest_conversations_when_ram_holds_more_than_the_disk(tiny_models, folder):
    run(tiny_models["dense"], 0)
    limit = int(3.5 * next(folder.iterdir()).stat().st_size)
    stepper = Stepper(tiny_models["dense"], cache_disk=limit)
    for seed in range(1, 9):
        stepper.ask(prompt(seed))
        while stepper.engine.persist(closing=False):
            stepper.engine._cache._disk.wait()
        stepper.engine._cache._disk.wait()
    stepper.engine.persist(closing=True)
    assert [run(tiny_models["dense"], seed, cache_disk=limit)[0].reused for seed in (8, 7, 6)] == [399] * 3


def test_an_idle_engine_looks_each_conversation_up_on_the_disk_once(tiny_models, folder, monkeypatch):
    run(tiny_models["dense"], *range(5))
    stepper = Stepper(tiny_models["dense"], cache_disk=64 * MIB)
    assert [stepper.ask(prompt(seed)).reused for seed in range(5)] == [399] * 5
    assert not stepper.engine.persist(closing=False)
    monkeypatch.setattr(stepper.engine._cache._disk, "best", lambda _: pytest.fail("looked up again"))
    assert not stepper.engine.persist(closing=False)


def test_a_disk_that_cannot_be_written_costs_only_a_warning(tiny_models, folder):
    folder.write_text("in the way")
    answer, warnings = run(tiny_models["dense"], 0, 1, 2, 0)
    assert answer.reused == 399 and "Cannot write to the prompt cache" in warnings[0]


def test_an_idle_engine_stops_writing(tiny_models, folder):
    stepper = Stepper(tiny_models["dense"], cache_disk=64 * MIB, parallel=4)
    stepper.submit(prompt(0), n=4, max_tokens=60, sampling=Sampling(seed=1))
    stepper.finish()
    for _ in range(4):
        stepper.engine.persist(closing=False)
        stepper.engine._cache._disk.wait()
    stamps = {path: path.stat().st_ctime_ns for path in folder.iterdir()}
    assert not stepper.engine.persist(closing=False)
    stepper.engine._cache._disk.wait()
    assert stamps and stamps == {path: path.stat().st_ctime_ns for path in folder.iterdir()}
