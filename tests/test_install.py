"""The package as a user gets it: installed into a new environment, away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from scripts.install import why_no_wheel
from tests.support.needs import missing

CHECKOUT = Path(__file__).resolve().parent.parent
STARTER_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HEAVY_MODULES = {
    "gguf",
    "huggingface_hub",
    "jinja2",
    "llama_cpp",
    "numpy",
    "rich",
    "starlette",
    "tokenizers",
    "uvicorn",
    "xllamacpp",
}

pytestmark = pytest.mark.slow


def clean_environ() -> dict[str, str]:
    # PYTHONPATH could lead back to the checkout, and so could the variables that a git hook sets.
    leaks = {"PYTHONPATH", "TOKENWIRE_ENGINE", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"}
    kept = {name: value for name, value in os.environ.items() if name not in leaks}
    return {**kept, "HF_HUB_DISABLE_TELEMETRY": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def run(*command: str | Path, cwd: Path, check: bool = True) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, cwd=cwd, env=clean_environ(), capture_output=True, text=True)
    if check:
        assert result.returncode == 0, result.stdout + result.stderr
    return result


@dataclass(frozen=True)
class Install:
    root: Path

    @classmethod
    def create(cls, root: Path, *pip_arguments: str | Path) -> "Install":
        # Borrowing our own pip saves the seconds that bootstrapping one would take.
        venv.create(root, symlinks=True)
        install = cls(root)
        pip = (sys.executable, "-m", "pip", "--python", install.python)
        run(*pip, "install", "--no-compile", "-c", CHECKOUT / "constraints.txt", *pip_arguments, cwd=root)
        return install

    @property
    def python(self) -> Path:
        return self.root / "bin" / "python"

    @property
    def tokenwire(self) -> Path:
        return self.root / "bin" / "tokenwire"

    @property
    def site_packages(self) -> Path:
        return next(self.root.glob("lib/python*/site-packages"))

    def imported_package(self) -> Path:
        result = run(self.python, "-c", "import tokenwire; print(tokenwire.__file__)", cwd=self.root)
        return Path(result.stdout.strip()).parent


@pytest.fixture(scope="module")
def repository(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The working tree as a new git repository, so that uncommitted changes are tested too."""
    root = tmp_path_factory.mktemp("repository")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, root)
    shutil.copytree(CHECKOUT / "src", root / "src")
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    run(*git, "init", cwd=root)
    run(*git, "add", ".", cwd=root)
    run(*git, "commit", "-m", "Snapshot", cwd=root)
    return root


@pytest.fixture(scope="module")
def wheel(repository: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", repository, cwd=dist)
    return next(dist.glob("tokenwire-*.whl"))


@pytest.fixture(scope="module")
def base_install(wheel: Path, tmp_path_factory: pytest.TempPathFactory) -> Install:
    """Fails if any base dependency would have to be compiled."""
    return Install.create(tmp_path_factory.mktemp("base"), "--only-binary", ":all:", wheel)


@pytest.fixture(scope="module")
def engine_install(wheel: Path, tmp_path_factory: pytest.TempPathFactory) -> Install:
    """Fails if anything that the prebuilt engine needs would have to be compiled."""
    if reason := why_no_wheel():
        missing(f"Cannot use the prebuilt engine: {reason}.")
    return Install.create(tmp_path_factory.mktemp("engine"), "--only-binary", ":all:", f"{wheel}[prebuilt]")


@contextmanager
def serving(install: Install) -> Iterator[str]:
    command = [install.tokenwire, "serve", STARTER_MODEL, "--port", "0"]
    with subprocess.Popen(command, cwd=install.root, env=clean_environ(), stdout=subprocess.PIPE, text=True) as server:
        try:
            urls = (re.search(r"(http://127\.0\.0\.1:\d+)/v1", line) for line in server.stdout)
            url = next(filter(None, urls), None)
            assert url, "the server exited without printing its URL"
            yield url[1]
        finally:
            server.terminate()
            try:
                server.wait(30)
            finally:
                server.kill()


def test_base_install_runs_without_the_engine(base_install: Install) -> None:
    assert "serve" in run(base_install.tokenwire, "--help", cwd=base_install.root).stdout
    assert not list(base_install.site_packages.glob("*llama*"))


def test_wheel_ships_the_typing_marker(base_install: Install) -> None:
    assert (base_install.site_packages / "tokenwire" / "py.typed").is_file()


def test_serve_without_the_engine_says_what_to_install(base_install: Install) -> None:
    result = run(base_install.tokenwire, "serve", STARTER_MODEL, cwd=base_install.root, check=False)
    assert result.returncode == 1
    assert "pip install '.[prebuilt]'" in result.stderr
    assert "Traceback" not in result.stderr


def test_git_url_installs(repository: Path, tmp_path: Path) -> None:
    install = Install.create(tmp_path, f"tokenwire @ git+file://localhost{repository}")
    assert install.imported_package().samefile(install.site_packages / "tokenwire")
    assert "serve" in run(install.tokenwire, "--help", cwd=tmp_path).stdout


@pytest.mark.parametrize("arguments", [("-c", "import tokenwire"), ("bin/tokenwire", "--help")], ids=" ".join)
def test_start_up_loads_no_heavy_module(engine_install: Install, arguments: tuple[str, ...]) -> None:
    trace = run(engine_install.python, "-X", "importtime", *arguments, cwd=engine_install.root).stderr
    loaded = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "tokenwire" in loaded
    assert not loaded & HEAVY_MODULES


def test_wheel_serves_the_starter_model(engine_install: Install) -> None:
    assert engine_install.imported_package().samefile(engine_install.site_packages / "tokenwire")
    question = {
        "model": STARTER_MODEL,
        "messages": [{"role": "user", "content": "What is the capital of France?"}],
        "temperature": 0,
        "max_tokens": 24,
    }
    http = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with serving(engine_install) as url:
        with http.open(f"{url}/health") as health:
            assert health.status == 200
        request = urllib.request.Request(
            f"{url}/v1/chat/completions", json.dumps(question).encode(), {"Content-Type": "application/json"}
        )
        with http.open(request) as response:
            answer = json.load(response)
    assert "Paris" in answer["choices"][0]["message"]["content"]
