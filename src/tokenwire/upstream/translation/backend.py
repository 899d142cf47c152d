"""A backend that has an upstream's chat completions do the generating."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

from msgspec.structs import replace

from tokenwire.core.answer import Answer
from tokenwire.core.backend import Generation
from tokenwire.core.errors import ApiError, ContextOverflow
from tokenwire.core.events import Event, Failed, Started
from tokenwire.core.json import Json
from tokenwire.core.record import warn
from tokenwire.core.request import Conversation, Request
from tokenwire.upstream.client import Outgoing, Reply, Upstream
from tokenwire.upstream.completion import enveloped, log_findings
from tokenwire.upstream.headers import Headers, credentials, for_translation
from tokenwire.upstream.translation.cache import Recollection, TranslationCache
from tokenwire.upstream.translation.chat_events import ChatEvents, report
from tokenwire.upstream.translation.chat_request import chat_body
from tokenwire.upstream.translation.failures import api_error
from tokenwire.upstream.translation.fallbacks import CONCESSIONS, NO_USAGE, Concession, called_for
from tokenwire.wire.values import dumps

# How long a 200 with no chunk yet may still become an error status. After that, the caller needs its pings.
FIRST_CHUNK_SECONDS = 5.0
# The lowest limit that every provider takes.
_COUNTING_TOKENS = 16
_BYTES_PER_TOKEN = 4


class UpstreamBackend:
    """Made for one request. `headers` are the caller's."""

    def __init__(self, upstream: Upstream, cache: TranslationCache, model: str, headers: Headers) -> None:
        self.name = model
        self._upstream = upstream
        self._headers = for_translation(headers)
        self._keys = credentials(self._headers)
        self._recalled = Recollection(cache, b"\n".join(self._keys), model)

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[Generation]:
        async with self._ask(chat_body(request, self.name, self._recalled)) as (reply, body):
            stream = ChatEvents(request, body, self._recalled, partial(self._error, reply))
            del body  # A conversation is large, and a stream is long.
            try:
                async with aclosing(_batches(reply, stream, await _first_batch(reply, stream))) as batches:
                    yield batches
            finally:
                log_findings(stream.findings)

    async def count_tokens(self, request: Request) -> int:
        """Chat completions cannot count. So this asks for a very short answer, and reads its usage."""
        if isinstance(asked := request.input, Conversation) and asked.tool_choice == "required":
            # Some servers report a forced call that is cut short as an error.
            asked = replace(asked, tool_choice="auto", named_tool=None)
        answer = Answer()
        async with self.generate(replace(request, input=asked, n=1, max_tokens=_COUNTING_TOKENS)) as generation:
            async for batch in generation:
                for event in batch:
                    answer.add(event)
        if answer.usage and answer.usage.prompt_tokens:
            return answer.usage.prompt_tokens
        report("estimates token counts from the prompt's size, because the upstream reports no usage")
        return _estimate(chat_body(request, self.name, self._recalled))

    @asynccontextmanager
    async def _ask(self, body: Json) -> AsyncIterator[tuple[Reply, Json]]:
        """A 200, and the body that got it. Each concession changes the body once, so the tries are few."""
        for known in CONCESSIONS:
            if self._recalled.has_conceded(known.name):
                body = known.apply(body)
        made: list[Concession] = []
        while True:
            async with self._upstream.request(
                Outgoing("POST", "/chat/completions", "", self._headers, dumps(body))
            ) as reply:
                if reply.status == 200:
                    self._note(made, body)
                    yield reply, body
                    return
                refusal = await reply.read_all()
            error = self._error(reply, json.loads(enveloped(refusal, reply.status))["error"], reply.status)
            if reply.status not in (400, 422) or isinstance(error, ContextOverflow):
                raise error
            named = called_for(refusal, body)
            made += named
            # Not every server names the field that it refuses, and this is the one that the caller did not ask for.
            if not named and (error.param or "stream_options" not in body):
                raise error
            for concession in named or [NO_USAGE]:
                body = concession.apply(body)

    def _note(self, made: list[Concession], body: Json) -> None:
        if "stream_options" not in body:
            report(f"{NO_USAGE.name}, after a refusal by the upstream")
        for concession in made:
            report(f"{concession.name}, after a refusal by the upstream")
            if concession.lasting:
                self._recalled.keep_concession(concession.name)

    def _error(self, reply: Reply, error: Json, status: int | None = None) -> ApiError:
        return api_error(error, status, reply.headers, self._redact)

    def _redact(self, text: str) -> str:
        return self._upstream.address.redact(text.encode(errors="replace"), self._keys).decode(errors="replace")


async def _next_batch(reply: Reply, stream: ChatEvents) -> list[Event]:
    try:
        batch = stream.feed(await reply.read())
    except ApiError as error:
        batch = stream.break_off(error)
    if batch and isinstance(batch[-1], Failed):
        # Its text stays out of the log: it may quote the caller's prompt.
        warn(f"The upstream's answer failed, or was cut short ({batch[-1].error.status}).")
    return batch


async def _first_batch(reply: Reply, stream: ChatEvents) -> list[Event]:
    batch: list[Event] = []
    with suppress(TimeoutError):
        async with asyncio.timeout(FIRST_CHUNK_SECONDS):
            while not (stream.began or stream.ended):
                batch += await _next_batch(reply, stream)
    if batch and isinstance(batch[0], Failed) and not stream.began:
        raise batch[0].error
    # Chat completions count the prompt only at their end.
    return [Started(0), *batch]


async def _batches(reply: Reply, stream: ChatEvents, first: list[Event]) -> AsyncGenerator[list[Event]]:
    yield first
    while not stream.ended:
        if batch := await _next_batch(reply, stream):
            yield batch
    await reply.linger()


def _estimate(body: Json) -> int:
    """Attachments are left out: the size of their encoding says nothing of their tokens."""
    messages = [
        {**message, "content": [part.get("text", "") for part in content]}
        if isinstance(content := message["content"], list)
        else message
        for message in body["messages"]
    ]
    return len(dumps([*messages, *body.get("tools", ())])) // _BYTES_PER_TOKEN
