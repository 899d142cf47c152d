import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenwire.core.errors import SetupError
from tokenwire.recording.format import Body
from tokenwire.recording.reading import Recording, list_recordings, open_recording


def save(folder, encoding="utf-8", **changes):
    folder.mkdir()
    manifest = {
        "version": 1,
        "id": folder.name,
        "started": "2026-01-01T00:00:00Z",
        "seconds": 1,
        "outcome": "ok",
        "request": {"method": "GET", "path": "/v1/models"},
    }
    (folder / "exchange.json").write_text(json.dumps(manifest | changes), encoding)
    return folder


def test_a_folder_is_listed_in_order_of_arrival_without_what_is_no_recording(tmp_path):
    save(tmp_path / "a", started="2026-01-02T00:00:00Z")
    save(tmp_path / "b", added_later=True)
    save(tmp_path / ".unfinished")
    (tmp_path / "notes.txt").touch()
    (tmp_path / "empty").mkdir()
    assert [each.exchange.id for each in list_recordings(tmp_path)] == ["b", "a"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_opens_however_an_editor_saved_it(tmp_path, encoding):
    assert open_recording(save(tmp_path / "a", encoding)).exchange.id == "a"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2, "request": []}, "is of version 2, and this tokenwire reads version 1"),
        ({"outcome": 3}, "does not describe an exchange.*outcome"),
        ({"prompt": {"file": "../other", "size": 1}}, "does not describe an exchange.*prompt.file"),
    ],
)
def test_a_bad_manifest_is_named(tmp_path, changes, message):
    with pytest.raises(SetupError, match=message):
        open_recording(save(tmp_path / "a", **changes))


def test_a_body_that_is_a_link_is_refused(tmp_path):
    recording = open_recording(save(tmp_path / "a", prompt={"file": "prompt.txt", "size": 1}))
    (tmp_path / "other").write_text("private")
    (tmp_path / "a/prompt.txt").symlink_to(tmp_path / "other")
    with pytest.raises(SetupError, match="is a link"):
        recording.read(recording.exchange.prompt)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.binary(max_size=40), st.lists(st.integers(0, 15), max_size=6))
def test_the_reads_add_up_to_the_file_even_if_it_was_edited(tmp_path_factory, data, sizes):
    folder = tmp_path_factory.mktemp("body")
    (folder / "upstream.sse").write_bytes(data)
    reads = Recording(folder, None).reads(Body(file="upstream.sse", size=0, reads=list(enumerate(sizes))))
    assert b"".join(piece for _, piece in reads) == data
    assert all(len(piece) <= sizes[at] for at, piece in reads if at < len(sizes) - 1)
