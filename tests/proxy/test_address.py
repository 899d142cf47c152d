"""The upstream's URL and key."""

import os
import subprocess
from base64 import b64encode

import pytest

from tests.support.api import CHAT, ask
from tests.support.process import COMMAND, running, tokenwire
from tests.support.upstream import Reply, event, json_reply, refusing
from tokenwire.core.errors import SetupError
from tokenwire.upstream.address import parse_address

SECRET = "hunter2-hunter2"


@pytest.mark.parametrize(
    ("typed", "base"),
    [
        ("http://127.0.0.1:11434/v1/", "http://127.0.0.1:11434/v1"),
        (" localhost:11434 ", "http://localhost:11434/v1"),
        ("http://[::1]:8000/", "http://[::1]:8000/v1"),
        ("192.168.1.5/v1", "http://192.168.1.5/v1"),
        ("api.example.com/openai/v1", "https://api.example.com/openai/v1"),
        ("api.example.com:443", "https://api.example.com/v1"),
        ("HTTPS://api.example.com/v1/chat/completions", "https://api.example.com/v1"),
        ("https://api.example.com/anthropic/v1/messages", "https://api.example.com/anthropic/v1"),
        ("localhost:8000/v1/responses/", "http://localhost:8000/v1"),
        ("https://api.example.com/chat/completions", "https://api.example.com"),
        (f"https://me:{SECRET}@api.example.com/v1?key={SECRET}#top", "https://api.example.com/v1"),
    ],
)
def test_urls_as_people_type_them(typed, base):
    address = parse_address(typed)
    assert (str(address), str(address.url("/models").with_query(None))) == (base, f"{base}/models")
    assert SECRET not in repr(address)


@pytest.mark.parametrize(
    "typed",
    ["", "ftp://host", "http://", "http://host:port", "http://host:99999", "a b", "8080", "http:/host", "/v1", "a..b"],
)
def test_other_urls_are_refused(typed):
    with pytest.raises(SetupError, match="Cannot use that URL"):
        parse_address(typed)


@pytest.mark.parametrize(("url", "key"), [(f"http://me:{SECRET}/x@localhost", ""), ("localhost:1", f"{SECRET}\nx")])
def test_a_refusal_is_one_line_without_the_secret(url, key):
    result = tokenwire("proxy", url, "--port", 0, env={**os.environ, "TOKENWIRE_UPSTREAM_KEY": key})
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert SECRET not in result.stderr


def test_it_will_not_forward_to_itself():
    with refusing() as url:
        port = parse_address(url).base.port
    assert "forward to itself" in tokenwire("proxy", url, "--port", port).stderr


def test_the_banner_has_no_credentials(upstream):
    command = [COMMAND, "proxy", upstream.url.replace("//", f"//me:{SECRET}@") + f"?key={SECRET}", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        first = process.stdout.readline()
        process.terminate()
        assert first.startswith(f"Proxying {upstream.url} at http://127.0.0.1:")
        assert SECRET not in first + process.stdout.read()


def test_the_base_keeps_its_path_query_and_login(upstream):
    upstream.answer(Reply())
    with running("proxy", f"me:p%40ss@127.0.0.1:{upstream.server_port}/openai/chat/completions?version=1") as proxy:
        proxy.http.get("/models?limit=2", headers={"authorization": "Bearer unused"})
    assert upstream.last.target == "/openai/models?version=1&limit=2"
    assert upstream.last.headers["authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


def test_its_own_key_wins_and_is_never_shown(upstream):
    quoting = {"error": {"message": f"Wrong key {SECRET}"}}
    with running("proxy", upstream.url, env={**os.environ, "TOKENWIRE_UPSTREAM_KEY": f"{SECRET}\n"}) as proxy:
        for reply, route, stream in [
            (json_reply(quoting, 401), CHAT, False),
            (json_reply(quoting, 401), "/embeddings", False),
            (json_reply(quoting), CHAT, False),
            (Reply([event(quoting)]), CHAT, True),
        ]:
            upstream.answer(reply)
            headers = {"authorization": "Bearer callers", "x-api-key": "callers"}
            assert "Wrong key [redacted]" in proxy.http.post(route, json=ask(stream=stream), headers=headers).text
            assert upstream.last.headers.get_all("authorization") == [f"Bearer {SECRET}"]
            assert "x-api-key" not in upstream.last.headers
        assert SECRET not in proxy.log


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("host:1", "/tokenize"), ("host:1/llama/v1/", "/llama/tokenize"), ("host:1/team/api", "/team/api/tokenize")],
)
def test_a_route_at_the_root_is_beside_v1_and_never_higher(typed, expected):
    assert parse_address(typed).url("/tokenize", at_root=True).path == expected


@pytest.mark.parametrize(
    ("path", "base"), [("", "/v1"), ("/anthropic/", "/anthropic/v1"), ("/a/v1", "/a/v1"), ("/a/messages", "/a")]
)
def test_a_base_for_anthropics_clients_gains_its_version(path, base):
    assert parse_address(f"http://localhost:1{path}", anthropic=True).base.path == base
