"""deploy/nginx.conf in a real nginx, changed only in its ports and the place of its certificate."""

import os
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from tests.deploy.cluster import free_port
from tests.deploy.streams import RELAYED, Reading, check_disconnect_cancels, check_lock_step, held
from tests.support.api import CHAT, ask, refusal
from tests.support.process import eventually, running
from tests.support.upstream import Reply, exact_stream

SHIPPED = Path(__file__).parents[2] / "deploy" / "nginx.conf"
NAME, KEY = "llm.example.com", "sk-behind-nginx"
# The worst that a site's own settings could hand down.
MAIN = """
daemon off; master_process off; pid pid; events {}
http {
    access_log off; gzip on; gzip_types *; gzip_proxied any; proxy_buffering on;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
    include site.conf;
}
"""


@pytest.fixture(scope="module")
def nginx(tmp_path_factory):
    """Runs it in front of a URL, and gives a client."""
    if not (program := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("nginx is not installed")
    keys = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout privkey.pem -out fullchain.pem"
    subject = f"-subj /CN={NAME} -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), *subject.split()], cwd=keys, check=True, capture_output=True)

    @contextmanager
    def start(url, *edits):
        folder, port, site = tmp_path_factory.mktemp("nginx"), free_port(), SHIPPED.read_text()
        for old, new in (
            ("127.0.0.1:8080", f"127.0.0.1:{httpx2.URL(url).port}"),
            ("listen 443", f"listen 127.0.0.1:{port}"),
            ("/etc/ssl/tokenwire", str(keys)),
            *edits,
        ):
            assert old in site
            site = site.replace(old, new)
        (folder / "site.conf").write_text(site)
        (folder / "nginx.conf").write_text(MAIN)
        headers = {"host": f"{NAME}:{port}", "authorization": f"Bearer {KEY}"}
        trust = ssl.create_default_context(cafile=keys / "fullchain.pem")
        with (
            subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process,
            httpx2.Client(base_url=f"https://127.0.0.1:{port}/v1", headers=headers, verify=trust, timeout=60) as http,
        ):
            try:
                eventually(lambda: process.poll() is not None or listening(port))
                assert process.poll() is None
                yield http
            finally:
                process.kill()

    return start


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def config(tmp_path_factory, upstream):
    path = tmp_path_factory.mktemp("config") / "tokenwire.toml"
    path.write_text(f'[models.relayed]\nurl = "{upstream.url}"')
    return path


@pytest.fixture(scope="module")
def front(nginx, config):
    with running("serve", "--config", config, "--api-key", KEY) as server, nginx(server.url) as http:
        yield SimpleNamespace(server=server, http=http)


def test_a_stream_is_not_buffered(front, upstream):
    check_lock_step(front.http, upstream)


def test_the_file_needs_no_help_from_tokenwires_header(nginx, upstream):
    with nginx(upstream.url) as http:
        check_lock_step(http, upstream)


def test_the_check_finds_an_nginx_that_buffers(nginx, upstream):
    with nginx(upstream.url, ("proxy_buffering off;", ""), ("gzip off;", "")) as http:
        upstream.answer(Reply(exact_stream("Hi")))
        assert b"Hi" in http.post(CHAT, json=RELAYED).content
        with pytest.raises(httpx2.ReadTimeout):
            check_lock_step(http, upstream, timeout=httpx2.Timeout(60, read=2))


def test_a_disconnect_cancels(front, upstream):
    assert "outcome=disconnected" in front.server.logged(check_disconnect_cancels(front.http, upstream))


def test_a_killed_servers_stream_does_not_end_like_a_whole_one(nginx, config, upstream):
    upstream.answer(held(gate := threading.Event()))
    with running("serve", "--config", config, "--api-key", KEY) as server, nginx(server.url) as http:
        stream = Reading(http)
        server.process.kill()
        with pytest.raises(httpx2.RemoteProtocolError):
            stream.rest()
    gate.set()


@pytest.mark.parametrize("port", ["", ":8443"])
def test_the_servers_own_page_may_call_and_no_other(front, port):
    def status(origin):
        return front.http.get("/models", headers={"host": NAME + port, "origin": origin}).status_code

    assert [status(f"https://{name}") for name in (NAME + port, NAME + ":1", "other.example")] == [200, 403, 403]


def test_the_key_is_needed(front):
    assert refusal(front.http.get("/models", headers={"authorization": "Bearer no"}), 401)


@pytest.mark.parametrize("host", [NAME, "localhost", "127.0.0.1:8080"])
def test_it_does_not_publish_a_server_without_a_key(nginx, config, host):
    with running("serve", "--config", config) as server, nginx(server.url) as http:
        assert refusal(http.get("/models", headers={"host": host}), 403)["code"] == "foreign_host"


def test_the_limit_on_bodies_is_tokenwires(front, upstream):
    upstream.answer(Reply(exact_stream("Hi")))
    assert front.http.post(CHAT, json=ask("x" * 2**21, model="relayed", stream=True)).status_code == 200
    assert len(upstream.last.body) > 2**21
    assert refusal(front.http.post(CHAT, content=b" " * (17 * 2**20)), 413)["code"] == "request_too_large"
