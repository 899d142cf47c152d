import json
import socket

import pytest

from tests.probe.pretender import envelope, pretender
from tests.support.process import STARTER, running, tokenwire
from tokenwire.probe.run import PROBES
from tokenwire.probe.transport import Arrival

pytestmark = pytest.mark.slow

KEY = "sk-test-0123456789abcdef"


def checked(url, *options):
    result = tokenwire("check", url, "--format", "json", *options)
    assert result.stderr == ""
    report = json.loads(result.stdout)
    assert result.returncode == any(finding["severity"] == "error" for finding in report["findings"])
    return report


def found(report):
    """Each rule, with the first probe that saw it."""
    return {finding["rule"]: finding["probes"][0] for finding in report["findings"]}


def skipped(report):
    return {probe["name"]: probe["reason"] for probe in report["probes"] if probe["status"] == "skipped"}


def could_not_run(*arguments):
    result = tokenwire("check", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert line.isprintable()
    return line


def test_an_exact_server_passes_every_probe(monkeypatch):
    monkeypatch.setenv("TOKENWIRE_UPSTREAM_KEY", KEY)
    with pretender("paces") as upstream:
        report = checked(upstream.url.removeprefix("http://") + "/chat/completions")
    assert (report["target"], report["model"], report["findings"]) == (upstream.url, "first", [])
    assert report["probes"] == [{"name": row.name, "status": "passed", "reason": None} for row in PROBES]
    assert {headers["Authorization"] for headers, _ in upstream.seen} == {f"Bearer {KEY}"}


# Faults that do not hide each other share a run.
FAULTS = [
    {
        "repeats role": {"role-repeated": "shape"},
        "ignores usage": {"usage-missing": "usage"},
        "ignores tools": {"tool-choice-ignored": "tools"},
        "ignores n": {"choices-fewer": "n"},
        "ignores logprobs": {"logprobs-ignored": "logprobs"},
        "ignores stop": {"stop-ignored": "stop"},
        "breaks emoji": {"character-broken": "characters"},
        "cuts": {"event-cut": "writes"},
    },
    {
        "mislabels": {"content-type": "shape"},
        "miscounts": {"usage-wrong": "usage"},
        "loses a token": {"stream-differs": "non-stream"},
        "fails on prompt": {"request-failed": "legacy"},
        "leaks stop": {"stop-leaked": "stop"},
        "drops emoji": {"character-broken": "characters"},
        "crashes on bad input": {"error-status": "errors", "error-envelope": "errors"},
    },
    {"buffers": {"stream-buffered": "buffering"}, "no whole answer": {"not-an-answer": "non-stream"}},
    {"dies": {"connection-dropped": "shape"}},
]


@pytest.mark.parametrize("faults", FAULTS, ids=lambda faults: next(iter(faults)))
def test_each_fault_is_found_by_its_probe(faults):
    with pretender(*faults) as upstream:
        report = checked(upstream.url)
    assert found(report) == {rule: probe for rules in faults.values() for rule, probe in rules.items()}


@pytest.mark.parametrize(
    ("quirks", "reasons"),
    [
        (
            ["refuses tools", "refuses n", "refuses logprobs", "refuses prompt", "no emoji", "random"],
            dict.fromkeys(["tools", "n", "logprobs", "legacy"], "HTTP 400: Unsupported")
            | {"characters": "emoji", "non-stream": "non-streamed calls too", "stop": "another path"},
        ),
        (["rounds", "names no tool"], {"non-stream": "rounding"}),
        (
            ["thinks", "ignores tools"],
            dict.fromkeys(["non-stream", "tools", "logprobs", "stop", "characters"], "the model"),
        ),
        (["refuses max_tokens", "refuses temperature"], {"legacy": "max_tokens", "n": "temperature"}),
        (["refuses messages"], {row.name: "chat is refused" for row in PROBES if row.name != "legacy"}),
    ],
    ids=["limited", "rounding", "reasoning", "new parameters only", "legacy only"],
)
def test_what_a_model_cannot_do_is_skipped_and_no_fault(quirks, reasons):
    with pretender(*quirks) as upstream:
        report = checked(upstream.url, "--model", "second")
    assert found(report) == {}
    skips = skipped(report)
    assert skips.keys() - {"buffering"} == reasons.keys() - {"buffering"}
    assert all(reason in skips[name] for name, reason in reasons.items())


@pytest.mark.parametrize(
    ("first", "last", "one_token", "held"),
    [(2.0, 2.001, 0.1, True), (0.02, 0.0201, 0.01, False), (3.0, 3.02, 2.7, False), (0.1, 2.0, 0.1, False)],
    ids=["buffered", "fast", "fast behind a queue", "slow"],
)
def test_a_lump_is_a_fault_only_when_it_was_held_back(first, last, one_token, held):
    assert Arrival(first, last).was_held(one_token) is held


def test_repeats_fold_across_probes_and_the_proxy_repairs_what_the_report_says():
    with pretender("repeats role", "cuts", "mislabels", "crashes on bad input", "ignores stop") as upstream:
        direct = checked(upstream.url)
        with running("proxy", upstream.url) as proxy:
            assert found(checked(proxy.url)).keys() == {f["rule"] for f in direct["findings"] if not f["repaired"]}
    (role,) = (finding for finding in direct["findings"] if finding["rule"] == "role-repeated")
    assert role["event"] == 2
    assert role["count"] > len(role["probes"]) > 5


def test_our_own_server_raises_nothing(server):
    report = checked(server.url)
    assert (report["model"], found(report)) == (STARTER, {})
    assert {name.rpartition("-")[2] for name in skipped(report)} <= {"characters", "buffering"}
    assert {"responses-tools", "messages-stop"} < {probe["name"] for probe in report["probes"]}


@pytest.mark.parametrize(
    ("always", "words"),
    [
        ((401, envelope(f"\x1b[2J\n{'.' * 140}{KEY}")), "HTTP 401"),
        ((429, envelope("Slow down")), "Slow down"),
        ((200, b"<html>Welcome</html>"), "does not answer with completions"),
        ((200, envelope("No model is loaded")), "No model is loaded"),
        (None, "No such model"),
    ],
)
def test_an_endpoint_that_will_not_answer_is_one_line_without_the_key(always, words):
    with pretender(always=always) as upstream:
        line = could_not_run(upstream.url, "--model", "other", "--api-key", KEY)
    assert words in line
    assert KEY[:8] not in line


def test_a_run_that_is_shut_out_halfway_reports_what_it_found():
    with pretender("repeats role", "limits tools") as upstream:
        result = tokenwire("check", upstream.url, "--format", "json")
        assert upstream.seen[-1][1]["tools"]
        junit = tokenwire("check", upstream.url, "--format", "junit").stdout
    report = json.loads(result.stdout)
    assert (result.returncode, found(report)) == (2, {"role-repeated": "shape"})
    assert list(skipped(report)) == [row.name for row in PROBES[4:]] + ["responses", "messages"]
    assert all("Slow down" in each for each in (report["stopped"], result.stderr, junit))


def test_no_model_listed():
    with pretender(always=(200, {"data": []})) as upstream:
        assert "--model" in could_not_run(upstream.url)


def test_a_redirect_is_not_followed():
    with pretender() as other, pretender(always=(307, b"", "Location", other.url + "/models")) as upstream:
        assert "redirects" in could_not_run(upstream.url, "--api-key", KEY)
    assert other.seen == []


def test_a_closed_port_and_a_silent_one():
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"http://user:{KEY}@127.0.0.1:{port.getsockname()[1]}/v1"
        assert KEY not in could_not_run(url)
        port.listen()
        assert "--timeout" in could_not_run(url, "--timeout", 0.1)
