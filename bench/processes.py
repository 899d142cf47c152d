"""Running a server on loopback. Nothing is read from or left in the user's home."""

import http.client
import os
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import psutil

from bench.errors import BenchError

HOST = "127.0.0.1"
START_TIMEOUT_S = 300
STOP_TIMEOUT_S = 10
# LiteLLM does not start without a key. The other servers ignore it.
KEY = f"sk-{secrets.token_hex(32)}"
HEADERS = {"authorization": f"Bearer {KEY}"}


@dataclass(frozen=True)
class Server:
    name: str
    url: str
    model: str
    pid: int

    def _family(self) -> list[psutil.Process]:
        process = psutil.Process(self.pid)
        return [process, *process.children(recursive=True)]

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._family())

    def megabytes(self) -> float:
        return sum(process.memory_info().rss for process in self._family()) / 1e6


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def scratch_home() -> Iterator[dict[str, str]]:
    """An environment without the user's keys and server settings, and with telemetry off."""
    with tempfile.TemporaryDirectory() as home:
        inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        yield inherited | {"HOME": home, "HF_HUB_DISABLE_TELEMETRY": "1", "OTEL_SDK_DISABLED": "true"}


@contextmanager
def serving(name: str, model: str, command: Sequence[str], port: int, environment: dict[str, str]) -> Iterator[Server]:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not _lists_models(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise BenchError(f"{name} did not start:\n{log.read().decode(errors='replace')}")
                time.sleep(0.1)
            yield Server(name, f"http://{HOST}:{port}/v1", model, process.pid)
        finally:
            process.terminate()
            try:
                process.wait(STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _lists_models(port: int) -> bool:
    try:
        with closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
            connection.request("GET", "/v1/models", headers=HEADERS)
            return connection.getresponse().status == 200
    except OSError:
        return False
