"""Responses that are generated while their client polls, streams or is away."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import TypeVar

from tokenwire.core.backend import Backend
from tokenwire.core.errors import CANCELLED, ApiError
from tokenwire.core.events import Event, Failed
from tokenwire.core.log import log
from tokenwire.core.offload import in_thread
from tokenwire.core.record import current
from tokenwire.core.request import Request
from tokenwire.core.response import Response, Whole, json_response
from tokenwire.dialects.base import ParsedRequest
from tokenwire.dialects.responses.encode import ResponseEncoder
from tokenwire.server.http.failures import internal_error
from tokenwire.server.http.router import Call
from tokenwire.server.kept import KeptStream, KeptStreams, Name, name_for
from tokenwire.server.response_store import ResponseStore
from tokenwire.server.routes.generate import Answering

# How long a finished response can be streamed again.
EVENTS_SECONDS = 600.0
# A model that refuses the request within this time gives an HTTP error. After it, the response fails.
ADMISSION_SECONDS = 1.0

T = TypeVar("T")


class Background:
    """The background responses of one server."""

    def __init__(self, streams: KeptStreams, has_fallback: Callable[[Call], bool]) -> None:
        self._streams = streams
        self._has_fallback = has_fallback
        self._runs: dict[Name, Run] = {}

    def running(self, call: Call, response_id: str) -> "Run | None":
        return self._runs.get(_name(call, response_id))

    def events(self, call: Call, response_id: str) -> KeptStream | None:
        return self._streams.named.get(_name(call, response_id))

    @asynccontextmanager
    async def start(
        self, call: Call, parsed: ParsedRequest, encoder: ResponseEncoder, backend: Backend, store: ResponseStore
    ) -> AsyncIterator[Response]:
        """Answer with the queued response or its stream. From then on, a disconnect cancels nothing."""
        queued, name = encoder.response, _name(call, encoder.response["id"])
        opening = await call.body.offload(lambda: encoder.stream([]))
        kept = KeptStream(self._streams, name, EVENTS_SECONDS, needs_reader=False)
        kept.open(200, (), events=True)
        kept.add(opening)
        run = self._runs[name] = Run(call, encoder, store)
        work = call.outlive(run.generate(backend, parsed.request, kept))

        def ended(_: object) -> None:
            del self._runs[name]
            kept.end(cut=work.cancelled())
            run.release()

        work.add_done_callback(ended)
        try:
            # Only a refusal lets an alias try its next model.
            await run.accept(None if self._has_fallback(call) else ADMISSION_SECONDS)
        except BaseException:
            work.cancel()
            kept.forget()
            raise
        if parsed.streamed:
            async with kept.read(0) as stream:
                yield stream
        else:
            yield await call.body.offload(lambda: json_response(queued))


class Run:
    """One background response, from its admission until it is stored."""

    def __init__(self, call: Call, encoder: ResponseEncoder, store: ResponseStore) -> None:
        self._call = call
        self._encoder = encoder
        self._store = store
        self._admitted, self._accepted, self._stored = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._refusal: ApiError | None = None
        self._cancelled = False
        self._wait: asyncio.Timeout | None = None
        self._unlock: Callable[[], None] | None = None

    async def accept(self, patience: float | None) -> None:
        """Raise the model's refusal if it comes in time, and otherwise store the response as begun."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._admitted.wait(), patience)
        if self._refusal:
            raise self._refusal
        encoder, self._unlock = self._encoder, self._store.lock(self._encoder.response["id"])
        await self._store.begin(encoder.response, encoder.context.earlier, encoder.context.inputs)
        self._accepted.set()

    async def generate(self, backend: Backend, request: Request, kept: KeptStream) -> None:
        async with aclosing(self._batches(backend, request)) as batches:
            answering = Answering(batches, self._encoder, self._keep, size=len(self._call.body.data))
            async with aclosing(answering.pieces()) as pieces:
                async for piece in pieces:
                    kept.add(piece.data)
        if self._encoder.response["status"] == "cancelled":
            current().error = None

    async def progress(self) -> Whole | None:
        """The response so far. None once it has ended, and the store has it."""

        def encode() -> Whole | None:
            return json_response(response) if (response := self._encoder.progress()) else None

        if not (whole := await in_thread(encode, self._call.body.weight)):
            await self._stored.wait()
        return whole

    async def cancel(self) -> None:
        """Returns when the store has the response, which may have ended by itself first."""
        self._cancelled = True
        if self._wait and not self._wait.expired():
            self._wait.reschedule(0)
        await self._stored.wait()

    def release(self) -> None:
        """From now on, what the store says of the response is final."""
        if self._unlock:
            self._unlock()
        self._unlock = None
        self._stored.set()

    async def _keep(self) -> None:
        await self._store.finish(self._encoder.response)
        self.release()

    async def _batches(self, backend: Backend, request: Request) -> AsyncGenerator[list[Event]]:
        """The model's events. A late refusal or a cancellation is the failure that ends them."""
        try:
            async with AsyncExitStack() as stack:
                generation = await self._unless_cancelled(lambda: stack.enter_async_context(backend.generate(request)))
                await self._wait_until_accepted()
                while batch := await self._unless_cancelled(lambda: anext(generation, None)):
                    yield batch
        except ApiError as error:
            self._refusal = error.with_traceback(None)
            error.__context__ = None  # Like the traceback, its frames would form a cycle that holds the body.
        except Exception:
            log.exception("A background response failed")
            self._refusal = internal_error()
        if self._refusal and not self._stored.is_set():
            await self._wait_until_accepted()
            yield [Failed(self._refusal)]

    async def _wait_until_accepted(self) -> None:
        self._admitted.set()
        await self._accepted.wait()

    async def _unless_cancelled(self, step: Callable[[], Awaitable[T]]) -> T:
        """Only a wait for the model is interrupted, so the encoder and the store are never left half way."""
        if not self._cancelled:
            try:
                async with asyncio.timeout(None) as self._wait:
                    return await step()
            except TimeoutError:
                if not self._cancelled:
                    raise
            finally:
                self._wait = None
        raise ApiError("The response was cancelled.", code=CANCELLED)


def _name(call: Call, response_id: str) -> Name:
    return name_for(call, f"response {response_id}")
