"""The sampling settings that a model's makers put in its file, as `general.sampling.*`."""

from dataclasses import dataclass, field
from typing import Annotated, Self

from msgspec import Meta, ValidationError, convert
from msgspec.structs import replace

from tokenwire.core.request import Request
from tokenwire.local.header import Metadata

_PREFIX = "general.sampling."
# For each key, the field of `Sampling` that it fills, and the values that a request could give that field.
_FIELDS = {
    "temp": ("temperature", Annotated[float, Meta(ge=0, le=2)]),
    "top_k": ("top_k", Annotated[int, Meta(ge=-1, lt=2**31)]),
    "top_p": ("top_p", Annotated[float, Meta(ge=0, le=1)]),
    "min_p": ("min_p", Annotated[float, Meta(ge=0, le=1)]),
    "penalty_repeat": ("repetition_penalty", Annotated[float, Meta(ge=0.01, le=10)]),
}
# The keys of samplers that we lack, each with the key that switches its sampler on.
_SWITCHES = {
    **dict.fromkeys(("mirostat", "mirostat_tau", "mirostat_eta"), "mirostat"),
    **dict.fromkeys(("xtc_probability", "xtc_threshold"), "xtc_probability"),
}


@dataclass(frozen=True)
class ModelSampling:
    values: dict[str, float] = field(default_factory=dict)
    """By the names of `Sampling`'s fields."""
    skipped: tuple[str, ...] = ()
    """Each setting that would change answers and is not applied, with the reason."""

    @classmethod
    def of(cls, metadata: Metadata) -> Self:
        # Rounding turns a float32's 0.60000002 back into the 0.6 that its makers wrote.
        given = {
            key.removeprefix(_PREFIX): float(f"{value:.7g}") if isinstance(value, float) else value
            for key, value in metadata.items()
            if key.startswith(_PREFIX)
        }
        if given.get("penalty_last_n") == 0:  # That is how llama.cpp switches the penalty off.
            given.pop("penalty_repeat", None)
        values, skipped = {}, []
        for key, value in given.items():
            if key in _FIELDS:
                name, valid = _FIELDS[key]
                try:
                    values[name] = max(convert(value, valid, strict=False), 0)
                except ValidationError:
                    skipped.append(f"{_shown(key, value)} (invalid)")
            elif _has_effect(key, given):
                skipped.append(f"{_shown(key, value)} (not supported)")
        return cls(values, tuple(skipped))

    def fill(self, request: Request) -> Request:
        """The request, with these settings where it states none."""
        missing = {name: value for name, value in self.values.items() if name not in request.stated}
        return replace(request, sampling=replace(request.sampling, **missing))


def _has_effect(key: str, given: Metadata) -> bool:
    if key == "penalty_last_n":  # Our penalty looks at the whole context, which is -1.
        return given[key] != -1 and given.get("penalty_repeat", 1) != 1
    return bool(given.get(_SWITCHES.get(key, key)))


def _shown(key: str, value: object) -> str:
    """A file's own words, made safe for a log."""
    return ascii(f"{key}={value}"[:80])[1:-1]
