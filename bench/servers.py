"""tokenwire and llama-server, started alike."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.errors import BenchError
from bench.processes import Server, free_port, scratch_home, serving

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


def pull(model: str) -> Path:
    result = subprocess.run([sys.executable, "-m", "tokenwire", "pull", model], stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        raise BenchError(f"could not pull {model}")
    return Path(result.stdout.splitlines()[-1])


@contextmanager
def running(name: str, settings: Settings) -> Iterator[Server]:
    port = free_port()
    command = [
        *COMMANDS[name],
        str(settings.model_file),
        f"--port={port}",
        f"--threads={settings.threads}",
        f"--parallel={settings.slots}",
        f"--context={settings.context}",
    ]
    with scratch_home() as environment, serving(name, settings.model_file.stem, command, port, environment) as server:
        yield server


@contextmanager
def proxied(server: Server) -> Iterator[Server]:
    port = free_port()
    command = [sys.executable, "-m", "tokenwire", "proxy", server.url, f"--port={port}"]
    with scratch_home() as environment, serving(OURS, server.model, command, port, environment) as proxy:
        yield proxy
