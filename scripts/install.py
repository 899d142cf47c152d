"""Install the project and its engine, or what an option names, into .venv. Safe to run again."""

import argparse
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

try:
    import tomllib
except ModuleNotFoundError:
    sys.exit("tokenwire needs Python 3.11 or newer. Name one, for example: make run PYTHON=python3.12")

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
VENV_PYTHON = VENV / "bin" / "python"

# The fast tests skip whatever imports one of these.
HEAVY_REQUIREMENT = re.compile(r"(llama-cpp-python|llguidance|onnxruntime|playwright|ray)(?![\w-])")

# Only pip knows whether it has an installed, cached or prebuilt engine, so its output is the cue.
ENGINE_BUILD = re.compile(r"Building wheels for collected packages:.*llama.cpp.python")
ENGINE_BUILD_NOTICE = """
==> Compiling llama.cpp. This happens once, needs a C++ compiler, and takes 5 to 10 minutes on two cores.
==> docs/install.md has the prebuilt and GPU routes.
"""


def venv_has_pip() -> bool:
    command = [str(VENV_PYTHON), "-m", "pip", "--version"]
    return VENV_PYTHON.exists() and subprocess.run(command, capture_output=True).returncode == 0


def create_venv() -> None:
    if find_spec("ensurepip") is None:
        sys.exit(
            f"{sys.executable} cannot create a virtual environment, because it lacks ensurepip.\n"
            f"On Debian or Ubuntu, run: sudo apt install python3.{sys.version_info.minor}-venv"
        )
    if subprocess.run([sys.executable, "-m", "venv", str(VENV)]).returncode != 0:
        sys.exit(f"Could not create {VENV}. Delete it if it exists, and try again.")


def requirements_for(group: str | None, fast: bool) -> list[str]:
    # `pip install --group` needs a newer pip than Python 3.11 and 3.12 bundle.
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    if fast:
        wanted = project["project"]["optional-dependencies"]["local"] + project["dependency-groups"]["dev"]
        return ["--editable", ".", *(each for each in wanted if not HEAVY_REQUIREMENT.match(each))]
    return list(project["dependency-groups"][group]) if group else ["--editable", ".[local]"]


def pip_install(requirements: list[str]) -> int:
    # The vision library is unused. The user's own flags come last, so they win.
    cmake_args = f"-DLLAVA_BUILD=OFF {os.environ.get('CMAKE_ARGS', '')}".strip()
    with subprocess.Popen(
        [str(VENV_PYTHON), "-m", "pip", "install", "--constraint", "constraints.txt", *requirements],
        cwd=ROOT,
        env={**os.environ, "CMAKE_ARGS": cmake_args, "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as pip:
        for line in pip.stdout or ():
            if ENGINE_BUILD.search(line):
                print(ENGINE_BUILD_NOTICE, file=sys.stderr)
            if not line.startswith("Requirement already satisfied"):
                print(line, end="", file=sys.stderr)
    return pip.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", help="a dependency group of pyproject.toml")
    parser.add_argument("--fast", action="store_true", help="what the fast tests need, which compiles nothing")
    options = parser.parse_args()
    if not venv_has_pip():
        create_venv()
    return pip_install(requirements_for(options.group, options.fast))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Set-up was interrupted. Run the same command again to finish it.")
