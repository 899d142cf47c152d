import json
from xml.etree import ElementTree

import pytest

from tests.support.process import tokenwire
from tokenwire.probe.formats import as_junit, as_text
from tokenwire.probe.report import Outcome, build
from tokenwire.probe.rules import PROBE_RULES
from tokenwire.wire.findings import Finding
from tokenwire.wire.rules import RULES


def capture(*deltas):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choices = [{"index": 0, "delta": delta, "finish_reason": None if delta else "stop"} for delta in (*deltas, {})]
    return "".join(f"data: {json.dumps({**head, 'choices': [choice]})}\n\n" for choice in choices) + "data: [DONE]\n\n"


EXACT = capture({"role": "assistant"}, {"content": "Hello"})
FAULTY = "event: chunk\n" + capture(*[{"role": "assistant", "content": "Hello"}] * 4)


def test_an_exact_capture_passes_unless_it_lacks_what_was_asked(tmp_path):
    (stream := tmp_path / "capture.sse").write_text(EXACT)
    (request := tmp_path / "request.json").write_text('{"n": 2}')
    result = tokenwire("check", stream)
    assert (result.returncode, result.stdout) == (0, f"{stream}\n\n0 errors, 0 warnings.\n")
    result = tokenwire("check", stream, "--request", request)
    assert (result.returncode, "warning choices-fewer" in result.stdout) == (0, True)


def test_text_shows_each_rule_once_with_errors_first():
    result = tokenwire("check", "-", input=FAULTY)
    _, error, warning, summary = result.stdout.split("\n\n")
    assert result.returncode == 1
    assert error.splitlines()[0] == "error   role-repeated  event 2, 3 times"
    assert [line.split()[0] for line in error.splitlines()[1:]] == ["expected", "actual", "breaks", "proxy"]
    assert warning.startswith("warning sse-event-line  event 1\n")
    assert summary == "1 error, 1 warning. `tokenwire proxy` repairs 2 of 2.\n"


def test_the_json_format_is_fixed_and_an_ignored_error_does_not_fail():
    result = tokenwire("check", "-", "--format", "json", "--ignore", "role-repeated", input=FAULTY)
    report, rule = json.loads(result.stdout), RULES["sse-event-line"]
    assert result.returncode == 0
    assert "chunk" in report["findings"][0].pop("actual")
    finding = {"rule": rule.name, "severity": "warning", "event": 1, "count": 1, "expected": rule.expected}
    finding |= {"breaks": list(rule.breaks), "repaired": True, "probes": []}
    assert report == {"version": 1, "target": "-", "model": None, "stopped": None, "findings": [finding], "probes": []}


def test_junit_fails_errors_only():
    result = tokenwire("check", "-", "--format", "junit", input=FAULTY)
    (suite,) = ElementTree.fromstring(result.stdout)
    assert (result.returncode, suite.get("tests"), suite.get("failures")) == (1, "2", "1")
    assert {case.get("name"): case[0].tag for case in suite} == {
        "role-repeated": "failure",
        "sse-event-line": "system-out",
    }


def test_foreign_text_carries_no_control_character_or_key_into_a_report():
    foreign = "\x1b]0;title\x07\x00\r\x9b\u202e\ud800\uffff <&> é sk-secret"
    finding = Finding("truncated", "error", 1, "a finish", foreign, ("every client",), False, 1)
    report = build(foreign, foreign, [Outcome("shape", [finding], foreign)], (), ["sk-secret"])
    for output in (as_text(report), as_junit(report)):
        assert not {*"\x07\x00\r\x9b\u202e\ud800\uffff"} & {*output}
        assert "\x1b]" not in output
        assert "sk-secret" not in output
    assert ElementTree.fromstring(as_junit(report)).find(".//skipped").get("message").endswith("<&> é ***")


@pytest.mark.parametrize(
    ("arguments", "stdin", "words"),
    [
        (["missing.sse"], "", "missing.sse"),
        (["-"], "", "is not a stream"),
        (["-", "--ignore", "unreadable"], "<html>\x1b[2J</html>\n", "is not a stream"),
        (["-", "--request", "missing.json"], EXACT, "missing.json"),
        (["-", "--ignore", "role-repeat"], EXACT, "'role-repeated'"),
        (["-", "--model", "m"], EXACT, "--model goes with a URL"),
    ],
    ids=["no file", "empty", "no stream", "no request", "no rule", "misplaced option"],
)
def test_what_cannot_be_checked_exits_2_with_one_line(arguments, stdin, words, tmp_path):
    result = tokenwire("check", *arguments, input=stdin, cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert words in line
    assert line.isprintable()


def test_no_probe_rule_has_the_name_of_a_stream_rule():
    assert not RULES.keys() & PROBE_RULES.keys()
