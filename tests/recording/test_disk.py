"""Recording to a disk that is slow, full or shared, and through a kill."""

import os
import resource
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.recording.recorded import CHAT, files, recording
from tests.support.process import eventually
from tests.support.upstream import HANG, Reply, exact_stream, scripted
from tokenwire.recording.folder import Folder, name_for
from tokenwire.recording.reading import list_recordings

EXACT = exact_stream("Hel", "lo")
LONG = exact_stream(*["a" * 1000] * 100)
# The command, on a disk that hangs before a recording's last file for as long as the file "hold" exists.
ON_A_SLOW_DISK = """
import pathlib, sys, time
from tokenwire.cli.main import main
from tokenwire.core import capture
from tokenwire.recording import recorder

def hang(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".tmp/exchange.json"):
        while pathlib.Path("hold").exists():
            time.sleep(0.01)

sys.addaudithook(hang)
%s
main()
"""


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_HOME", str(tmp_path / "home"))
    with scripted() as started:
        started.answer(Reply(EXACT))
        yield started


def on_a_slow_disk(tmp_path, upstream, setting=""):
    (tmp_path / "hold").touch()
    program = sys.executable, "-c", ON_A_SLOW_DISK % setting
    return recording(tmp_path / "traffic", "proxy", upstream.url, program=program, cwd=tmp_path)


def stream(proxy):
    return proxy.server.http.post("/chat/completions", json=CHAT).content


def test_a_slow_disk_holds_up_no_stream_and_loses_nothing(upstream, tmp_path):
    with on_a_slow_disk(tmp_path, upstream, "recorder.SLOW_SECONDS = 0") as proxy:
        assert [stream(proxy) for _ in range(5)] == [b"".join(EXACT)] * 5
        assert list_recordings(proxy.folder) == []
        (tmp_path / "hold").unlink()
        eventually(lambda: len(list_recordings(proxy.folder)) == 5)
        assert proxy.server.log.count("cannot keep up") == 1


def test_what_waits_for_a_hung_disk_is_bounded_and_recording_goes_on_after_it(upstream, tmp_path):
    upstream.answer(Reply(LONG))
    with on_a_slow_disk(tmp_path, upstream, "capture.MAX_HELD_BYTES = 2**20") as proxy:
        assert {stream(proxy) for _ in range(40)} == {b"".join(LONG)}
        (tmp_path / "hold").unlink()
        eventually(lambda: len(list_recordings(proxy.folder)) >= 3)
        assert files(proxy.ask()[1])["upstream.sse"] == b"".join(LONG)
        assert proxy.server.log.count("cannot keep up") == 1
    assert len(list_recordings(proxy.folder)) < 30
    assert {path.read_bytes() for path in proxy.folder.glob("*/upstream.sse")} == {b"".join(LONG)}


def test_a_kill_leaves_only_a_hidden_folder_that_a_later_run_clears(upstream, tmp_path):
    with on_a_slow_disk(tmp_path, upstream) as proxy:
        stream(proxy)
        (written,) = eventually(lambda: list(proxy.folder.glob("*/upstream.sse")))
        proxy.server.process.kill()
        proxy.server.process.wait()
    assert [path.name[0] for path in proxy.folder.iterdir()] == ["."]
    assert list_recordings(proxy.folder) == []
    os.utime(written.parent, (0, 0))
    with recording(proxy.folder, "proxy", upstream.url) as proxy:
        _, recorded = proxy.ask()
    assert list(proxy.folder.iterdir()) == [recorded.folder]


def test_a_stream_that_a_shutdown_ends_is_recorded(upstream, tmp_path):
    upstream.answer(Reply([*EXACT[:2], HANG]))
    with (
        recording(tmp_path / "traffic", "proxy", upstream.url, "--drain", 0) as proxy,
        proxy.server.http.stream("POST", "/chat/completions", json=CHAT) as answer,
    ):
        received = next(pieces := answer.iter_raw())
        proxy.server.process.terminate()
        received += b"".join(pieces)
        proxy.server.process.wait()
    (recorded,) = list_recordings(proxy.folder)
    assert (files(recorded)["client.sse"], recorded.exchange.error) == (received, "server_shutting_down")


@pytest.mark.skipif(sys.platform != "linux", reason="It sets another process's limit.")
def test_a_disk_that_fills_in_the_middle_of_a_file_fails_no_stream_and_is_reported_once(upstream, tmp_path):
    upstream.answer(*[Reply(LONG)] * 3, Reply(EXACT))
    with recording(tmp_path / "traffic", "proxy", upstream.url) as proxy:
        resource.prlimit(proxy.server.process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
        assert {stream(proxy) for _ in range(3)} == {b"".join(LONG)}
        _, small = proxy.ask()
        assert list(proxy.folder.iterdir()) == [small.folder]
        assert proxy.server.log.count("Cannot record to") == 1


def test_the_folder_may_be_removed_at_any_time(upstream, tmp_path):
    with recording(tmp_path / "traffic", "proxy", upstream.url) as proxy:
        proxy.ask()
        shutil.rmtree(proxy.folder)
        assert proxy.traffic().json()["exchanges"] == []
        assert files(proxy.ask()[1])["upstream.sse"] == b"".join(EXACT)


def test_concurrent_streams_each_keep_their_own_bytes(upstream, tmp_path):
    upstream.answer(*(Reply(exact_stream(*[f"<{number}>"] * 50)) for number in range(24)))
    with recording(tmp_path / "traffic", "proxy", upstream.url) as proxy, ThreadPoolExecutor(8) as pool:
        done = list(pool.map(lambda _: proxy.ask(), range(24)))
    assert len({answer.content for answer, _ in done}) == 24
    for answer, recorded in done:
        assert files(recorded)["upstream.sse"] == files(recorded)["client.sse"] == answer.content


def test_the_limit_removes_the_oldest_and_leaves_out_what_could_never_fit(upstream, tmp_path):
    upstream.answer(*[Reply(LONG)] * 8, *[Reply(exact_stream("a" * 600_000))] * 2, Reply(EXACT))
    with recording(tmp_path / "traffic", "proxy", upstream.url, "--record-limit", "1MiB") as proxy:
        made = [proxy.ask()[1].folder for _ in range(8)]
        for _ in range(2):
            stream(proxy)
        made.append(proxy.ask()[1].folder)
        assert proxy.server.log.count("larger than --record-limit") == 1
    assert sorted(proxy.folder.iterdir()) == made[-5:]
    assert sum(path.stat().st_size for path in proxy.folder.rglob("*")) <= 2**20


def write(folder, second):
    name = name_for(datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=second), "id")
    folder.write(name, {"exchange.json": b"{}"})
    return folder.path / name


def test_the_limit_counts_other_servers_recordings_and_spares_the_users_files(tmp_path):
    room_for_two = 4 * 4096
    ours, theirs = Folder(tmp_path, room_for_two), Folder(tmp_path, 2**20)
    annotated, renamed, _, second = (write(theirs, second) for second in range(4))
    (annotated / "notes.md").write_text("Mine")
    renamed = renamed.rename(tmp_path / "a good case")
    (being_written := tmp_path / ".tokenwire-0123456789abcdef.tmp").mkdir()
    ours.tidy()
    newest = write(ours, 9)
    assert set(tmp_path.iterdir()) == {annotated, renamed, being_written, second, newest}
