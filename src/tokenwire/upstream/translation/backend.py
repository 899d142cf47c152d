"""A backend that has an upstream's chat completions do the generating."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial

from msgspec.structs import replace

from tokenwire.core.backend import Generation
from tokenwire.core.errors import ApiError, ContextOverflow
from tokenwire.core.events import ChoiceFinished, Event, Failed, Started, Usage
from tokenwire.core.json import Json
from tokenwire.core.log import warn_once
from tokenwire.core.offload import checkpoint, offload
from tokenwire.core.record import warn
from tokenwire.core.request import Conversation, MediaPart, Request
from tokenwire.core.response import Headers
from tokenwire.upstream.client import Outgoing, Reply, Upstream
from tokenwire.upstream.completion import log_findings
from tokenwire.upstream.headers import credentials, for_translation
from tokenwire.upstream.translation.cache import CallerCache, TranslationCache
from tokenwire.upstream.translation.chat_events import ChatEvents
from tokenwire.upstream.translation.chat_request import chat_body
from tokenwire.upstream.translation.failures import api_error, error_text, read_error
from tokenwire.upstream.translation.fallbacks import FALLBACKS, FALLBACKS_FOR_A_TEXT_QUESTION, Negotiation
from tokenwire.wire.values import dumps

# How long a 200 with no chunk yet may still become an error status. After that, the caller needs its pings.
FIRST_CHUNK_SECONDS = 5.0
# The lowest limit that every provider takes.
_COUNTING_TOKENS = 16
_BYTES_PER_TOKEN = 4
_BYTES_PER_ITEM = 256
_MOST_MESSAGES_SIZED = 20_000


class UpstreamBackend:
    """Translates one caller's request to a chat completion, and the answer back. `headers` are the caller's."""

    def __init__(
        self,
        upstream: Upstream,
        cache: TranslationCache,
        model: str,
        headers: Headers,
        *,
        api: str = "chat",
        parse_markup: bool = False,
    ) -> None:
        self.name = model
        self._api = api
        self._parse_markup = parse_markup
        self._upstream = upstream
        self._headers = for_translation(headers)
        self._keys = credentials(self._headers)
        self._cache = CallerCache(cache, b"\n".join(self._keys), model)

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[Generation]:
        """Ask the upstream, and ask again after each refusal that a fallback may cure."""
        size = _size(request)
        negotiation = await offload(partial(self._negotiation, request), size)
        while True:
            async with self._upstream.request(await offload(partial(self._outgoing, negotiation.body), size)) as reply:
                if reply.status == 200:
                    read = partial(self._error, reply, None)
                    stream = await offload(partial(ChatEvents, request, negotiation.body, read), size)
                    try:
                        first = await self._first_batch(reply, stream)
                        if stream.began or not (first and isinstance(first[0], Failed)):
                            self._learn(negotiation, succeeded=stream.began)
                            del negotiation  # A conversation is large, and a stream is long.
                            async with aclosing(self._batches(reply, stream, first)) as batches:
                                yield batches
                            return
                    finally:
                        log_findings(stream.findings)
                    error = first[0].error
                    text = error_text({"message": error.message, "code": error.code, "param": error.param})
                else:
                    error, text = await self._refusal(reply)
            fall_back = partial(negotiation.fall_back, error.status, text)
            if isinstance(error, ContextOverflow) or not await offload(fall_back, size + len(text)):
                raise error

    async def count_tokens(self, request: Request) -> int:
        """Ask for a very short answer and read its usage, since chat completions cannot count."""
        if isinstance(asked := request.input, Conversation) and asked.tool_choice == "required":
            # Some servers report a forced call that is cut short as an error.
            asked = replace(asked, tool_choice="auto", named_tool=None)
        async with self.generate(replace(request, input=asked, n=1, max_tokens=_COUNTING_TOKENS)) as generation:
            async for batch in generation:
                last = batch[-1]
        if isinstance(last, Failed):
            raise last.error
        if isinstance(last, Usage) and last.prompt_tokens:
            return last.prompt_tokens
        warn_once("Translation estimates token counts from the prompt's size, because the upstream reports no usage.")
        return await offload(lambda: _estimate(self._body(request)), _size(request))

    def _negotiation(self, request: Request) -> Negotiation:
        messages = request.input.messages if isinstance(request.input, Conversation) else []
        asks_of_media = any(isinstance(part, MediaPart) and part.param for each in messages for part in each.parts)
        return Negotiation(self._body(request), FALLBACKS if asks_of_media else FALLBACKS_FOR_A_TEXT_QUESTION)

    def _body(self, request: Request) -> Json:
        """The chat request, with all that earlier ones taught about this upstream."""
        if isinstance(asked := request.input, Conversation):
            request = replace(request, input=replace(asked, messages=self._cache.with_extras(asked.messages)))
        body = chat_body(request, self.name, self._cache.reasoning_field)
        for fallback in FALLBACKS:
            if fallback.lasting and self._cache.needs_fallback(fallback.name):
                body = fallback.apply(body)
        return body

    def _outgoing(self, body: Json) -> Outgoing:
        return Outgoing("POST", "/chat/completions", "", self._headers, dumps(body))

    def _learn(self, negotiation: Negotiation, *, succeeded: bool) -> None:
        for fallback in negotiation.applied:
            warn_once("Translation %s, after a refusal by the upstream.", fallback.name)
            if succeeded and fallback in negotiation.learned:
                self._cache.keep_fallback(fallback.name)

    async def _refusal(self, reply: Reply) -> tuple[ApiError, str]:
        """Read an error's body, as the caller is told it and as the text that fallbacks look at."""
        body = await reply.read_refusal()
        error = await offload(lambda: read_error(body, reply.status), len(body))
        return self._error(reply, reply.status, error), error_text(error)

    def _error(self, reply: Reply, status: int | None, error: Json) -> ApiError:
        return api_error(error, status, reply.headers, self._redact)

    def _redact(self, text: str) -> str:
        return self._upstream.address.redact(text.encode(errors="replace"), self._keys).decode(errors="replace")

    async def _first_batch(self, reply: Reply, stream: ChatEvents) -> list[Event]:
        """Read up to the first chunk or the end, but no longer than the caller can go without a ping."""
        deadline = asyncio.get_running_loop().time() + FIRST_CHUNK_SECONDS
        batch: list[Event] = []
        while not (stream.began or stream.ended):
            try:
                # Only the read is timed: a feed that was cut short would lose its bytes.
                async with asyncio.timeout_at(deadline):
                    piece = await _read(reply)
            except TimeoutError:
                break
            batch += await self._feed(stream, piece)
        return batch

    async def _batches(self, reply: Reply, stream: ChatEvents, first: list[Event]) -> AsyncGenerator[list[Event]]:
        # Chat completions count the prompt only at their end.
        yield [Started(0), *first]
        while not stream.ended:
            if batch := await self._feed(stream, await _read(reply)):
                yield batch
        await reply.linger()

    async def _feed(self, stream: ChatEvents, piece: bytes | ApiError) -> list[Event]:
        size = stream.backlog + (len(piece) if isinstance(piece, bytes) else 0)
        return await offload(partial(self._take, stream, piece), size)

    def _take(self, stream: ChatEvents, piece: bytes | ApiError) -> list[Event]:
        batch = stream.feed(piece) if isinstance(piece, bytes) else stream.break_off(piece)
        if stream.ended:
            self._remember(batch, stream.reasoning_field)
            if isinstance(batch[-1], Failed):
                # Its text stays out of the log: it may quote the caller's prompt.
                warn(f"The upstream's answer failed, or was cut short ({batch[-1].error.status}).")
        return batch

    def _remember(self, last_batch: list[Event], reasoning_field: str | None) -> None:
        if reasoning_field:
            self._cache.keep_reasoning_field(reasoning_field)
        for event in last_batch:
            if isinstance(event, ChoiceFinished | Failed):
                for extra in event.call_extras:
                    self._cache.keep_extra(extra)


async def _read(reply: Reply) -> bytes | ApiError:
    try:
        return await reply.read()
    except ApiError as error:
        return error


def _size(request: Request) -> int:
    """Weigh a request for `offload`. Translating it takes time by the message, part and call, and not by the byte."""
    if not isinstance(asked := request.input, Conversation):
        return 0
    items = sum(1 + len(each.parts) + len(each.tool_calls) for each in asked.messages[:_MOST_MESSAGES_SIZED])
    return (items + len(asked.tools)) * _BYTES_PER_ITEM


def _estimate(body: Json) -> int:
    """Guess a prompt's tokens from its size. Media are left out: the size of their encoding says nothing."""
    size = len(dumps(body.get("tools", ())))
    for message in body["messages"]:
        checkpoint()
        content = message["content"]
        text = [part.get("text", "") for part in content] if isinstance(content, list) else content
        size += len(dumps({**message, "content": text}))
    return size // _BYTES_PER_TOKEN
