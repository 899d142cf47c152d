import json
import subprocess

import pytest

from tests.support import cases
from tests.support.process import COMMAND, tokenwire
from tests.wire.streams import DONE, ROLE, chunk, stream, text


def test_accumulate_prints_the_answer():
    result = tokenwire("accumulate", cases.FOLDER / "surrogate-pair-split.sse")
    assert (result.returncode, result.stderr) == (0, "")
    cases.assert_right(json.loads(result.stdout), cases.load("surrogate-pair-split")[1])


@pytest.mark.parametrize("command", ["accumulate", "repair"])
def test_a_failed_stream_prints_what_it_had(command):
    result = tokenwire(command, cases.FOLDER / "error-object.sse")
    assert (result.returncode, "The recipe " in result.stdout, "worker went away" in result.stderr) == (1, True, True)


def test_the_request_file_is_used(tmp_path):
    (tmp_path / "request.json").write_text('{"tool_choice": {"type": "function"}}', encoding="utf-8-sig")
    result = tokenwire(
        "accumulate", cases.FOLDER / "finish-stop-after-tool-call.sse", "--request", tmp_path / "request.json"
    )
    assert json.loads(result.stdout)["choices"][0]["finish_reason"] == "stop"


def test_standard_input_is_repaired_as_it_arrives():
    with subprocess.Popen(
        [COMMAND, "repair", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        process.stdin.write(stream(text("Hi")))
        assert process.stdout.read(4096) == stream(chunk({**ROLE, "content": "Hi"}))
        assert process.communicate(stream(DONE))[0] == stream(chunk(finish="stop"), DONE)
    assert process.returncode == 0


def test_unreadable_input_names_the_cause(tmp_path):
    (tmp_path / "request.json").write_text('{"user": "Zoë"}', encoding="cp1252")
    result = tokenwire("accumulate", cases.FOLDER / "sse-crlf.sse", "--request", tmp_path / "request.json")
    assert "Save it as UTF-8" in result.stderr
    assert "No such file" in tokenwire("repair", tmp_path / "absent.sse").stderr


@pytest.mark.parametrize("command", ["check", "accumulate", "repair"])
def test_what_powershell_saves_reads_like_the_clean_capture(command, tmp_path):
    clean, saved = cases.FOLDER / "tool-name-split.sse", tmp_path / "saved.sse"
    saved.write_text(clean.read_text() + "\n", encoding="utf-16", newline="\r\n")
    with saved.open("rb") as file:
        results = [tokenwire(command, clean), tokenwire(command, saved), tokenwire(command, "-", stdin=file)]
    named = command == "check"  # Its first line is the file's name.
    assert len({(each.returncode, each.stdout.split("\n", named)[-1], each.stderr) for each in results}) == 1
    assert results[0].stdout


@pytest.mark.parametrize(("command", "status"), [("check", 2), ("accumulate", 1), ("repair", 1)])
def test_an_ansi_code_page_is_named(command, status, tmp_path):
    (tmp_path / "ansi.sse").write_bytes(stream(chunk(ROLE), text("caf@"), DONE).replace(b"@", b"\xe9"))
    result = tokenwire(command, tmp_path / "ansi.sse")
    assert (result.returncode, "\ufffd" in result.stdout) == (status, False)
    assert "Line 3 is not UTF-8" in result.stderr


def test_accumulate_prints_no_terminal_control(tmp_path):
    said = "\x1b[2J \x9b2J \x7f \u202e \u2066 é"
    (tmp_path / "capture").write_bytes(stream(text(said, "stop"), DONE))
    printed = tokenwire("accumulate", tmp_path / "capture").stdout
    assert printed.replace("\n", "").isprintable() and "é" in printed
    assert json.loads(printed)["choices"][0]["message"]["content"] == said


@pytest.mark.parametrize("command", ["accumulate", "repair"])
def test_the_api_is_told_or_named(command):
    capture = cases.FOLDER / "messages" / "start-missing.sse"
    told, named = tokenwire(command, capture), tokenwire(command, capture, "--api", "chat")
    assert (told.returncode, "end_turn" in told.stdout) == (0, True)
    assert (named.returncode, "a stream of Messages" in named.stderr) == (1, True)
