"""The model under test: how to ask it, with every answer passed through the wire rules."""

from dataclasses import dataclass, field
from typing import Any

from tokenwire.core.json import Json
from tokenwire.probe import rules
from tokenwire.probe.apis import CHAT, MESSAGES, ProbedApi, dig
from tokenwire.probe.endpoint import Endpoint, RecordedReply, parsed
from tokenwire.wire.api import accumulate, check
from tokenwire.wire.apis import APIS
from tokenwire.wire.blocks import answer as blocks
from tokenwire.wire.chat.answer import RepairedAnswer, repair_answer
from tokenwire.wire.errors import StreamError
from tokenwire.wire.findings import Finding, Findings
from tokenwire.wire.frame import Options
from tokenwire.wire.rules import ANSWER_EMPTY, TOOL_CHOICE_IGNORED, Rule
from tokenwire.wire.values import TooLarge, dumps

LEGACY = "/completions"
# Any model runs into the token limit on this one, so two answers to it can be compared.
STORY = "Tell a long story about a lighthouse keeper."
# A few tokens may be too few for an answer or a call, so only a probe can tell whether these are the server's faults.
_OF_THE_MODEL = (ANSWER_EMPTY.name, TOOL_CHOICE_IGNORED.name)


class Skip(Exception):
    """A probe can reach no verdict. The message says why."""


class ProbeRefused(Skip):
    """The server turned a request down, as it may."""


@dataclass(frozen=True)
class ProbeAnswer:
    reply: RecordedReply
    whole: Json
    """In chat's non-streamed shape, however it came."""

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
    api: ProbedApi = CHAT
    limit_field: str = "max_tokens"
    greedy: bool = True
    key_header: bool = True
    """Whether Messages gets the key as `x-api-key`."""
    no_chat: str | None = None
    """Why a server has legacy completions alone."""
    found: list[Finding] = field(default_factory=list)

    def note(self, rule: Rule, actual: object, event: int | None = None) -> None:
        findings = Findings()
        findings.position = event
        findings.note(rule, actual)
        self.found += findings.list()

    def _keep(self, findings: list[Finding]) -> None:
        self.found += [finding for finding in findings if finding.rule not in _OF_THE_MODEL]

    def chat(self, text: str = STORY, tokens: int = 16, **fields: Any) -> Json:
        messages = [{"role": "user", "content": text}]
        return self._request({"messages": messages, self.limit_field: tokens, **fields})

    def legacy(self) -> Json:
        return self._request({"prompt": "Once upon a time", "max_tokens": 8})

    def _request(self, fields: Json) -> Json:
        return {"model": self.model, **({"temperature": 0} if self.greedy else {}), **fields}

    async def send(self, request: Json) -> RecordedReply:
        """Send a chat or legacy request, in the subject's API."""
        return await self.post(dumps(self.api.write(request)), LEGACY if "prompt" in request else None)

    async def post(self, body: bytes, route: str | None = None) -> RecordedReply:
        messages = self.api is MESSAGES
        key_header = messages and self.key_header
        return await self.endpoint.send(route or self.api.route, body, messages=messages, key_header=key_header)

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
        sent = self.api.write(request)
        self._keep(check([reply.body], sent, api=self.api.name, live=True))
        try:
            return ProbeAnswer(reply, self.api.read(accumulate([reply.body], sent, api=self.api.name)) or {})
        except StreamError:
            raise Skip("the stream failed") from None

    async def unstreamed(self, request: Json) -> ProbeAnswer:
        reply = await self._accepted(request)
        if not self.api.read(reply.json()):
            self.note(rules.NOT_AN_ANSWER, reply.body or "an empty body")
            raise Skip("no answer came")
        try:
            repaired, findings, _ = self._repaired(reply.body, self.api.write(request))
        except TooLarge as limit:
            raise Skip(f"the answer has {limit}") from None
        except StreamError as failure:
            self.note(rules.NOT_AN_ANSWER, str(failure))
            raise Skip("the answer is a failure") from None
        self._keep(findings)
        return ProbeAnswer(reply, self.api.read(parsed(repaired)) or {})

    def _repaired(self, body: bytes, request: Json) -> RepairedAnswer:
        if self.api is CHAT:
            return repair_answer(body, request)
        return blocks.repair_answer(APIS[self.api.name], body, Options(request, live=True))
