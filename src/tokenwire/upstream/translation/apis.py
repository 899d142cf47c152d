"""The APIs that a request can be translated to."""

from collections.abc import Callable
from dataclasses import dataclass

from tokenwire.core.json import Json
from tokenwire.core.request import Conversation, Request
from tokenwire.upstream.translation.block_fallbacks import messages_fallbacks, responses_fallbacks
from tokenwire.upstream.translation.chat_events import ChatEvents
from tokenwire.upstream.translation.chat_request import chat_body
from tokenwire.upstream.translation.fallbacks import RequestFallback, chat_fallbacks
from tokenwire.upstream.translation.messages_events import MessagesEvents
from tokenwire.upstream.translation.messages_request import messages_body
from tokenwire.upstream.translation.reading import Exchange, UpstreamEvents
from tokenwire.upstream.translation.responses_events import ResponsesEvents
from tokenwire.upstream.translation.responses_request import responses_body
from tokenwire.upstream.translation.writing import Recipient


@dataclass(frozen=True)
class UpstreamApi:
    path: str
    write: Callable[[Request, Recipient], Json]
    fallbacks: Callable[[Conversation], tuple[RequestFallback, ...]]
    read: Callable[[Exchange], UpstreamEvents]
    count_path: str | None = None
    counted_fields: tuple[str, ...] = ()
    """Those of a body that `count_path` takes."""
    default_max_tokens: int | None = None
    """For an API that requires a limit."""
    anthropic: bool = False


UPSTREAM_APIS = {
    "chat": UpstreamApi("/chat/completions", chat_body, chat_fallbacks, ChatEvents),
    "responses": UpstreamApi(
        "/responses",
        responses_body,
        responses_fallbacks,
        ResponsesEvents,
        "/responses/input_tokens",
        ("model", "instructions", "input", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "text"),
    ),
    "messages": UpstreamApi(
        "/messages",
        messages_body,
        messages_fallbacks,
        MessagesEvents,
        "/messages/count_tokens",
        ("model", "system", "messages", "tools", "tool_choice", "thinking", "output_config"),
        default_max_tokens=32_000,
        anthropic=True,
    ),
}
