"""The table of probes, and one run through it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from tokenwire.core.errors import SetupError
from tokenwire.probe import answers, transport
from tokenwire.probe.endpoint import Endpoint, RecordedReply
from tokenwire.probe.report import Outcome
from tokenwire.probe.subject import Skip, Subject, dig
from tokenwire.upstream.address import Address
from tokenwire.upstream.client import Upstream
from tokenwire.wire.values import excerpt


class Probe(NamedTuple):
    name: str
    run: Callable[[Subject], Awaitable[None]]
    needs_chat: bool = True


PROBES = (
    Probe("shape", answers.shape),
    Probe("usage", answers.usage),
    Probe("non-stream", answers.stream_against_whole),
    Probe("legacy", answers.legacy, needs_chat=False),
    Probe("tools", answers.forced_tool),
    Probe("n", answers.several_choices),
    Probe("logprobs", answers.logprobs),
    Probe("stop", answers.stop_string),
    Probe("characters", answers.split_characters),
    Probe("errors", transport.error_envelopes),
    Probe("writes", transport.whole_writes),
    Probe("buffering", transport.buffering),
)


class Run(NamedTuple):
    model: str
    outcomes: list[Outcome]
    stopped: str | None
    """Why the last probes could not run, if they could not."""


def probe(address: Address, model: str | None, timeout_s: float) -> Run:
    return asyncio.run(_probe(address, model, timeout_s))


async def _probe(address: Address, model: str | None, timeout_s: float) -> Run:
    # Some servers drop a reused connection after a stream.
    async with Upstream(address, timeout_s, reuse_connections=False) as upstream:
        endpoint = Endpoint(upstream, timeout_s)
        subject = Subject(endpoint, model or await first_model(endpoint))
        no_chat = await _warm_up(subject)
        outcomes, stopped = [], None
        for row in PROBES:
            skipped = "not reached" if stopped else no_chat if row.needs_chat else None
            try:
                outcomes.append(Outcome(row.name, [], skipped) if skipped else await _outcome(row, subject))
            except SetupError as error:
                stopped = str(error)
                outcomes.append(Outcome(row.name, subject.found, "the run stopped here"))
        return Run(subject.model, outcomes, stopped)


async def _outcome(row: Probe, subject: Subject) -> Outcome:
    subject.found = []
    try:
        await row.run(subject)
    except Skip as reason:
        return Outcome(row.name, subject.found, str(reason))
    return Outcome(row.name, subject.found)


async def first_model(endpoint: Endpoint) -> str:
    """The first model that the server lists. One that is known not to chat is the last choice."""
    reply = await endpoint.send("/models")
    listed = dig(reply.json(), "data")
    chatting = [each for each in listed if dig(each, "chat") is not False] if isinstance(listed, list) else []
    model = dig(chatting or listed, 0, "id")
    if reply.status == 200 and isinstance(model, str) and model:
        return model
    problem = "lists no model" if reply.status == 200 else f"answered {reply.describe().rstrip('.')}"
    raise SetupError(f"{endpoint.address}/models {problem}. Check the URL, or give --model.")


async def _warm_up(subject: Subject) -> str | None:
    """Load the model and learn which spelling of a request it takes. Returns the reason, if it has no chat."""
    reply = await subject.send(subject.chat(stream=True))
    while _adapt(subject, reply):
        reply = await subject.send(subject.chat(stream=True))
    if reply.status == 200:
        # A web page, or an error sent as a 200.
        if not reply.dropped and b'"choices"' not in reply.body:
            raise SetupError(f"{subject.endpoint.address} does not answer with completions: {excerpt(reply.body)!r}")
        return None
    if reply.status in (400, 404, 405, 501) and (await subject.send(subject.legacy())).status == 200:
        return f"chat is refused with {reply.describe()}"
    raise SetupError(f"{subject.endpoint.address} would not run {excerpt(subject.model)!r}: {reply.describe()}")


def _adapt(subject: Subject, reply: RecordedReply) -> bool:
    if reply.status not in (400, 422):
        return False
    if subject.limit_field == "max_tokens" and (b"max_tokens" in reply.body or b"max_completion_tokens" in reply.body):
        subject.limit_field = "max_completion_tokens"
    elif subject.greedy and b"temperature" in reply.body:
        subject.greedy = False
    else:
        return False
    return True
