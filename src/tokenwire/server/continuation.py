"""Continuing an answer on an alias's next model, by prefill, when its own model fails in the middle of the text.

The seam is made in events, below the caller's encoder, which thus writes one stream and stores one response. So an
alias that continues translates even for an upstream that has the caller's API.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from msgspec.structs import replace

from tokenwire.core.backend import Backend, Generation
from tokenwire.core.errors import ApiError
from tokenwire.core.events import Event, Failed
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.core.record import current, warn
from tokenwire.core.request import Request
from tokenwire.core.response import Response
from tokenwire.dialects.body import typed
from tokenwire.dialects.parameters import SamplingParameters, stated_sampling
from tokenwire.server.http.router import Call, Opening
from tokenwire.server.lineup import Attempt, Lineup, calls_for_another
from tokenwire.server.seam import NotContinued
from tokenwire.server.targets import Operation, Target, UpstreamTarget
from tokenwire.server.transcript import Transcript, can_be_continued, with_prefill
from tokenwire.upstream.completion import wants_stream
from tokenwire.upstream.translation.fallbacks import omit
from tokenwire.upstream.translation.writing import conversation_of

_CALLERS_TOOLS = (None, "function", "custom", "namespace")
# The thinking is over once the text has begun, and Messages refuses it beside a prefill.
_ABOUT_THINKING = ("thinking", "context_management", "output_config", "reasoning", "reasoning_effort")


class _BetterRelayed(Exception):
    """Translation would gain this request nothing."""


@asynccontextmanager
async def open_continued(attempt: Attempt, lineup: Lineup, call: Call, operation: Operation) -> AsyncIterator[Response]:
    """Open the attempt's target so that the rest of the lineup can take its answer over.

    What translation cannot carry is still relayed to an upstream that has its API, and is not continued.
    """
    target, serve, fields = attempt.target, operation.serve, call.body.require_fields()
    relays = target.relays(operation.api)
    # A conversation in the other two APIs holds ids and signatures, so all of its turns must take the same way.
    may_relay = relays and operation.api == "chat"
    continuing: _Continuing | None = None

    def serve_continuing(call: Call, fields: Json, backend: Backend) -> Opening:
        nonlocal continuing
        assert serve
        continuing = _Continuing(backend, attempt, lineup, call, operation, may_relay=may_relay)
        return serve(call, fields, continuing)

    async with AsyncExitStack() as stack:
        response = None
        lossy = relays and await call.body.offload(lambda: _needs_its_vendor(fields))
        if serve and operation.api != "other" and not lossy:
            try:
                opening = target.served(call, operation._replace(serve=serve_continuing))
                response = await stack.enter_async_context(opening)
            except (ApiError, _BetterRelayed):
                if not relays or (continuing and continuing.asked):
                    raise
        yield response or await stack.enter_async_context(target.open(call, operation))


def _needs_its_vendor(fields: Json) -> bool:
    """Whether a request asks for what events cannot carry: a hosted tool, a tool's grammar, citations, compaction."""
    for each in _within([fields.get("tools"), fields.get("messages"), fields.get("context_management")]):
        match each:
            case {"citations": {"enabled": True}} | {"type": "custom", "format": {"type": "grammar"}}:
                return True
            case {"type": str(kind)} if kind.startswith("compact_"):
                return True
    tools = given if isinstance(given := fields.get("tools"), list) else []
    kinds = (tool.get("type") for tool in tools if isinstance(tool, dict))
    return bool(fields.get("mcp_servers")) or any(kind not in _CALLERS_TOOLS for kind in kinds)


def _within(values: list[object]) -> Iterator[Json]:
    """The objects among the values, with the blocks, tools and edits that they hold."""
    while values:
        checkpoint()
        if isinstance(value := values.pop(), list):
            values += value
        elif isinstance(value, dict):
            yield value
            values += map(value.get, ("content", "tools", "edits"))


