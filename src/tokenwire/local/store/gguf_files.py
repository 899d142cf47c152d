"""GGUF files on disk, whole or split into numbered parts."""

import re
from pathlib import Path

from tokenwire.core.errors import SetupError

_ENDING = re.compile(r"(?:-\d{5}-of-(?P<count>(?!00000)\d{5}))?(?P<suffix>\.gguf)\Z", re.IGNORECASE)


def model_stem(name: str) -> str:
    """The name without its part number and `.gguf`."""
    return _ENDING.sub("", name)


def part_names(name: str) -> list[str]:
    """The names of all the model's parts in order, given any one of them."""
    ending = _ENDING.search(name)
    if not ending or not ending["count"]:
        return [name]
    stem, count = model_stem(name), int(ending["count"])
    return [f"{stem}-{number:05}-of-{count:05}{ending['suffix']}" for number in range(1, count + 1)]


def part_paths(path: Path) -> list[Path]:
    return [path.with_name(name) for name in part_names(path.name)]


def is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def checked_first_part(path: Path) -> Path:
    """The file to hand to llama.cpp, once every part is known to be there."""
    parts = part_paths(path)
    for part in parts:
        if not part.exists():
            raise SetupError(f"{part} is missing. Put all {len(parts)} parts of the model in one folder.")
        if not is_gguf(part):
            fix = "Name its folder instead." if part.suffix == ".safetensors" else "Download it again."
            raise SetupError(f"{part} is not a GGUF file. {fix}")
    return parts[0]
