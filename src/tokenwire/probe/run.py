"""The table of probes, and one run through it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenwire.core.errors import SetupError
from tokenwire.probe import answers, transport
from tokenwire.probe.apis import APIS, CHAT, MESSAGES, RESPONSES, ProbedApi
from tokenwire.probe.discovery import Refusal, first_model, warm_up
from tokenwire.probe.endpoint import Endpoint
from tokenwire.probe.report import Outcome
from tokenwire.probe.subject import Skip, Subject
from tokenwire.upstream.address import Address
from tokenwire.upstream.client import Upstream


class Probe(NamedTuple):
    name: str
    run: Callable[[Subject], Awaitable[None]]
    apis: tuple[ProbedApi, ...] = (CHAT, RESPONSES, MESSAGES)
    needs_chat: bool = True


PROBES = (
    Probe("shape", answers.shape),
    Probe("usage", answers.usage, (CHAT, RESPONSES)),
    Probe("non-stream", answers.stream_against_whole),
    Probe("legacy", answers.legacy, (CHAT,), needs_chat=False),
    Probe("tools", answers.forced_tool),
    Probe("n", answers.several_choices, (CHAT,)),
    Probe("logprobs", answers.logprobs, (CHAT,)),
    Probe("stop", answers.stop_string, (CHAT, MESSAGES)),
    Probe("characters", answers.split_characters),
    Probe("errors", transport.error_envelopes),
    Probe("writes", transport.whole_writes),
    Probe("buffering", transport.buffering),
)


@dataclass
class Run:
    model: str
    outcomes: list[Outcome] = field(default_factory=list)
    probed: list[str] = field(default_factory=list)
    """The APIs that answered."""
    refusals: dict[str, Refusal] = field(default_factory=dict)
    stopped: str | None = None
    """Why the last probes could not run, if they could not."""


def probe(address: Address, model: str | None, timeout_s: float, apis: Sequence[str], needed: str | None) -> Run:
    """Probe those of `apis` that the endpoint has. It must have one of them, and the `needed` one."""
    return asyncio.run(_probe(address, model, timeout_s, apis, needed))


async def _probe(address: Address, model: str | None, timeout_s: float, apis: Sequence[str], needed: str | None) -> Run:
    # Some servers drop a reused connection after a stream.
    async with Upstream(address, timeout_s, reuse_connections=False) as upstream:
        endpoint = Endpoint(upstream, timeout_s)
        run = Run(model or await first_model(endpoint))
        for name in sorted(apis, key=lambda name: name != needed):
            subject = Subject(endpoint, run.model, APIS[name], key_header=not run.probed)  # First what has worked.
            try:
                refusal = Refusal("not reached", absent=False) if run.stopped else await warm_up(subject)
            except SetupError as error:
                if not run.probed:
                    raise
                run.stopped, refusal = str(error), Refusal("the run stopped here", absent=False)
            if refusal is None:
                await _probe_api(subject, run)
            elif name == needed:
                raise SetupError(refusal.reason)
            else:
                run.refusals[name] = refusal
    if not run.probed:
        raise SetupError(min(run.refusals.values(), key=lambda refusal: refusal.absent).reason)
    run.outcomes += [Outcome(name, [], each.reason) for name, each in run.refusals.items() if not each.absent]
    return run


async def _probe_api(subject: Subject, run: Run) -> None:
    run.probed.append(subject.api.name)
    for row in PROBES:
        if subject.api not in row.apis:
            continue
        name = row.name if subject.api is CHAT else f"{subject.api.name}-{row.name}"
        subject.found = []
        skipped = "not reached" if run.stopped else subject.no_chat if row.needs_chat else None
        try:
            if not skipped:
                await row.run(subject)
        except Skip as reason:
            skipped = str(reason)
        except SetupError as error:
            run.stopped, skipped = str(error), "the run stopped here"
        run.outcomes.append(Outcome(name, subject.found, skipped))