class _Continuing:
    """A backend whose streamed generation goes on through the lineup's models as each one fails."""

    def __init__(
        self,
        first: Backend,
        attempt: Attempt,
        lineup: Lineup,
        call: Call,
        operation: Operation,
        *,
        may_relay: bool,
    ) -> None:
        self.name = first.name
        self.asked = False
        """The request was understood, and has gone to the first model."""
        self._first = first
        self._attempt = attempt
        self._lineup = lineup
        self._call = call
        self._api = operation.api
        fields = call.body.require_fields()
        self._background = operation.api == "responses" and fields.get("background") is True
        """Its response is stored before its first event is read, and can be streamed at any time."""
        self._streamed = self._background or wants_stream(fields, "")
        self._may_relay = may_relay
        self._present = AsyncExitStack()
        """Holds the generation of the model that is writing."""

    async def count_tokens(self, request: Request) -> int:
        self.asked = True
        return await self._first.count_tokens(request)

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[Generation]:
        # Nothing of a whole answer has been sent when it fails, so the next model writes it anew.
        has_successor = any(target.takes_prefill for target in self._lineup.left)
        continues = self._streamed and has_successor and can_be_continued(request)
        if self._may_relay and not continues:
            raise _BetterRelayed
        self.asked = True
        async with self._present:
            generation = await self._present.enter_async_context(self._first.generate(request))
            if not continues:
                yield generation
                return
            async with aclosing(self._batches(request, generation)) as batches:
                yield batches

    async def _batches(self, request: Request, generation: Generation) -> AsyncGenerator[list[Event]]:
        transcript = Transcript(request.stop, has_tools=bool(conversation_of(request).callable_tools))
        original = None
        while not transcript.ended:
            events, failure = transcript.add(await anext(generation))
            if original and transcript.successor is None:
                self._note_takeover(transcript)
            if failure is None:
                if events:
                    yield events
                continue
            self._attempt.end(failure.error)
            original, name = original or failure.error, self._attempt.target.name
            # While nothing has been sent, failover has the next model write the whole answer.
            committed = self._lineup.committed or self._background
            if committed and (transcript.successor or _is_mishap(failure.error)) and transcript.can_go_on:
                if events:
                    yield events
                if isinstance(failure.error, NotContinued):
                    warn(f"{name} began a new answer instead of continuing.")
                else:
                    warn(f"{name} failed in mid-answer with status {failure.error.status}.")
                if following := await self._next_generation(request, transcript):
                    generation = following
                    continue
                events = []
            yield [*events, *transcript.fail(Failed(original, failure.call_extras))]

    def _note_takeover(self, transcript: Transcript) -> None:
        record, name = current(), self._attempt.target.name
        if transcript.continued_by[-1:] == [name] and record.model != name:
            self._attempt.answered()
            record.continued_from.append(record.model)
            record.model = name

    async def _next_generation(self, request: Request, transcript: Transcript) -> Generation | None:
        """Close the generation that failed, and open that of the first model that takes the text as a prefill."""
        await self._present.aclose()
        while attempt := self._lineup.take(lambda target: target.takes_prefill):
            self._attempt = self._present.enter_context(attempt)
            try:
                return await self._continue_on(attempt.target, request, transcript)
            except ApiError as error:
                attempt.end(error)
                warn(f"{attempt.target.name} refused to continue with status {error.status}.")
        return None

    async def _continue_on(self, target: Target, request: Request, transcript: Transcript) -> Generation:
        """The answer keeps its limit and its stop strings. Its sampling has the new model's defaults."""
        fields = self._call.body.require_fields()
        fields = omit(fields | target.defaults.missing_from(fields, self._call.route.path), _ABOUT_THINKING)
        conversation = replace(conversation_of(request), reasoning_effort=None)
        sampling, stated = typed(fields, SamplingParameters).sampling, stated_sampling(fields)
        plain = replace(request, input=conversation, sampling=sampling, stated=stated, prediction=None)
        # Messages refuses a prefill that ends in white space, and many servers' templates trim it. A local model
        # keeps line breaks, but a space belongs to the token that follows it.
        prefill = transcript.text.rstrip(None if isinstance(target, UpstreamTarget) else " ")
        prefilled, counts = replace(plain, input=with_prefill(conversation, prefill)), None
        if isinstance(target, UpstreamTarget):
            api = target.prefill_api
            assert api
            settings = omit(fields, ("messages",)) if api == self._api else None
            backend: Backend = target.translating(self._call, api, settings)
        else:
            backend = target.backend
            total = await backend.count_tokens(prefilled)
            counts = total, max(total - await backend.count_tokens(plain), 0)
        transcript.hand_over(target.name, prefill, counts)
        if (limit := request.max_tokens) is not None and transcript.earlier_tokens >= limit:
            return _only(transcript.ending_at(limit))
        left = target.defaults.max_tokens if limit is None else limit - transcript.earlier_tokens
        return await self._present.enter_async_context(backend.generate(replace(prefilled, max_tokens=left)))


def _is_mishap(error: ApiError) -> bool:
    """Whether the model broke off, and neither the request nor its client is the cause."""
    return calls_for_another(error) and error.code not in ("answer_too_large", "slow_reader")


async def _only(batch: list[Event]) -> Generation:
    yield batch
