"""Recordings of format version 1. `--record` wrote those in version-1/, and they must never be written again."""

import json
import shutil
from pathlib import Path

import httpx2
import msgspec
import pytest

import tokenwire
from tests.support.process import tokenwire as command
from tokenwire.recording.reading import list_recordings

PINNED = Path(__file__).with_name("version-1")


def saved(request_id, name):
    (path,) = PINNED.glob(f"*_{request_id}_*/{name}")
    return path.read_bytes()


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, step))
    else:
        yield path, value


def test_every_field_and_every_body_is_read():
    recordings = list_recordings(PINNED)
    assert [each.exchange.id for each in recordings] == ["repaired", "cut", "local"]
    for recording in recordings:
        files = {path.name: path.read_bytes() for path in recording.folder.iterdir()}
        stored, read = json.loads(files.pop("exchange.json")), json.loads(msgspec.json.encode(recording.exchange))
        assert set(leaves(stored)) <= set(leaves(read))
        assert {body.file: recording.read(body) for body in recording.exchange.bodies} == files


def test_they_replay():
    with tokenwire.replay(PINNED) as url, httpx2.Client(base_url=url) as http:
        for request_id, path, answer in [
            ("repaired", "/chat/completions", "upstream.sse"),
            ("cut", "/responses", "client.sse"),
            ("local", "/chat/completions", "client.json"),
        ]:
            assert http.post(path, content=saved(request_id, "request.json")).content == saved(request_id, answer)
        with pytest.raises(httpx2.RemoteProtocolError):
            http.post("/chat/completions", content=saved("cut", "upstream-request.json"))


def test_a_newer_version_is_refused_by_name(tmp_path):
    manifest = next(shutil.copytree(PINNED, tmp_path / "copy").glob("*/exchange.json"))
    manifest.write_text('{"version": 2}')
    message = f"{manifest} is of version 2, and this tokenwire reads version 1."
    failed = command("replay", tmp_path / "copy")
    assert (failed.returncode, message in failed.stderr) == (1, True)
    with pytest.raises(ValueError, match="is of version 2"), tokenwire.replay(manifest):
        pass
