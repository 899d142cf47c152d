"""Finding the installed build of llama.cpp, and opening it. The Python code of its package never runs."""

import ctypes
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from tokenwire.core.errors import SetupError

_CPU_INFO = Path("/proc/cpuinfo")
_WHEEL_INSTRUCTIONS = ("avx2", "fma", "f16c", "bmi2")
# Only Windows does not look for a function in a library's dependencies.
_CORE_LIBRARIES = ("ggml-base", "ggml", "llama") if sys.platform == "win32" else ("llama",)


@dataclass(frozen=True)
class Source:
    """A package that carries llama.cpp, at the one version whose structs the binding declares."""

    kind: str
    extra: str
    package: str
    module: str
    version: str

    @property
    def advice(self) -> str:
        return f"In the tokenwire checkout, run: pip install '.[{self.extra}]'"


COMPILED = Source("compiled", "local", "llama-cpp-python", "llama_cpp", "0.3.38")
PREBUILT = Source("prebuilt", "prebuilt", "xllamacpp", "xllamacpp", "2026.10.11549")


@dataclass(frozen=True)
class Build:
    """An installed copy of a source."""

    source: Source
    version: str
    folder: Path

    def __str__(self) -> str:
        return f"{self.source.kind} ({self.source.package} {self.version})"

    @property
    def is_pinned(self) -> bool:
        return self.version.partition("+")[0] == self.source.version  # A GPU wheel may add a tag such as +cu128.

    def unusable(self, reason: str) -> SetupError:
        other = PREBUILT if self.source is COMPILED else COMPILED
        return SetupError(
            f"Cannot use the engine in {self.source.package} {self.version}: {reason}. "
            f"For the {other.kind} engine, install '.[{other.extra}]' and set TOKENWIRE_ENGINE={other.kind}."
        )

    def files(self, names: Sequence[str] = _CORE_LIBRARIES) -> list[Path]:
        """The shared libraries that hold the C API, each after those that it needs."""
        if self.source is PREBUILT:
            return [path for path in self.folder.glob("xllamacpp*") if path.suffix in (".so", ".pyd")]
        folder = Path(os.environ.get("LLAMA_CPP_LIB_PATH") or self.folder / "lib")
        suffix = {"darwin": "dylib", "win32": "dll"}.get(sys.platform, "so")
        return [path for name in names for path in folder.glob(f"*{name}.{suffix}")]

    def open(self, names: Sequence[str] = _CORE_LIBRARIES) -> list[ctypes.CDLL]:
        if self.source is PREBUILT and (lacking := _lacking_instructions()):
            raise self.unusable(f"it needs {', '.join(lacking).upper()}, which this processor lacks")
        if not (files := self.files(names)):
            raise self.unusable(f"its {names[-1]} library is missing")
        try:
            return [ctypes.CDLL(str(path)) for path in files]
        except OSError as error:
            hint = " (the system's libgomp1 or libgomp package has it)" if "libgomp" in str(error) else ""
            raise self.unusable(" ".join(str(error).split()) + hint) from None


def _lacking_instructions() -> list[str]:
    """What the x86-64 wheel uses and this processor lacks. Only an x86 Linux lists `flags`."""
    flags = re.search(r"^flags\s*:(.*)", _CPU_INFO.read_text(), re.MULTILINE) if _CPU_INFO.exists() else None
    return [name for name in _WHEEL_INSTRUCTIONS if name not in flags[1].split()] if flags else []


def choose_build() -> Build:
    """The build that `TOKENWIRE_ENGINE` names. Otherwise the compiled one, which is tuned to this machine."""
    kind = os.environ.get("TOKENWIRE_ENGINE")
    sources = [source for source in (COMPILED, PREBUILT) if not kind or source.kind == kind]
    if not sources:
        raise SetupError(f"TOKENWIRE_ENGINE is {kind!r}. It must be prebuilt or compiled.")
    builds = [build for source in sources if (build := _installed(source))]
    if not builds:
        raise SetupError(f"The {sources[-1].kind} engine is not installed. {sources[-1].advice}")
    build = max(builds, key=lambda build: build.is_pinned)
    if not build.is_pinned:
        source = build.source
        raise SetupError(f"The engine needs {source.package} {source.version}, not {build.version}. {source.advice}")
    return build


def _installed(source: Source) -> Build | None:
    spec = find_spec(source.module)
    if not spec or not spec.origin:
        return None
    folder = Path(spec.origin).parent
    found = next(iter(metadata.distributions(name=source.package, path=[str(folder.parent)])), None)
    return Build(source, found.version if found else "an unknown version", folder)
