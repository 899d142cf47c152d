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
# llama-server is the wheel's, so tokenwire runs on the wheel too, even where it has a compiled engine.
SAME_LIBRARY = {"TOKENWIRE_ENGINE": "prebuilt"}


@dataclass(frozen=True)
class Settings:
    """What every server is given alike."""

    model_file: Path
    threads: int
    context: int
    slots: int = 8
    draft_file: Path | None = None


def pull(model: str) -> Path:
    result = subprocess.run([sys.executable, "-m", "tokenwire", "pull", model], stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        raise BenchError(f"could not pull {model}")
    return Path(result.stdout.splitlines()[-1])


@contextmanager
def running(name: str, settings: Settings, *flags: str, **variables: str) -> Iterator[Server]:
    port, variables = free_port(), SAME_LIBRARY | variables
    command = [
        *COMMANDS[name],
        str(settings.model_file),
        f"--port={port}",
        f"--threads={settings.threads}",
        f"--parallel={settings.slots}",
        f"--context={settings.context}",
        *flags,
    ]
    with scratch_home() as home, serving(name, settings.model_file.stem, command, port, home | variables) as server:
        yield server


@contextmanager
def proxied(server: Server, *flags: str) -> Iterator[Server]:
    port = free_port()
    command = [sys.executable, "-m", "tokenwire", "proxy", server.url, f"--port={port}", *flags]
    with scratch_home() as environment, serving(OURS, server.model, command, port, environment) as proxy:
        yield proxy
