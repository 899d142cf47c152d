"""The model under test: how to ask it, with every answer passed through the wire rules."""

from dataclasses import dataclass, field
from typing import Any

from tokenwire.core.json import Json
from tokenwire.probe import rules
from tokenwire.probe.endpoint import Endpoint, RecordedReply, parsed
from tokenwire.wire.api import accumulate, check
from tokenwire.wire.chat.answer import repair_answer
from tokenwire.wire.errors import StreamError
from tokenwire.wire.findings import Finding, Findings
from tokenwire.wire.rules import Rule
from tokenwire.wire.values import TooLarge, dumps

CHAT, LEGACY = "/chat/completions", "/completions"
# Any model runs into the token limit on this one, so two answers to it can be compared.
STORY = "Tell a long story about a lighthouse keeper."


class Skip(Exception):
    """A probe can reach no verdict. The message says why."""


class ProbeRefused(Skip):
    """The server turned a request down, as it may."""


def dig(value: Any, *path: str | int) -> Any:
    """The value at a path, or None wherever foreign JSON has another shape."""
    for step in path:
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and step < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


@dataclass(frozen=True)
class ProbeAnswer:
    reply: RecordedReply
    whole: Json
    """In the non-streamed shape, however it came."""

    def choice(self, *path: str | int) -> Any:
        return dig(self.whole, "choices", 0, *path)

    @property
    def finish(self) -> Any:
        return self.choice("finish_reason")

    def text(self) -> str:
        text = self.choice("message", "content")
        if isinstance(text, str) and text.strip() and not text.lstrip().startswith(("<think>", "[THINK]")):
            return text
        if self.finish == "length":
            raise Skip("the model spent its tokens thinking")
        raise Skip("the model gave no text")


@dataclass
class Subject:
    endpoint: Endpoint
    model: str
    limit_field: str = "max_tokens"
    greedy: bool = True
    found: list[Finding] = field(default_factory=list)

    def note(self, rule: Rule, actual: object, event: int | None = None) -> None:
        findings = Findings()
        findings.position = event
        findings.note(rule, actual)
        self.found += findings.list()

    def chat(self, text: str = STORY, tokens: int = 16, **fields: Any) -> Json:
        messages = [{"role": "user", "content": text}]
        return self._request({"messages": messages, self.limit_field: tokens, **fields})

    def legacy(self) -> Json:
        return self._request({"prompt": "Once upon a time", "max_tokens": 8})

    def _request(self, fields: Json) -> Json:
        return {"model": self.model, **({"temperature": 0} if self.greedy else {}), **fields}

    async def send(self, request: Json) -> RecordedReply:
        return await self.endpoint.send(LEGACY if "prompt" in request else CHAT, dumps(request))

    async def _accepted(self, request: Json) -> RecordedReply:
        reply = await self.send(request)
        if 400 <= reply.status < 500 or reply.status == 501:
            raise ProbeRefused(f"refused with {reply.describe()}")
        if reply.status != 200:
            self.note(rules.REQUEST_FAILED, reply.describe())
            raise Skip(f"the request failed with HTTP {reply.status}")
        if reply.dropped:
            self.note(rules.CONNECTION_DROPPED, f"the connection closed after {len(reply.body)} bytes")
            raise Skip("the connection was dropped")
        return reply

    async def streamed(self, request: Json) -> ProbeAnswer:
        request = {**request, "stream": True}
        reply = await self._accepted(request)
        if reply.content_type != "text/event-stream":
            self.note(rules.CONTENT_TYPE, reply.content_type)
        self.found += check([reply.body], request, live=True)
        try:
            return ProbeAnswer(reply, accumulate([reply.body], request))
        except StreamError:
            raise Skip("the stream failed") from None

    async def unstreamed(self, request: Json) -> ProbeAnswer:
        reply = await self._accepted(request)
        if not dig(reply.json(), "choices", 0):
            self.note(rules.NOT_AN_ANSWER, reply.body or "an empty body")
            raise Skip("no answer came")
        try:
            repaired, findings, _ = repair_answer(reply.body, request)
        except TooLarge as limit:
            raise Skip(f"the answer has {limit}") from None
        except StreamError as failure:
            self.note(rules.NOT_AN_ANSWER, str(failure))
            raise Skip("the answer is a failure") from None
        self.found += findings
        return ProbeAnswer(reply, parsed(repaired))
