"""A backend that has an upstream do the generating, in an API that it has."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from hashlib import sha256
from itertools import count
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.json import decode
from msgspec.structs import replace

from tokenwire.core.backend import Generation
from tokenwire.core.errors import ApiError, ContextOverflow
from tokenwire.core.events import ChoiceFinished, Event, Failed, Started, Usage
from tokenwire.core.json import Json
from tokenwire.core.log import warn_once
from tokenwire.core.offload import checkpoint, offload
from tokenwire.core.record import warn
from tokenwire.core.request import Request
from tokenwire.core.response import Headers
from tokenwire.upstream.address import Address
from tokenwire.upstream.client import Outgoing, Reply, Upstream
from tokenwire.upstream.completion import log_findings
from tokenwire.upstream.headers import caller_of, credentials, for_translation
from tokenwire.upstream.translation import as_given
from tokenwire.upstream.translation.apis import UPSTREAM_APIS
from tokenwire.upstream.translation.cache import CallerCache, TranslationCache, last_question
from tokenwire.upstream.translation.chat_request import chat_body
from tokenwire.upstream.translation.failures import api_error, error_text, lower_limit, read_error
from tokenwire.upstream.translation.fallbacks import Negotiation
from tokenwire.upstream.translation.reading import Exchange, UpstreamEvents
from tokenwire.upstream.translation.writing import Recipient, conversation_of
from tokenwire.wire.values import dumps, whole_characters

# How long a 200 with no chunk yet may still become an error status. After that, the caller needs its pings.
FIRST_CHUNK_SECONDS = 5.0
# The lowest limit that every provider takes.
_COUNTING_TOKENS = 16
_BYTES_PER_TOKEN = 4
_BYTES_PER_ITEM = 256
_MOST_MESSAGES_SIZED = 20_000
_LATE_ERROR_SECONDS = 0.5
_MOST_TRIES_FOR_A_LIMIT = 6
_CANNOT_COUNT = (400, 404, 405, 422, 501)
_ISSUER_LENGTH = 12
_BETA_HEADERS = (b"anthropic-beta", b"openai-beta")


class _Count(Struct):
    input_tokens: Annotated[int, Meta(ge=0)]


class UpstreamBackend:
    """Translates one caller's request to the upstream's `api`, and the answer back.

    `headers` are the caller's, and `body_size` is what its body weighs for `offload`. Where the caller spoke `api`
    itself, its `fields` are given too, and go upstream as written. Their `messages`, if any, must be the request's.
    """

    def __init__(
        self,
        upstream: Upstream,
        cache: TranslationCache,
        model: str,
        headers: Headers,
        *,
        api: str = "chat",
        parse_markup: bool = False,
        body_size: int = 0,
        fields: Json | None = None,
    ) -> None:
        self.name = whole_characters(model)
        self._api = UPSTREAM_APIS[api]
        self._parse_markup = parse_markup
        self._body_size = body_size
        self._upstream = upstream
        self._issuer = sha256(f"{api} {upstream.address}".encode()).hexdigest()[:_ISSUER_LENGTH]
        self._headers = for_translation(headers, anthropic=self._api.anthropic)
        self._fields = fields
        if fields is not None:
            self._headers = [*self._headers, *(header for header in headers if header[0] in _BETA_HEADERS)]
        self._redact = partial(_redacted, upstream.address, credentials(self._headers))
        self._question = ""
        self._cache = CallerCache(cache, caller_of(headers), model)

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[Generation]:
        """Ask the upstream, and ask again after each refusal that a fallback or a lower limit may cure."""
        size = self._size(request)
        limit = self._own_limit(request)
        self._question = await offload(lambda: last_question(conversation_of(request).messages), size)
        negotiation = await offload(partial(self._negotiation, request, limit), size)
        for attempt in count():
            outgoing = partial(self._outgoing, self._api.path, negotiation.body)
            async with self._upstream.request(await offload(outgoing, size)) as reply:
                if reply.status == 200:
                    stream = await offload(partial(self._stream, request, negotiation.body, reply), size)
                    try:
                        first = await self._first_batch(reply, stream)
                        if stream.began or not (first and isinstance(first[0], Failed)):
                            self._learn(negotiation, succeeded=stream.began)
                            del negotiation, outgoing  # A conversation is large, and a stream is long.
                            async with aclosing(self._batches(reply, stream, first)) as batches:
                                yield batches
                            return
                    finally:
                        log_findings(stream.findings)
                    error = first[0].error
                    text = error_text({"message": error.message, "code": error.code, "param": error.param})
                else:
                    error, text = await self._refusal(reply)
            if limit and attempt < _MOST_TRIES_FOR_A_LIMIT and (lower := lower_limit(error, limit)):
                if not isinstance(error, ContextOverflow):
                    self._cache.keep_output_limit(lower)
                limit = lower
                negotiation = await offload(partial(self._negotiation, request, limit), size)
                continue
            fall_back = partial(negotiation.fall_back, error.status, text)
            if isinstance(error, ContextOverflow) or not await offload(fall_back, size + len(text)):
                raise error

    async def count_tokens(self, request: Request) -> int:
        """Have the upstream count. One that cannot is asked for a very short answer, whose usage tells."""
        if self._api.count_path and (counted := await self._counted(request, self._api.count_path)):
            return counted
        if (asked := conversation_of(request)).tool_choice == "required":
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
        return await offload(lambda: _estimate(chat_body(request, self._recipient())), self._size(request))

    async def _counted(self, request: Request, path: str) -> int | None:
        """The count from the upstream's own route. None if it lacks that, or refuses what a fallback may cure."""

        def outgoing() -> Outgoing:
            body = self._negotiation(replace(request, max_tokens=None), self._api.default_max_tokens).body
            return self._outgoing(path, {name: body[name] for name in self._api.counted_fields if name in body})

        async with self._upstream.request(await offload(outgoing, self._size(request))) as reply:
            if reply.status not in (200, *_CANNOT_COUNT):
                raise (await self._refusal(reply))[0]
            with suppress(ValueError, RecursionError):
                return decode(await reply.read_refusal(), type=_Count).input_tokens
        return None

    def _size(self, request: Request) -> int:
        """Weigh a request for `offload`. A stored conversation is not in the body, so its items count too."""
        asked = conversation_of(request)
        items = sum(1 + len(each.parts) + len(each.tool_calls) for each in asked.messages[:_MOST_MESSAGES_SIZED])
        return max((items + len(asked.tools)) * _BYTES_PER_ITEM, self._body_size)

    def _own_limit(self, request: Request) -> int | None:
        """The limit to send for a caller that set none, if the API requires one."""
        if request.max_tokens is not None or self._api.default_max_tokens is None:
            return None
        return self._cache.output_limit or self._api.default_max_tokens

    def _recipient(self) -> Recipient:
        return Recipient(self.name, self._issuer, self._cache.reasoning_field)

    def _negotiation(self, request: Request, own_limit: int | None) -> Negotiation:
        """Start from the body that has all that earlier requests taught about this upstream."""
        given = conversation_of(request)
        asked = replace(given, messages=self._cache.with_extras(given.messages))
        request = replace(request, input=asked, max_tokens=own_limit or request.max_tokens)
        body, fallbacks = self._api.write(request, self._recipient()), self._api.fallbacks(asked)
        if (fields := self._fields) is not None:
            body = as_given.with_settings(body, fields)
            # Only translation can put back what an upstream needs of its earlier answers, and the caller never got.
            if fields.get("messages") and not fields.get("functions") and asked == given:
                body = as_given.with_prompt(body, fields, self._issuer)
                fallbacks = as_given.MESSAGES_FALLBACKS if self._api.anthropic else fallbacks
        for fallback in fallbacks:
            if fallback.lasting and self._cache.needs_fallback(fallback.name):
                body = fallback.apply(body)
        return Negotiation(body, fallbacks)

    def _outgoing(self, path: str, body: Json) -> Outgoing:
        return Outgoing("POST", path, "", self._headers, dumps(body), anthropic=self._api.anthropic)

    def _stream(self, request: Request, body: Json, reply: Reply) -> UpstreamEvents:
        # A reader is a reference cycle, so it must not hold this backend, which holds the caller's body.
        read_error = partial(api_error, status=None, headers=reply.headers, redact=self._redact)
        return self._api.read(Exchange(request, body, read_error, self._issuer, self._parse_markup))

    def _learn(self, negotiation: Negotiation, *, succeeded: bool) -> None:
        for fallback in negotiation.applied:
            warn_once("Translation %s, after a refusal by the upstream.", fallback.name)
            if succeeded and fallback in negotiation.learned:
                self._cache.keep_fallback(fallback.name)

    async def _refusal(self, reply: Reply) -> tuple[ApiError, str]:
        """Read an error's body, as the caller is told it and as the text that fallbacks look at."""
        body = await reply.read_refusal()
        error = await offload(lambda: read_error(body, reply.status), len(body))
        return api_error(error, reply.status, reply.headers, self._redact), error_text(error)

    async def _first_batch(self, reply: Reply, stream: UpstreamEvents) -> list[Event]:
        """Read up to the first chunk or the end, but no longer than the caller can go without a ping."""
        deadline = asyncio.get_running_loop().time() + FIRST_CHUNK_SECONDS
        batch: list[Event] = []
        while not (stream.began or stream.ended or stream.holding):
            # Only the read is timed: a feed that was cut short would lose its bytes.
            if (piece := await _read_until(reply, deadline)) is None:
                break
            batch += await self._feed(stream, piece)
        return batch

    async def _batches(self, reply: Reply, stream: UpstreamEvents, first: list[Event]) -> AsyncGenerator[list[Event]]:
        # Most upstreams count the prompt only at their end.
        yield [Started(0), *first]
        deadline = None
        while not stream.ended:
            if stream.holding and deadline is None:
                # Only an error can follow now, and some servers leave the body open.
                deadline = asyncio.get_running_loop().time() + _LATE_ERROR_SECONDS
            piece = await (_read(reply) if deadline is None else _read_until(reply, deadline))
            if batch := await self._feed(stream, piece or b""):
                yield batch
        await reply.linger()

    async def _feed(self, stream: UpstreamEvents, piece: bytes | ApiError) -> list[Event]:
        size = stream.backlog + (len(piece) if isinstance(piece, bytes) else 0)
        return await offload(partial(self._take, stream, piece), size)

    def _take(self, stream: UpstreamEvents, piece: bytes | ApiError) -> list[Event]:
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
                    self._cache.keep_extra(extra, self._question)


def _redacted(address: Address, keys: list[bytes], text: str) -> str:
    return address.redact(text.encode(errors="replace"), keys).decode(errors="replace")


async def _read(reply: Reply) -> bytes | ApiError:
    try:
        return await reply.read()
    except ApiError as error:
        return error


async def _read_until(reply: Reply, deadline: float) -> bytes | ApiError | None:
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            return await _read(reply)
    return None


def _estimate(body: Json) -> int:
    """Guess a prompt's tokens from its size. Media are left out: the size of their encoding says nothing."""
    size = len(dumps(body.get("tools", ())))
    for message in body["messages"]:
        checkpoint()
        content = message["content"]
        text = [part.get("text", "") for part in content] if isinstance(content, list) else content
        size += len(dumps({**message, "content": text}))
    return size // _BYTES_PER_TOKEN
