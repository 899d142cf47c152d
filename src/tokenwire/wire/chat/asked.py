"""What the request asked for, as far as it bears on the stream."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tokenwire.wire.values import integer


def _get(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


@dataclass(frozen=True)
class Asked:
    """What the request asked for. None is unknown, since a capture may come without its request."""

    choices: int | None = None
    usage: bool | None = None
    legacy: bool | None = None
    model: str | None = None
    named_tool: bool = False
    tools: Mapping[str, bool] = field(default_factory=dict)
    """The offered tools, and whether each needs arguments."""
    length_on_last_token: bool = True
    """Whether a legacy stream's last token waits to carry its `length`, as OpenAI's does."""

    @classmethod
    def read(cls, request: Mapping[str, Any] | None) -> Self:
        if not isinstance(request, Mapping):
            return cls()
        prompt, model, tools = request.get("prompt"), request.get("model"), request.get("tools")
        several = isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list)
        choice = request.get("tool_choice")
        return cls(
            choices=max(integer(request.get("n")) or 1, 1) * (len(request["prompt"]) if several else 1),
            usage=bool(_get(request, "stream_options", "include_usage") or request.get("include_usage")),
            legacy="messages" not in request if "messages" in request or "prompt" in request else None,
            model=model if isinstance(model, str) else None,
            named_tool=isinstance(choice, Mapping) and choice.get("type") != "allowed_tools",
            tools={
                name: bool(_get(tool, "function", "parameters", "required"))
                for tool in (tools if isinstance(tools, list) else ())
                if isinstance(name := _get(tool, "function", "name"), str)
            },
        )
