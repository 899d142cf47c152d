"""A chat completion request."""

from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from tokenwire.core.errors import unsupported
from tokenwire.core.request import Conversation, Message, Request
from tokenwire.dialects.base import Call, Json, Options
from tokenwire.dialects.body import invalid
from tokenwire.dialects.chat.encode import ChatEncoder
from tokenwire.dialects.parameters import Parameters, TopLogprobs, read_parameters

TokenLimit = Annotated[int, Meta(ge=1)]


class _Part(Struct):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part | str] | None = None
    name: str | None = None
    refusal: str | None = None
    tool_calls: list[Any] | None = None


class _Body(Parameters, kw_only=True):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0


def parse(body: Json, options: Options) -> Call:
    given = read_parameters(body, _Body)
    if given.top_logprobs and not given.logprobs:
        raise invalid("top_logprobs", "it needs 'logprobs' set to true")
    messages = [_message(message, f"messages[{index}]") for index, message in enumerate(given.messages)]
    request = Request(
        model=given.model,
        input=Conversation(messages),
        sampling=given.sampling,
        n=given.n,
        max_tokens=given.max_completion_tokens or given.max_tokens,
        stop=given.stops,
        top_logprobs=given.top_logprobs if given.logprobs else None,
    )
    return Call(request, given.stream, partial(ChatEncoder, request, options, given.include_usage))


def _message(message: _Message, param: str) -> Message:
    if message.tool_calls:
        raise unsupported(f"{param}.tool_calls", "Tool calls are not supported here.")
    content = message.content
    if content is None and message.role != "assistant":
        raise invalid(f"{param}.content", f"a {message.role} message needs content")
    if isinstance(content, list):
        content = "\n".join(_text(part, f"{param}.content[{index}]") for index, part in enumerate(content))
    role = "system" if message.role == "developer" else message.role
    return Message(role, content or message.refusal or "", message.name)


def _text(part: _Part | str, param: str) -> str:
    if isinstance(part, str):
        return part
    if part.type not in ("text", "input_text", "output_text", "refusal"):
        raise unsupported(param, f"This model reads text only, and '{param}' is of type {part.type[:40]!r}.")
    text = part.refusal if part.type == "refusal" else part.text
    if text is None:
        raise invalid(param, "a text part needs 'text'")
    return text
