"""Declaring the functions that a build's libraries export."""

from ctypes import CDLL, Structure
from typing import Any

from tokenwire.local.llama.builds import Build
from tokenwire.local.llama.structs import Opaque, misplaced_field


class Exports:
    def __init__(self, build: Build, libraries: list[CDLL]) -> None:
        self._build = build
        self._libraries = libraries

    def function(self, name: str, result: Any, *arguments: Any) -> Any:
        for library in self._libraries:
            if hasattr(library, name):
                function = library[name]
                function.restype, function.argtypes = result, arguments
                return function
        raise self._build.unusable(f"it does not export {name}")

    def default_params(self, name: str, layout: type[Structure], defaults: dict[str, int]) -> Any:
        """A function that returns a struct of defaults, once they have shown the struct to be laid out as declared."""
        if field := misplaced_field(layout, self.function(name, Opaque)(), defaults):
            raise self._build.unusable(f"it is not the expected build of llama.cpp ({field} differs in {name})")
        return self.function(name, layout)
