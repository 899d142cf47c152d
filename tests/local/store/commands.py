"""Running the installed command, and models for the stand-in hub."""

import subprocess
import sysconfig
from pathlib import Path

from tests.local.store.tiny import write_checkpoint

COMMAND = Path(sysconfig.get_path("scripts")) / "tokenwire"
SPLIT = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]


def ggufs(*names):
    return {name: b"GGUF" + name.encode() * 1000 for name in names}


def run(*arguments, **options):
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, timeout=60, **options)


def start_pull(model):
    return subprocess.Popen([COMMAND, "pull", model], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def pulled(model):
    result = run("pull", model)
    assert result.returncode == 0, result.stderr
    (line,) = result.stdout.splitlines()
    return Path(line)


def refusal(model, **options):
    result = run("pull", model, **options)
    assert (result.returncode, result.stdout) == (1, "")
    assert "Traceback" not in result.stderr
    line = result.stderr.splitlines()[-1]
    assert line.startswith("Error: ")
    return line


def listed():
    return [line.split()[0] for line in run("models").stdout.splitlines()[1:]]


def stored_files(home):
    return sorted(path.name for path in home.rglob("*") if path.is_file() and path.suffix != ".lock")


def publish_checkpoint(hub, folder, **changes):
    write_checkpoint(folder, **changes)
    hub.repos["acme/tiny"] = {path.name: path.read_bytes() for path in folder.iterdir()}
