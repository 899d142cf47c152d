"""Agents bring dependencies of their own, so they are installed apart from .venv and run as programs."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
UV = "uv==0.13.15"

# Traffic to anyone but the server under test.
SILENCE = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def install(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="session")
def python_bin(toolchains):
    """The programs of an environment that holds requirements.txt."""
    installer, folder = toolchains / "uv", toolchains / "agents-python"
    install(sys.executable, "-m", "pip", "install", "--upgrade", "--target", installer, UV)
    uv = installer / "bin" / "uv"
    install(uv, "venv", "--allow-existing", "--python", sys.executable, folder)
    install(uv, "pip", "sync", "--python", folder, HERE / "requirements.txt")
    return folder / "bin"


@pytest.fixture(scope="session")
def node_bin(toolchains, require):
    """The programs of package.json. Neither package has a dependency that could drift, so there is no lock file."""
    folder = toolchains / "agents-node"
    folder.mkdir(exist_ok=True)
    shutil.copy(HERE / "package.json", folder)
    install(require("npm"), "install", "--no-audit", "--no-fund", "--no-update-notifier", cwd=folder)
    return folder / "node_modules" / ".bin"


@pytest.fixture
def home(toolchains):
    # Codex wants its home outside the system's temporary folder.
    with tempfile.TemporaryDirectory(prefix="home-", dir=toolchains, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@pytest.fixture
def isolated(home, tmp_path):
    """Runs a client in `tmp_path`, with a scratch home and none of our environment, and returns what it printed."""

    def run(*command, statuses=(0,), **variables):
        done = subprocess.run(
            command,
            env={"HOME": str(home), "PATH": "/usr/bin:/bin", **SILENCE, **variables},
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode in statuses, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(params=["server", "proxied"])
def target(request):
    """The starter model, directly and through the proxy."""
    return request.getfixturevalue(request.param)
