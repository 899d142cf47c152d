"""Which engine make and its install script choose. Nothing is installed here."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from scripts import install

CHECKOUT = Path(__file__).resolve().parent.parent
MODERN = "flags\t\t: sse2 avx avx2 fma f16c bmi2"


def make(*arguments, **variables):
    """A dry run, with a target that prints what the others would find in their environment."""
    probe = "probe:;+@echo chosen=$$TOKENWIRE_ENGINE\n"
    command = ["make", "--dry-run", "--always-make", "--file", "Makefile", "--file", "-", *arguments, "probe"]
    environ = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(command, cwd=CHECKOUT, env=environ, input=probe, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "variables", "installed", "chosen"),
    [
        ([], {}, "default", ""),
        (["ENGINE=compiled"], {}, "compiled", "compiled"),
        ([], {"CMAKE_ARGS": "-DGGML_CUDA=on"}, "compiled", "compiled"),
        (["ENGINE=prebuilt"], {"CMAKE_ARGS": "-DGGML_CUDA=on"}, "prebuilt", "prebuilt"),
        ([], {"TOKENWIRE_ENGINE": "compiled"}, "compiled", "compiled"),
        ([], {"ENGINE": "podman"}, "default", ""),
    ],
)
def test_make_run_installs_and_uses_one_engine(arguments, variables, installed, chosen):
    lines = make("run", *arguments, **variables).stdout.splitlines()
    assert [line.split()[-1] for line in lines if "install.py" in line] == [installed]
    assert lines[-1] == f"chosen={chosen}"


def test_make_refuses_an_unknown_engine():
    result = make("run", "ENGINE=fast")
    assert result.returncode and "must be prebuilt or compiled" in result.stderr


@pytest.fixture
def pretend(monkeypatch, tmp_path):
    def machine(system, architecture, release="glibc", cpu_info=MODERN):
        monkeypatch.setattr(install.platform, "system", lambda: system)
        monkeypatch.setattr(install.platform, "machine", lambda: architecture)
        monkeypatch.setattr(install.platform, "libc_ver", lambda: (release, ""))
        monkeypatch.setattr(install.platform, "mac_ver", lambda: (release,))
        monkeypatch.setattr(install, "CPU_INFO", tmp_path / "cpuinfo")
        install.CPU_INFO.write_text(cpu_info)

    return machine


@pytest.mark.parametrize(
    "machine", [("Linux", "x86_64"), ("Linux", "aarch64", "glibc", "Features\t: fp asimd"), ("Darwin", "arm64", "15.1")]
)
def test_the_wheel_is_taken_where_it_runs(pretend, machine):
    pretend(*machine)
    assert install.engine_requirements("default") == ["--only-binary", ":all:", "--editable", ".[prebuilt]"]
    assert install.engine_requirements("compiled") == ["--editable", ".[local]"]


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        (("Linux", "riscv64"), "riscv64"),
        (("Linux", "x86_64", "musl"), "glibc"),
        (("Linux", "x86_64", "glibc", "flags\t\t: sse2 avx fma f16c bmi2"), "AVX2"),
        (("Darwin", "arm64", "12.7"), "macOS 13"),
        (("Windows", "AMD64"), "Windows"),
    ],
)
def test_elsewhere_the_engine_is_compiled(pretend, capsys, machine, reason):
    pretend(*machine)
    assert install.engine_requirements("default") == ["--editable", ".[local]"]
    assert reason in capsys.readouterr().err
    with pytest.raises(SystemExit, match=reason):
        install.engine_requirements("prebuilt")


def test_the_extras_and_the_script_agree_with_the_binding():
    from tokenwire.local.llama import builds

    extras = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for source in (builds.PREBUILT, builds.COMPILED):
        extras[source.extra].remove(f"{source.package}=={source.version}")
    assert extras["prebuilt"] == extras["local"]
    assert install.WHEEL_INSTRUCTIONS == builds._WHEEL_INSTRUCTIONS
