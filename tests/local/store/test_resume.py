"""Downloads that break, against a hub on loopback."""

import os
import random
import signal
import time

import pytest

from tests.local.store.commands import SPLIT, listed, pulled, refusal, start_pull, stored_files

# The hub client writes in pieces of this size.
PIECE = 10 * 2**20
LARGE = b"GGUF" + random.Random(0).randbytes(PIECE * 2 + 2**20)


@pytest.fixture(autouse=True)
def _large_model(hub):
    hub.repos["acme/large"] = {"large.gguf": LARGE}


def break_pull(hub, home, model="acme/large", how=signal.SIGKILL):
    """Returns the unfinished file."""
    hub.flowing.clear()
    with start_pull(model) as process:
        deadline = time.monotonic() + 60
        while not (begun := [path for path in home.rglob("*.partial") if path.stat().st_size >= PIECE]):
            if time.monotonic() > deadline or process.poll() is not None:
                process.kill()
                pytest.fail(process.stderr.read())
            time.sleep(0.02)
        process.send_signal(how)
        process.communicate(timeout=60)
    hub.flowing.set()
    return begun[0]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_pull_resumes_even_after_other_pulls(hub, store_home, how):
    break_pull(hub, store_home, how=how)
    assert listed() == []
    pulled("acme/m")
    assert pulled("acme/large").read_bytes() == LARGE
    assert hub.offsets == [0, 0, PIECE]
    assert not [name for name in stored_files(store_home) if name.endswith(".partial")]


def test_a_dropped_connection_resumes(hub):
    hub.drops = 1
    assert pulled("acme/large").read_bytes() == LARGE
    assert hub.offsets == [0, PIECE]


def test_a_refusal_by_the_hub_keeps_what_has_arrived(hub, store_home):
    break_pull(hub, store_home)
    hub.gated.add("acme/large")
    assert "gated" in refusal("acme/large")
    hub.gated.clear()
    assert pulled("acme/large").read_bytes() == LARGE
    assert hub.offsets == [0, PIECE]


def test_finished_parts_are_kept(hub, store_home):
    hub.repos["acme/m"][SPLIT[1]] = LARGE
    hub.corrupt = SPLIT[1]
    assert "hash" in refusal("acme/m:Q8_0")
    assert listed() == []
    hub.corrupt = None
    assert pulled("acme/m:Q8_0").with_name(SPLIT[1].rpartition("/")[2]).read_bytes() == LARGE
    assert hub.downloads == [*SPLIT, SPLIT[1]]


def test_damaged_remains_are_downloaded_again(hub, store_home):
    break_pull(hub, store_home).write_bytes(bytes(PIECE))
    assert pulled("acme/large").read_bytes() == LARGE
    assert hub.offsets == [0, PIECE, 0]


def test_a_hub_that_ignores_ranges(hub, store_home):
    break_pull(hub, store_home)
    hub.honours_ranges = False
    assert pulled("acme/large").read_bytes() == LARGE
    assert hub.offsets == [0, 0]


def test_abandoned_remains_go_after_a_week(hub, store_home):
    partial = break_pull(hub, store_home)
    for path in (partial, partial.parent):
        os.utime(path, (time.time() - 8 * 24 * 3600,) * 2)
    pulled("acme/m")
    assert stored_files(store_home) == ["m-Q4_K_M.gguf", "model.json", "store.json"]
