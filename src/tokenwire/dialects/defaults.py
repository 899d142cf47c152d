"""A model's own defaults, put into a request under the names that its API has for them."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from tokenwire.core.json import Json
from tokenwire.dialects.parameters import Factor, Fraction, Penalty, Stops, Temperature
from tokenwire.dialects.tools import Effort

# For each route that takes such a request, where it has another name. A dot leads into an object, and None is no place.
_NAMES: dict[str, dict[str, str | None]] = {
    "/v1/chat/completions": {},
    "/apply-template": {},
    "/v1/completions": {"reasoning_effort": None},
    "/v1/responses": {"max_tokens": "max_output_tokens", "reasoning_effort": "reasoning.effort"},
    "/v1/messages": {"stop": "stop_sequences", "reasoning_effort": "output_config.effort"},
}
# Other ways in which a client settles the same thing.
_RIVALS = {
    "max_tokens": "max_completion_tokens",
    "repetition_penalty": "repeat_penalty",
    "reasoning_effort": "thinking",
}


class Defaults(Struct, frozen=True, kw_only=True):
    temperature: Temperature | None = None
    top_p: Fraction | None = None
    top_k: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    min_p: Fraction | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Factor | None = None
    seed: int | None = None
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    stop: Stops | None = None
    reasoning_effort: Effort | None = None

    def missing_from(self, body: Json, route: str) -> Json:
        """The fields to add to a request's body."""
        added: Json = {}
        for name, value in asdict(self).items() if route in _NAMES else ():
            place = _NAMES[route].get(name, name)
            if value is None or place is None or (name in _RIVALS and body.get(_RIVALS[name]) is not None):
                continue
            field, _, inner = place.partition(".")
            given = body.get(field)
            if not inner and given is None:
                added[field] = [value] if name == "stop" and isinstance(value, str) else value
            elif inner and isinstance(holder := given or {}, dict) and holder.get(inner) is None:
                added[field] = {**holder, inner: value}
        return added
