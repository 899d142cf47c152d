"""What the request and the reader's options ask for, as far as it bears on the stream."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tokenwire.wire.chat.offer import Offer, lookup
from tokenwire.wire.frame import Options
from tokenwire.wire.values import integer


@dataclass(frozen=True)
class Asked:
    """What the request asked for. None is unknown, since a capture may come without its request."""

    choices: int | None = None
    usage: bool | None = None
    legacy: bool | None = None
    model: str | None = None
    max_tokens: int | None = None
    json_answer: bool = False
    offer: Offer = field(default_factory=Offer)
    length_on_last_token: bool = True
    """Whether a legacy stream's last token waits to carry its `length`, as OpenAI's does."""
    parse_markup: bool = False
    reasoning_field: str | None = None

    @property
    def tools(self) -> dict[str, bool]:
        """The offered functions, and whether each needs arguments."""
        return {name: bool(self.offer.required_arguments(name)) for name in self.offer.functions}

    @classmethod
    def of(cls, options: Options) -> Self:
        return cls.read(options.request, parse_markup=options.parse_markup, reasoning_field=options.reasoning_field)

    @classmethod
    def read(
        cls, request: Mapping[str, Any] | None, *, parse_markup: bool = False, reasoning_field: str | None = None
    ) -> Self:
        if not isinstance(request, Mapping):
            return cls(parse_markup=parse_markup, reasoning_field=reasoning_field)
        prompt, model = request.get("prompt"), request.get("model")
        several = isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list)
        limit = integer(request.get("max_completion_tokens") or request.get("max_tokens")) or 0
        return cls(
            choices=max(integer(request.get("n")) or 1, 1) * (len(request["prompt"]) if several else 1),
            usage=bool(lookup(request, "stream_options", "include_usage") or request.get("include_usage")),
            legacy="messages" not in request if "messages" in request or "prompt" in request else None,
            model=model if isinstance(model, str) else None,
            max_tokens=limit if limit > 0 else None,
            json_answer=lookup(request, "response_format", "type") in ("json_object", "json_schema"),
            offer=Offer(request),
            parse_markup=parse_markup,
            reasoning_field=reasoning_field,
        )
