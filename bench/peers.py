"""Starting Ollama, llama_cpp.server and the proxy on loopback. Nothing is read from or left in the user's home."""

import http.client
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from bench.errors import BenchError
from bench.servers import HOST, START_TIMEOUT_S, Server, Settings, _free_port, _stop

OLLAMA = "Ollama"
LLAMA_CPP_SERVER = "llama_cpp.server"
MODEL_NAME = "bench"


@contextmanager
def ollama(settings: Settings, program: str = "ollama") -> Iterator[Server]:
    program, port = find_ollama(program), _free_port()
    with _scratch_home() as environment:
        environment |= {
            "OLLAMA_HOST": f"{HOST}:{port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NUM_PARALLEL": str(settings.slots),
            "OLLAMA_CONTEXT_LENGTH": str(settings.context),
        }
        modelfile = Path(environment["HOME"], "Modelfile")
        modelfile.write_text(f'FROM "{settings.model_file.resolve()}"\nPARAMETER num_thread {settings.threads}\n')
        with _serving(OLLAMA, [program, "serve"], port, environment) as url:
            command = [program, "create", MODEL_NAME, "--file", str(modelfile)]
            created = subprocess.run(command, env=environment, capture_output=True, text=True)
            if created.returncode != 0:
                raise BenchError(f"{OLLAMA} did not import the model:\n{created.stderr}")
            yield Server(OLLAMA, url, MODEL_NAME)


def find_ollama(program: str) -> str:
    if found := shutil.which(program):
        return str(Path(found).absolute())
    raise BenchError(f"{program} was not found. docs/check.md says how to install Ollama.")


def ollama_version(program: str) -> str:
    with _scratch_home() as environment:
        # The command also asks a server for its version, and must not reach one of the user's.
        environment |= {"OLLAMA_HOST": f"{HOST}:{_free_port()}", "OLLAMA_NO_CLOUD": "1"}
        command = [find_ollama(program), "--version"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.split()[-1]


@contextmanager
def llama_cpp_server(settings: Settings) -> Iterator[Server]:
    """It has one slot, whatever the settings say."""
    port = _free_port()
    command = [
        *(sys.executable, "-m", "llama_cpp.server"),
        f"--model={settings.model_file}",
        f"--model_alias={MODEL_NAME}",
        f"--host={HOST}",
        f"--port={port}",
        f"--n_threads={settings.threads}",
        f"--n_threads_batch={settings.threads}",
        f"--n_ctx={settings.context}",
        "--interrupt_requests=false",  # By default, a new request cuts the running one short.
        "--verbose=false",
    ]
    with _scratch_home() as environment, _serving(LLAMA_CPP_SERVER, command, port, environment) as url:
        yield Server(LLAMA_CPP_SERVER, url, MODEL_NAME)


@contextmanager
def proxied(server: Server) -> Iterator[Server]:
    port = _free_port()
    command = [sys.executable, "-m", "tokenwire", "proxy", server.url, f"--port={port}"]
    with _scratch_home() as environment, _serving("the proxy", command, port, environment) as url:
        yield Server(server.name, url, server.model)


@contextmanager
def _scratch_home() -> Iterator[dict[str, str]]:
    """An environment without the user's keys and server settings, and with telemetry off."""
    with tempfile.TemporaryDirectory() as home:
        inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        yield inherited | {"HOME": home, "HF_HUB_DISABLE_TELEMETRY": "1", "OTEL_SDK_DISABLED": "true"}


@contextmanager
def _serving(name: str, command: Sequence[str], port: int, environment: dict[str, str]) -> Iterator[str]:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, cwd=environment["HOME"])
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not _lists_models(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise BenchError(f"{name} did not start:\n{log.read().decode(errors='replace')}")
                time.sleep(0.1)
            yield f"http://{HOST}:{port}/v1"
        finally:
            _stop(process)


def _lists_models(port: int) -> bool:
    try:
        with closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
            connection.request("GET", "/v1/models")
            return connection.getresponse().status == 200
    except OSError:
        return False
