"""The page's files and /inspect, without a browser."""

import json
import re
import subprocess
import sys
import zipfile
from dataclasses import asdict
from pathlib import Path

import httpx2
import pytest

import tokenwire
from tests.page.actions import CASES, USAGE, call, stream, thought
from tests.support.process import running
from tests.support.upstream import chunk, event
from tokenwire.server.page import PUBLIC_PATHS

CHECKOUT = Path(__file__).parents[2]
KEY = "the-right-key"


@pytest.fixture(scope="module")
def http(upstream):
    with running("proxy", upstream.url, "--api-key", KEY) as server, httpx2.Client(base_url=server.root) as client:
        client.timeout = 120
        yield client
        assert "Traceback" not in server.log


def post(http, body):
    return http.post("/inspect", content=body, headers={"authorization": f"Bearer {KEY}"})


def inspect(http, capture, **options):
    response = post(http, json.dumps(options).encode() + b"\n" + capture)
    assert response.status_code == 200, response.text
    return response.json()


def test_the_files_need_no_key_and_are_all_in_use(http):
    reached, waiting = set(), ["/"]
    while waiting:
        reached.add(path := waiting.pop())
        response = http.get(path)
        assert response.status_code == 200
        kinds = {
            "": "text/html",
            "js": "text/javascript",
            "mjs": "text/javascript",
            "css": "text/css",
            "svg": "image/svg+xml",
        }
        assert response.headers["content-type"].startswith(kinds[Path(path).suffix[1:]])
        assert response.headers["x-content-type-options"] == "nosniff"
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert set(re.findall(r"-src ([^;]+)", policy)) == {"'none'", "'self'", "'self' data:"}
        assert http.get(path, headers={"if-none-match": response.headers["etag"]}).status_code == 304
        waiting += {f"/page/{name}" for name in re.findall(r'"(?:page|\.)/([\w./-]+\.\w+)"', response.text)} - reached
    assert reached == PUBLIC_PATHS


def test_nothing_else_is_public(http):
    for method, path in [
        ("POST", "/inspect"),
        ("GET", "/page/"),
        ("GET", "/page/access"),
        ("GET", "/page/inspection.py"),
    ]:
        assert http.request(method, path).status_code == 401
    assert http.get("/page/inspection.py", headers={"x-api-key": KEY}).status_code == 404
    assert http.post("/inspect", headers={"x-api-key": KEY, "origin": "https://other.example"}).status_code == 403


def test_the_report_is_the_librarys(http):
    for path in CASES.glob("*.sse"):
        capture = path.read_bytes()
        report = inspect(http, capture)
        found = {each["rule"]: {key: each[key] for key in each if key != "repair"} for each in report["findings"]}
        expected = {each.rule: {**asdict(each), "breaks": list(each.breaks)} for each in tokenwire.check(capture)}
        assert found == expected
        try:
            answer, error = tokenwire.accumulate(capture), None
        except tokenwire.StreamError as failure:
            answer, error = failure.partial, failure.error
        assert (report["answer"]["choices"], report["error"]) == (answer["choices"], error)
        # A missing `created` is the time at which each process started.
        undated = re.compile(r'"created":\d+')
        assert undated.sub("", report["repaired"]) == undated.sub("", b"".join(tokenwire.repair(capture)).decode())


def test_no_place_to_stop_is_a_fault(http):
    request = {"stream_options": {"include_usage": True}}
    faulty = stream(thought("Hm"), chunk("Hé"), *call(0, "f", '{"a":', "1}"), finish="tool_calls")
    whole = b"".join(tokenwire.repair(faulty, request))
    ends = {found.end() + offset for found in re.finditer(b"\n\n", whole) for offset in range(-3, 9)}
    for cut in sorted({*range(9), *range(0, len(whole), 37), *ends}):
        report = inspect(http, whole[:cut], request=request, live=True, stopped=True)
        assert (report["findings"], report["error"]) == ([], None), whole[:cut]
    assert inspect(http, whole[: whole.index(b"tool_calls")])["error"]["code"] == "stream_truncated"


def test_a_stop_hides_no_real_fault(http):
    opening = chunk("a", role="assistant") + chunk("b", role="assistant")
    assert [each["rule"] for each in inspect(http, opening, stopped=True)["findings"]] == ["role-repeated"]
    assert inspect(http, opening + USAGE + event({"error": "Boom"}), stopped=True)["error"]["message"] == "Boom"


@pytest.mark.parametrize("head", [b"", b"data: {}", b"[]", b'{"request": []}', b'{"stoped": true}', b'{"\xff": 1}'])
def test_bad_options_are_refused(http, head):
    response = post(http, head + b"\n" + chunk("Hi"))
    assert response.status_code == 400
    assert "a line of options" in response.json()["error"]["message"]


@pytest.mark.parametrize("capture", [b"", bytes(range(256)), b"data: " + b"[" * 5000, b'data: {"error":"\\ud800"}\n\n'])
def test_bytes_that_are_no_stream_get_a_report(http, capture):
    report = inspect(http, capture)
    assert report["error"]["message"]
    assert report["findings"][0]["severity"] == "error"


def test_the_limits(http):
    assert post(http, b"{}\n" + b" " * 2**24).status_code == 413
    # Repair copies the first chunk's id into all the others.
    swelling = chunk("", role="assistant", id="x" * 4000) + chunk("a", id=None) * 17_000
    response = post(http, b"{}\n" + swelling)
    assert response.status_code == 413
    assert "64 MiB" in response.json()["error"]["message"]


def test_the_wheel_has_the_files_and_their_licences(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, CHECKOUT]
    built = subprocess.run(build, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name.partition("/page/static/")[2] for name in archive.namelist() if "/page/static/" in name}
    served = {path.partition("/page/")[2] or "index.html" for path in PUBLIC_PATHS}
    bundled = ["markdown-it", "entities", "linkify-it", "mdurl", "punycode.js", "uc.micro"]
    assert shipped == served | {"vendor/README.md", *(f"vendor/licenses/{name}.txt" for name in bundled)}
