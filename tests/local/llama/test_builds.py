"""Choosing a build of llama.cpp, and refusing one that the binding does not fit."""

import ctypes
import subprocess
import sys
from importlib.machinery import PathFinder

import pytest

from tokenwire.core.errors import SetupError
from tokenwire.local.llama import builds, native, structs
from tokenwire.local.llama.builds import COMPILED, PREBUILT, choose_build


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves the interpreter with only the packages that it is given. They hold no library."""
    monkeypatch.delenv("TOKENWIRE_ENGINE", raising=False)
    monkeypatch.delenv("LLAMA_CPP_LIB_PATH", raising=False)
    monkeypatch.setattr(builds, "find_spec", lambda name: PathFinder.find_spec(name, [str(tmp_path)]))

    def add(source, version=None):
        version = version or source.version
        for folder, name, text in [
            (source.module, "__init__.py", "raise AssertionError"),
            (f"{source.package.replace('-', '_')}-{version}.dist-info", "METADATA", f"Version: {version}"),
        ]:
            (tmp_path / folder).mkdir()
            (tmp_path / folder / name).write_text(text)
        PathFinder.invalidate_caches()

    return add


def test_the_compiled_build_wins_unless_the_variable_chooses(install, monkeypatch):
    with pytest.raises(SetupError, match=r"not installed.*\.\[prebuilt\]"):
        choose_build()
    install(PREBUILT, PREBUILT.version + "+cu128")
    assert choose_build().source is PREBUILT
    monkeypatch.setenv("TOKENWIRE_ENGINE", "compiled")
    with pytest.raises(SetupError, match=r"compiled engine is not installed.*\.\[local\]"):
        choose_build()
    install(COMPILED)
    for kind, source in [("", COMPILED), ("compiled", COMPILED), ("prebuilt", PREBUILT)]:
        monkeypatch.setenv("TOKENWIRE_ENGINE", kind)
        assert choose_build().source is source
    monkeypatch.setenv("TOKENWIRE_ENGINE", "fast")
    with pytest.raises(SetupError, match="must be prebuilt or compiled"):
        choose_build()


def test_another_version_is_never_opened(install):
    install(COMPILED, "0.3.1")
    with pytest.raises(SetupError, match=f"needs llama-cpp-python {COMPILED.version}, not 0.3.1"):
        choose_build()
    install(PREBUILT)
    assert choose_build().source is PREBUILT


@pytest.mark.parametrize(
    ("cpu", "message"),
    [
        ("flags\t\t: sse2 avx f16c\n", "needs AVX2, FMA, BMI2, which this processor lacks.*TOKENWIRE_ENGINE=compiled"),
        ("flags\t\t: avx2 fma f16c bmi2\n", "its llama library is missing"),
        ("Features\t: fp asimd\n", "its llama library is missing"),
    ],
)
def test_the_processor_is_checked_before_the_wheel_is_opened(install, tmp_path, monkeypatch, cpu, message):
    install(PREBUILT)
    (tmp_path / "cpuinfo").write_text(cpu)
    monkeypatch.setattr(builds, "_CPU_INFO", tmp_path / "cpuinfo")
    with pytest.raises(SetupError, match=message):
        choose_build().open()


def test_a_struct_of_the_other_build_is_noticed():
    other = structs.context_params(COMPILED if native._build.source is PREBUILT else PREBUILT)
    with pytest.raises(SetupError, match="not the expected build"):
        native._default_params("llama_context_default_params", other, structs.CONTEXT_DEFAULTS)
    with pytest.raises(SetupError, match="does not export llama_nothing"):
        native._function("llama_nothing", ctypes.c_int)


def test_neither_package_is_imported():
    code = "import sys, tokenwire.local.llama; print({'llama_cpp', 'xllamacpp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
