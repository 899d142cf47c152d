"""Starting and stopping the servers under test."""

import http.client
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.errors import BenchError

HOST = "127.0.0.1"
START_TIMEOUT_S = 300
STOP_TIMEOUT_S = 10

OURS = "tokenwire"
PEER = "llama-server"
# Each takes the same arguments: FILE --port --threads --parallel --context.
COMMANDS = {
    OURS: (sys.executable, "-m", "tokenwire", "serve"),
    PEER: (sys.executable, "-m", "bench.llama_server"),
}


@dataclass(frozen=True)
class Settings:
    """What every server is given alike."""

    model_file: Path
    threads: int
    context: int
    slots: int = 8


@dataclass(frozen=True)
class Server:
    name: str
    url: str
    model: str


def pull(model: str) -> Path:
    result = subprocess.run([sys.executable, "-m", "tokenwire", "pull", model], stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        raise BenchError(f"could not pull {model}")
    return Path(result.stdout.splitlines()[-1])


@contextmanager
def running(name: str, settings: Settings) -> Iterator[Server]:
    port = _free_port()
    command = [
        *COMMANDS[name],
        str(settings.model_file),
        f"--port={port}",
        f"--threads={settings.threads}",
        f"--parallel={settings.slots}",
        f"--context={settings.context}",
    ]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            if not _becomes_healthy(process, port):
                log.seek(0)
                raise BenchError(f"{name} did not start:\n{log.read().decode(errors='replace')}")
            yield Server(name, f"http://{HOST}:{port}/v1", settings.model_file.stem)
        finally:
            _stop(process)


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _becomes_healthy(process: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + START_TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        if _is_healthy(port):
            return True
        time.sleep(0.1)
    return False


def _is_healthy(port: int) -> bool:
    try:
        with closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except OSError:
        return False


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
