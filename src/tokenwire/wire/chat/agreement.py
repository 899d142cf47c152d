"""Where a finished choice contradicts itself or its request."""

from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.delta import REASONING_FIELDS
from tokenwire.wire.chat.finish import CUT_SHORT, GivenFinish
from tokenwire.wire.chat.tool_calls import CallState
from tokenwire.wire.findings import Findings

_THOUGHT_FIELDS = (*REASONING_FIELDS, "reasoning_details", "reasoning_text", "thinking")


class Agreement:
    def __init__(self, asked: Asked, findings: Findings) -> None:
        self.answered = False
        """Whether there is anything for the client: text, a refusal, a call, or something of a vendor's."""
        self._thought = self._function_call = False
        self._asked = asked
        self._findings = findings

    def watch(self, delta: Json) -> None:
        if "function_call" in delta:
            self._function_call = True
        if not self.answered:
            said = {field for field, value in delta.items() if value and field not in ("role", "channel")}
            self._thought |= not said.isdisjoint(_THOUGHT_FIELDS)
            self.answered = not said.issubset(_THOUGHT_FIELDS)

    def judge_calls(self, calls: list[CallState], reason: str) -> None:
        offer, note = self._asked.offer, self._findings.note
        for call in calls:
            if not offer.has(call.name):
                note(rules.TOOL_NOT_OFFERED, {"name": call.given_name}, at=call.event)
            elif not offer.allows(call.name):
                note(rules.TOOL_CHOICE_IGNORED, f"a call to {call.given_name}", at=call.event)
            if call.custom or reason in CUT_SHORT or call.arguments.blank:
                continue
            if not call.arguments.complete:
                note(rules.TOOL_ARGUMENTS_INVALID, call.arguments.text, at=call.arguments.event)
            elif not _fit(call, offer.required_arguments(call.name)):
                note(rules.TOOL_ARGUMENTS_UNFIT, call.arguments.text, at=call.arguments.event)
        if offer.single_call and len(calls) > 1:
            note(rules.TOOL_CALLS_PARALLEL, f"a second call, to {calls[1].given_name}", at=calls[1].event)

    def true_reason(self, reason: str, given: GivenFinish | None, calls: list[CallState], tokens: int | None) -> str:
        """The finish reason that the answer bears out. `tokens` is its length, if the server has told it."""
        findings, asked, rule = self._findings, self._asked, None
        if reason in CUT_SHORT:
            return reason
        at_limit = tokens is not None and tokens == asked.max_tokens
        if at_limit and self._breaks_off(reason, calls):
            rule, reason = rules.FINISH_HIDES_LENGTH, "length"
        elif calls and (reason == "function_call" or (reason == "stop" and not asked.offer.named)):
            rule, reason = rules.FINISH_AFTER_CALL, "tool_calls"
        elif reason != "stop" and not (calls or self._function_call):
            rule, reason = rules.FINISH_WITHOUT_CALL, "stop"
        if rule and given:  # A finish that repair made up is no fault of the server's.
            findings.edit(rule, given.quote, at=given.event)
        if not (calls or self._function_call or reason == "length"):
            event = given.event if given else None
            if asked.offer.call_required:
                findings.note(rules.TOOL_CHOICE_IGNORED, "a finish with no call", at=event)
            # Without the request, an answer with nothing at all in it may be what was asked for.
            if not self.answered and (self._thought or asked.offer.known):
                findings.note(rules.ANSWER_EMPTY, "only reasoning" if self._thought else "nothing", at=event)
        return reason

    def _breaks_off(self, reason: str, calls: list[CallState]) -> bool:
        """Whether the answer ends within a call's arguments, before a call that its finish claims, or in thought."""
        if calls:
            return calls[-1].blocks_the_next and not calls[-1].arguments.empty
        return not self._function_call and (reason != "stop" or (self._thought and not self.answered))


def _fit(call: CallState, required: list[str]) -> bool:
    if not call.arguments.text.lstrip().startswith("{"):
        return False
    return not required or call.arguments.value.keys() >= set(required)
