"""Exact OpenAI-compatible streaming, at both ends of the wire. docs/check.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokenwire.factory.build import create_app
    from tokenwire.factory.replay import replay
    from tokenwire.ray.app import ray_app as ray_app
    from tokenwire.sse import EventTooLarge, ServerSentEvent, SSEDecoder
    from tokenwire.transport import AsyncRepairTransport as AsyncRepairTransport
    from tokenwire.transport import RepairTransport as RepairTransport
    from tokenwire.transport import async_http_client as async_http_client
    from tokenwire.transport import http_client as http_client
    from tokenwire.wire.accumulator import Accumulator
    from tokenwire.wire.api import aaccumulate, accumulate, acheck, arepair, check, repair
    from tokenwire.wire.errors import StreamError
    from tokenwire.wire.findings import Finding
    from tokenwire.wire.updates import (
        ArgumentsDelta,
        ContentFinished,
        ReasoningDelta,
        RefusalDelta,
        RefusalFinished,
        TextDelta,
        ToolCallFinished,
        Update,
    )

# Names that need a further package are left out: the transport's, and `ray_app`.
__all__ = [
    "Accumulator", "ArgumentsDelta", "ContentFinished", "EventTooLarge", "Finding", "ReasoningDelta", "RefusalDelta",
    "RefusalFinished", "SSEDecoder", "ServerSentEvent", "StreamError", "TextDelta", "ToolCallFinished", "Update",
    "aaccumulate", "accumulate", "acheck", "arepair", "check", "create_app", "repair", "replay",
]  # fmt: skip

# Each name loads on first use, so that the command starts without any of them.
_HOMES = {
    name: module
    for module, names in {
        "factory.build": "create_app",
        "factory.replay": "replay",
        "ray.app": "ray_app",
        "sse": "EventTooLarge ServerSentEvent SSEDecoder",
        "transport": "AsyncRepairTransport RepairTransport async_http_client http_client",
        "wire.accumulator": "Accumulator",
        "wire.api": "aaccumulate accumulate acheck arepair check repair",
        "wire.errors": "StreamError",
        "wire.findings": "Finding",
        "wire.updates": "ArgumentsDelta ContentFinished ReasoningDelta RefusalDelta RefusalFinished TextDelta "
        "ToolCallFinished Update",
    }.items()
    for name in names.split()
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'tokenwire' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"tokenwire.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return list(__all__)
