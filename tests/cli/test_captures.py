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
    (tmp_path / "wide.sse").write_text(stream(text("Hi"), DONE).decode(), encoding="utf-16")
    assert "UTF-16" in tokenwire("accumulate", tmp_path / "wide.sse").stderr
    assert "No such file" in tokenwire("repair", tmp_path / "absent.sse").stderr
