"""The makers' sampling settings, from `generation_config.json` to the GGUF's `general.sampling.*`."""

from dataclasses import dataclass
from typing import Any

from gguf import GGUFWriter

from tokenwire.local.store.convert.checkpoint import Checkpoint
from tokenwire.local.store.progress import note

_FILE = "generation_config.json"
_INT32_MAX = 2**31 - 1
_MAX_FACTOR = 100
# For the settings that zero would make meaningless.
_ABOVE_ZERO = 1e-6


@dataclass(frozen=True)
class _Setting:
    key: str
    kind: type[int] | type[float]
    lowest: float
    highest: float

    def accepts(self, value: Any) -> bool:
        in_range = type(value) in (int, float) and self.lowest <= value <= self.highest
        return in_range and self.kind(value) == value


# By name in the file: those that llama.cpp's converter reads, and transformers' name for the repeat penalty.
_SETTINGS = {
    "temperature": _Setting("temp", float, 0, _MAX_FACTOR),
    "top_k": _Setting("top_k", int, -1, _INT32_MAX),
    "top_p": _Setting("top_p", float, _ABOVE_ZERO, 1),
    "min_p": _Setting("min_p", float, 0, 1),
    "repetition_penalty": _Setting("penalty_repeat", float, _ABOVE_ZERO, _MAX_FACTOR),
    "penalty_repeat": _Setting("penalty_repeat", float, _ABOVE_ZERO, _MAX_FACTOR),
    "penalty_last_n": _Setting("penalty_last_n", int, -1, _INT32_MAX),
    "xtc_probability": _Setting("xtc_probability", float, 0, 1),
    "xtc_threshold": _Setting("xtc_threshold", float, 0, 1),
    "mirostat": _Setting("mirostat", int, 0, 2),
    "mirostat_tau": _Setting("mirostat_tau", float, 0, _MAX_FACTOR),
    "mirostat_eta": _Setting("mirostat_eta", float, 0, _MAX_FACTOR),
}
# With `do_sample: false`, transformers takes the likeliest token and ignores the cut-offs. Penalties still apply.
_GREEDY = {"temperature": 0, "top_k": None, "top_p": None, "min_p": None}


class SamplingExport:
    """The valid settings of a checkpoint. An invalid one is named and left out, since the model works without it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.json(_FILE, dict[str, Any], optional=True)
        if config.get("do_sample") is False:
            config |= _GREEDY
        self._values: dict[str, int | float] = {}
        for name, setting in _SETTINGS.items():
            if setting.accepts(value := config.get(name)):
                self._values[setting.key] = setting.kind(config[name])
            elif value is not None:
                note(f"Leaving out {name} of {_FILE}: {value!r:.40} is not a valid value.")

    def write_metadata(self, writer: GGUFWriter) -> None:
        for key, value in self._values.items():
            if isinstance(value, int):
                writer.add_int32(f"general.sampling.{key}", value)
            else:
                writer.add_float32(f"general.sampling.{key}", value)
