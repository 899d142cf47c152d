"""`create_app` under plain uvicorn, and the systemd unit."""

import configparser
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx2
import psutil
import pytest
from starlette.testclient import TestClient

from tests.deploy.streams import Reading, check_disconnect_cancels, check_lock_step, held
from tests.support.api import ask, streamed
from tests.support.exact import exact_chunks, texts
from tests.support.process import COMMAND, STARTER, eventually
from tokenwire import create_app
from tokenwire.config.schema import Server

CHECKOUT = Path(__file__).parents[2]
UNIT = CHECKOUT / "deploy" / "tokenwire.service"


@contextmanager
def uvicorn(folder, upstream, *arguments):
    (folder / "tokenwire.toml").write_text(f"""
        models.relayed.url = "{upstream.url}"
        models."{STARTER}" = {{ source = "{STARTER}", context = 256, parallel = 1, threads = 1, preload = true }}
    """)
    command, log = [sys.executable, "-m", "uvicorn", *arguments, "--port", "0"], folder / "log"
    environment = os.environ | {"TOKENWIRE_CONFIG": "tokenwire.toml"}
    with log.open("w") as out, psutil.Popen(command, cwd=folder, env=environment, stdout=out, stderr=out) as process:
        try:
            eventually(lambda: process.poll() is not None or "running on" in log.read_text())
            assert process.poll() is None, log.read_text()
            yield process, re.search(r"running on (\S+)", log.read_text())[1]
        finally:
            if process.poll() is None:
                process.kill()
    assert "Traceback" not in log.read_text()


def check_streams(http, upstream):
    assert len(texts(streamed(SimpleNamespace(http=http), ask(max_tokens=3)))) == 3
    check_lock_step(http, upstream)
    check_disconnect_cancels(http, upstream)


def test_uvicorn_runs_the_factory_from_preload_to_drain(tmp_path, upstream):
    with (
        uvicorn(tmp_path, upstream, "--factory", "tokenwire:create_app") as (process, root),
        httpx2.Client(base_url=root + "/v1", timeout=60) as http,
    ):
        (worker,) = process.children()
        check_streams(http, upstream)
        upstream.answer(held(gate := threading.Event()))
        stream = Reading(http)
        process.send_signal(signal.SIGTERM)
        eventually(lambda: "Waiting for connections to close" in (tmp_path / "log").read_text())
        gate.set()
        assert texts(exact_chunks(stream.rest())) == ["one", "two"]
        process.wait(60)
        assert not worker.is_running()


def test_the_manuals_starlette_app_serves_it_under_a_prefix(tmp_path, upstream):
    example = re.search(r"```python\n(.*?)```", (CHECKOUT / "docs" / "deploy.md").read_text(), re.DOTALL)[1]
    (tmp_path / "example.py").write_text(example)
    with (
        uvicorn(tmp_path, upstream, "example:app") as (_, root),
        httpx2.Client(base_url=root + "/llm/v1", timeout=60) as http,
    ):
        check_streams(http, upstream)
        assert "tokenwire_requests_total" in http.get(root + "/llm/metrics").text
        assert http.get(root + "/v1/models").status_code == 404


def test_no_auth_opens_it_whatever_the_configs_host(tmp_path):
    (tmp_path / "c.toml").write_text('server.no_auth = true\nmodels.m.url = "http://127.0.0.1:1"')
    with TestClient(create_app(tmp_path / "c.toml"), "http://192.0.2.1") as wide:
        assert wide.get("/health").status_code == 200


def test_it_says_where_a_config_comes_from(monkeypatch):
    monkeypatch.delenv("TOKENWIRE_CONFIG", raising=False)
    with pytest.raises(ValueError, match="TOKENWIRE_CONFIG"):
        create_app()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_has_no_complaint_about_the_unit(tmp_path):
    (copy := tmp_path / UNIT.name).write_text(UNIT.read_text().replace("/opt/tokenwire/bin/tokenwire", COMMAND))
    done = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert UNIT.name not in done.stderr


def test_the_unit_outwaits_the_default_drain():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(UNIT)
    assert unit["Service"].getint("TimeoutStopSec") >= Server().drain + 10
    assert unit["Service"]["KillMode"] == "mixed"
