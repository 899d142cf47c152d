"""Sizes, durations, APIs, origins and keys, as people type them. `where` is the key or flag to blame."""

import os
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from yarl import URL

from tokenwire.core.errors import SetupError

KEY_VARIABLE = "TOKENWIRE_API_KEY"

APIS = ("chat", "responses", "messages")

Amount = int | float | str
"""A number of seconds or bytes, or text with a unit."""

_AMOUNT = re.compile(r"(\d{1,15}(?:\.\d+)?)\s*([a-z]*)", re.ASCII)
_BYTES = {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
} | {"": 1, "b": 1}
_SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
# Anything less was meant in another unit.
_SMALLEST_SIZE = 2**20
_LONGEST_SECONDS = 10**8


def _amount(value: Amount, units: Mapping[str, int]) -> float | None:
    match = _AMOUNT.fullmatch(str(value).strip().lower())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None


def size(value: Amount, where: str) -> int:
    if (found := _amount(value, _BYTES) or 0) < _SMALLEST_SIZE:
        raise SetupError(f'{where}: {value!r} is no size of 1 MiB or more. Give it a unit, as in "12GiB" or "800MB".')
    return int(found)


def size_or_zero(value: Amount, where: str) -> int:
    return 0 if _amount(value, _BYTES) == 0 else size(value, where)


def seconds(value: Amount, where: str) -> float:
    if (found := _amount(value, _SECONDS)) is None:
        raise SetupError(f'{where}: {value!r} is no duration. Give seconds, or a unit as in "90s", "15m" or "2h".')
    return min(found, _LONGEST_SECONDS)


def timeout(value: Amount, where: str) -> float:
    if not (found := seconds(value, where)):
        raise SetupError(f"{where} must be more than 0.")
    return found


def listed(value: str | list[str], where: str = "") -> list[str]:
    return [value] if isinstance(value, str) else value


def apis(value: str | list[str], where: str) -> list[str]:
    """Names of APIs, in any case and with commas or spaces between them. An API's route stands for it too."""
    words = [word for each in listed(value) for word in re.findall(r"""[^\s,;+'"\[\]]+""", each)]
    names = [re.sub(r"^/?(v1/)?|((?<=chat)[/_.-]completions)?/?$", "", word.lower()) for word in words]
    for word, name in zip(words, names, strict=True):
        if name not in APIS:
            raise SetupError(f"{where}: there is no API {word[:80]!r}. {nearest(name, APIS)}")
    return list(dict.fromkeys(names))


def some_apis(value: str | list[str], where: str) -> list[str]:
    if not (names := apis(value, where)):
        raise SetupError(f"{where} names no API. Give one or more of {', '.join(APIS)}.")
    return names


def origins(value: str | list[str], where: str) -> list[str]:
    return [origin(each, where) for each in listed(value)]


def origin(typed: str, where: str) -> str:
    """Spell an origin as a browser sends it."""
    if (typed := typed.strip()) == "*":
        return typed
    try:
        url = URL(typed)
        if url.scheme and url.host and "*" not in typed and "," not in typed and url.path == "/":
            return str(url.origin()).lower()
    except ValueError:
        pass
    raise SetupError(f"{where}: {typed!r} is no origin. Give a scheme and a host, as in http://localhost:3000, or *.")


def key(value: str, where: str) -> str:
    """Check that a key fits in a header. No error quotes it."""
    if not (value := value.strip()):
        raise SetupError(f"{where} is empty.")
    if not (value.isascii() and value.isprintable()):
        raise SetupError(f"{where} has a character that an HTTP header cannot carry.")
    return value


def key_from_environment(variable: str, where: str) -> str:
    name = variable.strip().removeprefix("$").strip("{}%")
    if name in os.environ:
        return key(os.environ[name], f"{where}: the variable {name}")
    if re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise SetupError(f"{where}: the environment has no variable {name}.")
    # It may well be the key itself.
    raise SetupError(f"{where} must be the name of an environment variable that holds the key, and none has that name.")


def nearest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about a name that is not valid."""
    by_folded = {each.casefold(): each for each in valid}
    close = get_close_matches(name[:200].casefold(), by_folded, n=1, cutoff=0.5)
    return f"Did you mean {by_folded[close[0]]!r}?" if close else f"Valid here: {', '.join(by_folded.values())}."
