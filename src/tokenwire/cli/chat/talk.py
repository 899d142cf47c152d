"""A conversation: what is sent, what is kept of each answer, and how its end is told."""

import asyncio
from enum import IntEnum

from tokenwire.cli.chat.partner import ChatModel
from tokenwire.cli.chat.screen import Screen
from tokenwire.core import events
from tokenwire.core.answer import Answer
from tokenwire.core.errors import ApiError, ContextOverflow
from tokenwire.core.request import Conversation, Message, Request, Sampling
from tokenwire.wire.values import whole_characters


class ExitStatus(IntEnum):
    """How an answer ended, as the command's exit status."""

    WHOLE = 0
    FAILED = 1
    CUT = 3


class ChatSession:
    def __init__(
        self,
        partner: ChatModel,
        screen: Screen,
        system: str | None,
        temperature: float | None,
        max_tokens: int | None,
        *,
        interactive: bool,
    ) -> None:
        self.name = partner.backend.name
        self._partner = partner
        self._screen = screen
        self._opening = [Message("system", whole_characters(system))] if system else []
        self._turns: list[Message] = []
        self._temperature = temperature
        self._max_tokens = max_tokens
        self._interactive = interactive

    def clear(self) -> None:
        self._turns.clear()

    async def say(self, text: str) -> ExitStatus:
        """Send a message and show its answer. If that fails or is cancelled, what the model had said stays."""
        asked, answer = Message("user", text), Answer()
        try:
            async with self._partner.backend.generate(self._request(asked)) as generation:
                async for batch in generation:
                    for event in batch:
                        answer.add(event)
                        self._show(event)
            ending, remark = self._judge(answer)
        except ApiError as error:
            ending, remark = ExitStatus.FAILED, self._explain(error, began=bool(answer.choices))
        except asyncio.CancelledError:
            self._close(asked, answer, "Stopped.")
            raise
        self._close(asked, answer, remark)
        return ending

    def _request(self, asked: Message) -> Request:
        return Request(
            self.name,
            Conversation([*self._opening, *self._turns, asked]),
            Sampling() if self._temperature is None else Sampling(self._temperature),
            max_tokens=self._max_tokens,
            stated=frozenset([] if self._temperature is None else ["temperature"]),
        )

    def _show(self, event: events.Event) -> None:
        match event:
            case events.PartStarted(choice=0):
                self._screen.begin(event.kind, event.name)
            case events.PartDelta(choice=0):
                self._screen.write(event.text)

    def _close(self, asked: Message, answer: Answer, remark: str | None) -> None:
        # A call would need its result, and many templates refuse two user messages in a row.
        if said := answer.choices[0].text() or answer.choices[0].text("refusal"):
            self._turns += [asked, Message("assistant", said)]
        self._screen.end()
        if remark:
            self._screen.note(remark)
        if self._interactive and not said:
            self._screen.note("Your message is not kept in the conversation. The up arrow brings it back.")

    def _judge(self, answer: Answer) -> tuple[ExitStatus, str | None]:
        choice = answer.choices[0]
        reason = choice.finish.reason if choice.finish else None
        if reason == "length":
            return ExitStatus.CUT, self._why_cut(answer.usage or events.Usage(0, 0))
        if reason == "content_filter":
            return ExitStatus.FAILED, "The answer was cut by the server's content filter."
        if choice.text("refusal") or reason == "tool_calls":
            return ExitStatus.FAILED, None
        return (ExitStatus.WHOLE, None) if choice.text() else (ExitStatus.FAILED, "The model gave no answer.")

    def _why_cut(self, usage: events.Usage) -> str:
        # A server may report no counts.
        if self._max_tokens and not 0 < usage.completion_tokens < self._max_tokens:
            return f"The answer was cut at --max-tokens {self._max_tokens}."
        if self._partner.context:
            return f"The answer was cut: the context of {self._partner.context} tokens is full. {self._advice(True)}"
        return f"The answer was cut by the server's token limit, or by a full context. {self._advice(True)}"

    def _explain(self, error: ApiError, *, began: bool) -> str:
        message = error.message.strip().rstrip(".")
        if isinstance(error, ContextOverflow):
            cause = f"it holds {self._partner.context} tokens" if self._partner.context else message[:500]
            return f"The context is full: {cause}. {self._advice(bool(self._turns))}"
        hint = (
            " Give --api-key, or set TOKENWIRE_UPSTREAM_KEY." if error.status == 401 and self._partner.keyless else ""
        )
        return f"{'The answer was cut by an error' if began else 'Error'}: {message}.{hint}"

    def _advice(self, has_history: bool) -> str:
        first = "Type /clear to start over" if has_history and self._interactive else "Send a shorter message"
        return f"{first}, or run with a larger --context." if self._partner.context else f"{first}."
