"""Install the project and its engine, or what an option names, into .venv. Safe to run again."""

import argparse
import os
import platform
import re
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

try:
    import tomllib
except ModuleNotFoundError:
    sys.exit("tokenwire needs Python 3.11 or newer. Name one, for example: make run PYTHON=python3.12")

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
VENV_PYTHON = VENV / "bin" / "python"
CPU_INFO = Path("/proc/cpuinfo")

# Where the wheel is known to export llama.cpp's C API. The one for Windows does not.
WHEEL_PLATFORMS = {("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64")}
WHEEL_INSTRUCTIONS = ("avx2", "fma", "f16c", "bmi2")
OLDEST_MACOS = 13

# The fast tests skip whatever imports one of these.
HEAVY_REQUIREMENT = re.compile(r"(llama-cpp-python|llguidance|onnxruntime|playwright|ray|xllamacpp)(?![\w-])")

# Only pip knows whether it has an installed or cached engine, so its output is the cue.
ENGINE_BUILD = re.compile(r"Building wheels for collected packages:.*llama.cpp.python")
ENGINE_BUILD_NOTICE = """
==> Compiling llama.cpp. This happens once, needs a C++ compiler, and takes 5 to 10 minutes on two cores.
==> docs/install.md says what compiling gains, and has the GPU routes.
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


def why_no_wheel() -> str | None:
    """What keeps the prebuilt engine from running on this machine, if anything does."""
    system, machine = platform.system(), platform.machine()
    if (system, machine) not in WHEEL_PLATFORMS or sys.maxsize < 2**32:
        return f"there is none for this Python on {system} {machine}"
    if sysconfig.get_config_var("Py_GIL_DISABLED") and sys.version_info[:2] != (3, 14):
        return "there is none for this free-threaded Python"
    if system == "Darwin":
        too_old = int(platform.mac_ver()[0].partition(".")[0]) < OLDEST_MACOS
        return f"it needs macOS {OLDEST_MACOS} or newer" if too_old else None
    if platform.libc_ver()[0] != "glibc":
        return "it needs glibc"
    flags = re.search(r"^flags\s*:(.*)", CPU_INFO.read_text(), re.MULTILINE) if CPU_INFO.exists() else None
    if flags and (lacking := [name for name in WHEEL_INSTRUCTIONS if name not in flags[1].split()]):
        return f"it needs {', '.join(lacking).upper()}, which this processor lacks"
    return None


def engine_requirements(engine: str) -> list[str]:
    if engine != "compiled":
        if not (reason := why_no_wheel()):
            return ["--only-binary", ":all:", "--editable", ".[prebuilt]"]
        if engine == "prebuilt":
            sys.exit(f"Cannot use the prebuilt engine: {reason}. Use ENGINE=compiled.")
        print(f"==> Taking the compiled engine instead of the prebuilt one: {reason}.", file=sys.stderr)
    return ["--editable", ".[local]"]


def requirements_for(options: argparse.Namespace) -> list[str]:
    # `pip install --group` needs a newer pip than Python 3.11 and 3.12 bundle.
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    if options.fast:
        wanted = project["project"]["optional-dependencies"]["prebuilt"] + project["dependency-groups"]["dev"]
        return ["--editable", ".", *(each for each in wanted if not HEAVY_REQUIREMENT.match(each))]
    return list(project["dependency-groups"][options.group]) if options.group else engine_requirements(options.engine)


def pip_install(requirements: list[str]) -> int:
    with subprocess.Popen(
        [str(VENV_PYTHON), "-m", "pip", "install", "--constraint", "constraints.txt", *requirements],
        cwd=ROOT,
        env={**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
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
    parser.add_argument(
        "--engine",
        choices=["default", "prebuilt", "compiled"],
        default="default",
        help="the default is the prebuilt one where it can run",
    )
    parser.add_argument("--group", help="a dependency group of pyproject.toml")
    parser.add_argument("--fast", action="store_true", help="what the fast tests need, which compiles nothing")
    requirements = requirements_for(parser.parse_args())
    if not venv_has_pip():
        create_venv()
    return pip_install(requirements)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Set-up was interrupted. Run the same command again to finish it.")
