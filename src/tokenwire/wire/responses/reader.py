"""The reader of foreign Responses streams: how the response begins, and how it ends."""

from collections.abc import Callable
from typing import Any

from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.wire.blocks import rules as shared
from tokenwire.wire.blocks.reader import BlockReader, Held, unquoted
from tokenwire.wire.blocks.sinks import Sink
from tokenwire.wire.failures import error_object, own_error
from tokenwire.wire.findings import quote
from tokenwire.wire.frame import Options
from tokenwire.wire.framing.framer import Ending, Framer
from tokenwire.wire.responses import grammar, rules
from tokenwire.wire.responses.ending import FinalOutput
from tokenwire.wire.responses.envelope import Envelope, outcome
from tokenwire.wire.responses.grammar import EVENTS, GRAMMAR, OTHER_EVENTS, OTHER_NAMES, State
from tokenwire.wire.responses.outbox import NUMBER, Outbox, Waiting
from tokenwire.wire.responses.output import NamelessCall, Output
from tokenwire.wire.responses.runs import follower
from tokenwire.wire.responses.shapes import name_of, read_usage, repair_usage
from tokenwire.wire.rules import STREAM_FAILED, Rule
from tokenwire.wire.values import excerpt, integer

_UNDER_WAY = ("queued", "in_progress")


class ResponsesReader(BlockReader):
    KEEP_ALIVE = "keepalive"

    def __init__(self, sink: Sink, options: Options, framer: Framer | None = None) -> None:
        super().__init__(sink, options, framer)
        self._state = State.NEW
        self._token_limit = integer((options.request or {}).get("max_output_tokens"))
        self._out = Outbox(self)
        self._envelope = Envelope(options.request, self._out, live=options.live)
        self._output = Output(self._out)
        self._early: list[Waiting] = []
        """Unknown events that came before `response.created`."""
        self._before_end: tuple[int, list[Json]] | None = None
        """The count of events and the output from before the held ones, for a failure that drops those."""
        self._error: tuple[Json, int | None] | None = None
        """The error that was sent, and its position, while `response.failed` may still follow."""
        self._last_position: int | None = None
        self._another_began = False

    @property
    def usage(self) -> Json:
        response = self._envelope.latest
        # Some servers fill the field with zeros until the end.
        return {"usage": response["usage"]} if response.get("usage") and response["status"] not in _UNDER_WAY else {}

    @property
    def counts(self) -> Usage | None:
        return read_usage(self.usage)

    def ping(self) -> bool:
        """Send the response so far, as a keep-alive for clients that count only events. Returns whether it could."""
        if self._state is not State.RUNNING or self.ended or self.holding:
            return False
        self.framer.run = None
        response = self._envelope.made("in_progress") | {"output": self._output.snapshot("in_progress")}
        self._out.send({"type": "response.in_progress", "response": response})
        return True

    def events_of(self, answer: Json) -> list[Json] | None:
        if "type" in answer or not (answer.get("object") == "response" or isinstance(answer.get("output"), list)):
            return None
        last = "response.in_progress" if answer.get("status") in _UNDER_WAY else "response.completed"
        return [{"type": last, "response": answer}]

    def read(self, event: Json) -> None:
        if event["type"] in OTHER_NAMES:
            self._out.put(rules.EVENT_MISNAMED, event, "type", OTHER_NAMES[event["type"]])
        if _is_cancellation(event) and self._state is not State.NEW and not self._error:
            self._cancel(event)
            return
        if _is_failed(event):
            self.failure(event)
            return
        meaning = EVENTS.get(event["type"])
        step = meaning.step if meaning else None
        hollow = step in _UNDER_WAY and not isinstance(event.get("response"), dict)
        if hollow or (meaning and self._output.is_filler(event, meaning)):
            self.findings.note(shared.EVENT_EMPTY, event)
            return
        resumed = self._state is State.NEW and step in _UNDER_WAY and (integer(event.get(NUMBER)) or 0) > 0
        self._out.check_number(event, resumed=resumed)
        if step != grammar.DELTA:
            self._output.end_doubt()
        try:
            if step != grammar.END and event["type"] != self.KEEP_ALIVE and not self._output.is_of_waiting(event, step):
                self._output.release()
            if meaning is None:
                self._other(event)
            elif not self._advance(event, meaning.step, resumed=resumed):
                self._second_start(event)
            elif step == grammar.END:
                self._end(event)
            elif step == grammar.CREATED or step in _UNDER_WAY:
                self._progress(event)
            elif keep := self._output.read(event, meaning):
                self._follow(event, keep)
        except NamelessCall:
            self.give_up(rules.CALL_NAMELESS, "The stream has a tool call with no name.")

    def _follow(self, event: Json, keep: Callable[[str], int]) -> None:
        """Let deltas like the one just sent pass by the rules, if it was exact."""
        if self.raw and self.framer.named and not self._out.renumbered and (take := self._sink.run(event)):
            self.framer.run = follower(event, self._out, keep, take)

    def _advance(self, event: Json, step: str, *, resumed: bool = False) -> bool:
        """Send the events that the grammar wants before this one. Returns False if it only repeats one."""
        while isinstance(following := GRAMMAR.step(self._state, step), Rule):
            if following is rules.EVENT_REPEATED:
                return False
            self._out.blame(rules.RESUMED if resumed else following)
            self._start(event, in_progress=step not in (*_UNDER_WAY, grammar.FAILED))
        self._state = following
        return True

    def _start(self, event: Json, *, in_progress: bool) -> None:
        given = event.get("response") or {"id": event.get("response_id"), "model": event.get("model")}
        status = "queued" if event["type"] == "response.queued" else "in_progress"
        if self._state is State.NEW:
            self._state = State.CREATED
            self._out.send({"type": "response.created", "response": self._envelope.made(status, given)})
            self._send_early()
        if in_progress:
            self._state = State.RUNNING
            self._out.send({"type": "response.in_progress", "response": self._envelope.made(status, given)})

    def _send_early(self) -> None:
        early, self._early = self._early, []
        for event, raw, _ in early:
            self._out.send(event, raw)

    def _other(self, event: Json) -> None:
        if not OTHER_EVENTS.fullmatch(event["type"]):
            self.findings.note(rules.EVENT_UNKNOWN, {"type": event["type"]})
        if self._state is State.NEW:
            self.findings.note(rules.CREATED_MISSING, {"type": event["type"]})
            if event["type"] != self.KEEP_ALIVE:
                self._early.append(self._out.wait(event))
        elif self._state is not State.ENDED:
            self._output.other(event)

    def _second_start(self, event: Json) -> None:
        if self._output.items and self._envelope.is_another(event.get("response")):
            self.give_up(shared.SECOND_ANSWER, "Another response began before the first had ended.")
        else:
            self.findings.note(rules.EVENT_REPEATED, event)

    def _progress(self, event: Json) -> None:
        given = event["response"] if isinstance(event.get("response"), dict) else {}
        listed, items = given.get("output"), self._output.announced
        if items and not (
            isinstance(listed, list)
            and [isinstance(each, dict) and each.get("id") for each in listed] == [i.identity.get("id") for i in items]
        ):
            self.findings.note(rules.PROGRESS_STALE, quote(given, "output"))
            return
        queued = event["type"] == "response.queued" or given.get("status") == "queued"
        response = self._envelope.repair(event, "queued" if queued else "in_progress")
        if not items:
            self._out.put(rules.RESPONSE_FIELD, response, "output", [])
        self._out.forward(event)
        self._send_early()

    def _end(self, event: Json) -> None:
        out, status = self._out, outcome(event)
        response = self._envelope.repair(event, status)
        final = FinalOutput(response, self._output, out)
        if status == "completed" and final.has_cut_call(done_too=True) and self._used_every_token():
            out.put(rules.STATUS_WRONG, response, "status", status := "incomplete")
        if status == "completed" and final.has_cut_call():
            self.give_up(shared.CUT_SHORT, "The response ended in the middle of a tool call.")
            return
        if event["type"] != f"response.{status}":
            self.findings.edit(rules.STATUS_WRONG, f"a last event of another type, for a response that is {status}")
            event["type"] = f"response.{status}"
        if status == "incomplete":
            self._say_why_incomplete(response)
        self._before_end = out.sent, self._output.snapshot("incomplete")
        out.holding, kept = True, self.budget.kept
        final.close(cut_short=status == "incomplete")
        out.forward(event)
        self.budget.kept = kept  # What waits now only repeats the output, and nothing more will come.
        self.holding = True
        for arguments, position in self._output.unparsed if status == "completed" else ():
            self.findings.note(rules.ARGUMENTS_INVALID, arguments, at=position)

    def amend(self, event: Json) -> None:
        meaning, later, last = EVENTS.get(event["type"]), event.get("response"), self.held[-1]
        self._another_began = self._another_began or event["type"] == "response.created"
        if not (meaning and meaning.step == grammar.END and isinstance(later, dict) and isinstance(last, Held)):
            return
        if self._another_began or self._envelope.is_another(later):
            return
        response, cut_short = last.event["response"], outcome(event) == "incomplete"
        repair_usage(later, self._out)
        if later.get("usage") and not (response.get("usage") or {}).get("total_tokens"):
            response["usage"], last.raw = later["usage"], None
        if cut_short and response["status"] == "completed":
            last.event["type"], last.raw = "response.incomplete", None
            response |= {"status": "incomplete", "incomplete_details": later.get("incomplete_details")}
            self._say_why_incomplete(response)

    def _say_why_incomplete(self, response: Json) -> None:
        details = response.get("incomplete_details")
        if not (isinstance(details, dict) and name_of(details.get("reason"))):
            self._out.put(rules.STATUS_WRONG, response, "incomplete_details", {"reason": "max_output_tokens"})

    def _used_every_token(self) -> bool:
        counts = self.counts
        return counts is not None and counts.completion_tokens == self._token_limit

    def finish(self, ending: Ending) -> str | None:
        if self._error:
            self._fail_as_reported(None)
        elif not self.holding:
            return (
                "The stream ended before the response did." if self._out.sent else "The stream ended before any answer."
            )
        return None

    # Failures

    def take(self, value: Any, raw: bytes | None = None) -> None:
        failed = isinstance(value, dict) and _is_failed(value)
        if self.holding and (failed or self._error):
            self._begin(value if failed else {}, raw)
            if failed:
                self.failure(value)
            else:
                self._fail_as_reported(None)
        else:
            super().take(value, raw)

    def release(self) -> None:
        if self._error:
            self._fail_as_reported(None)
        elif not self.ended:
            self._before_end = None
        super().release()

    def failure(self, event: Json) -> None:
        """Send an `error` event at once, and wait a little for the `response.failed` that should follow it."""
        last = _is_failed(event)
        if last or event.get("type") == "error":
            self._out.check_number(event)
        if not self._error:
            error = _error_in(event, last)
            nested = event.get("error")
            exact = (
                event.get("type") == "error" and isinstance(nested, dict) and nested.get("message") == error["message"]
            )
            if not exact:
                self.findings.edit(shared.ERROR_EVENT, "no `error` event before the last one" if last else event)
            self._send_error(error, event if exact else None, event.get("response"))
            self._error, self.holding = (error, self.findings.position), True
            if not last:
                return
        self._fail_as_reported(event if last else None)

    def _cancel(self, event: Json) -> None:
        """The caller asked for this ending, so it is no fault of the stream. It is no answer either."""
        self._output.release()
        self._out.check_number(event)
        self._envelope.repair(event, "cancelled")
        self._out.forward(event)
        self.release()
        self._state, self.ended = State.ENDED, True
        self._sink.close(own_error("The response was cancelled.", "cancelled"))

    def _fail_as_reported(self, last: Json | None) -> None:
        assert self._error
        self._last_position, self.findings.position = self.findings.position, self._error[1]
        if last is None:
            self.findings.note(rules.FAILED_MISSING, "an `error` event alone")
        self.fail(STREAM_FAILED, self._error[0], last)

    def fail(self, rule: Rule, error: Json, given: Json | None = None) -> None:
        if self._error:  # The server's own reason outranks whatever went wrong after it.
            rule, error = STREAM_FAILED, self._error[0]
        super().fail(rule, error, given)

    def _send_error(self, error: Json, given: Json | None, response: Any = None) -> None:
        out = self._out
        self.held, out.holding = [], False
        if self._before_end:
            out.sent = self._before_end[0]
        if self._state is State.NEW:
            self._start({"type": "error", "response": response}, in_progress=False)
        self._state = State.ENDED
        if given:
            out.forward(given)
        else:
            # The schema has the fields at the top, and the SDKs raise only if they are under `error`.
            nested = error | {"code": error["code"] or error["type"]}
            out.send({"type": "error", **{key: nested[key] for key in ("code", "message", "param")}, "error": nested})

    def send_failure(self, error: Json, given: Json | None) -> None:
        out = self._out
        if not self._error:
            self._send_error(error, None)
        output = self._before_end[1] if self._before_end else self._output.snapshot("incomplete")
        reason = {"code": error["code"] or "server_error", "message": error["message"]}
        if given is None or not isinstance(given.get("response"), dict):
            response = self._envelope.made("failed") | {"error": reason, "output": output, **self.usage}
            out.send({"type": "response.failed", "response": response})
            return
        self.findings.position = self._last_position
        out.put(rules.STATUS_WRONG, given, "type", "response.failed")
        response = self._envelope.repair(given, "failed")
        if not (isinstance(stated := response.get("error"), dict) and isinstance(stated.get("message"), str)):
            out.put(rules.RESPONSE_FIELD, response, "error", reason)
        if not isinstance(response.get("output"), list):
            out.put(rules.RESPONSE_FIELD, response, "output", output)
        out.forward(given)


def _is_cancellation(event: Json) -> bool:
    """Whether an event is the exact end of a cancelled background response, which has no event of its own."""
    match event:
        case {"type": "response.incomplete", "response": {"status": "cancelled", "background": True, "output": list()}}:
            return not event["response"].get("error")
    return False


def _is_failed(event: Json) -> bool:
    """Whether an event is a response's last, and tells of a failure."""
    kind = event.get("type")
    if not isinstance(kind, str) or not (meaning := EVENTS.get(kind := OTHER_NAMES.get(kind, kind))):
        return False
    if meaning.step in (grammar.CREATED, *_UNDER_WAY):
        return isinstance(response := event.get("response"), dict) and response.get("status") == "failed"
    return meaning.step in (grammar.END, grammar.FAILED) and outcome(event | {"type": kind}) == "failed"


def _error_in(event: Json, last: bool) -> Json:
    """OpenAI's error object for an event that reports a failure."""
    if not last:
        return error_object(unquoted({key: value for key, value in event.items() if key != NUMBER}))
    response = event["response"] if isinstance(event.get("response"), dict) else {}
    status = excerpt(name_of(response.get("status")) or "failed")
    stated = response.get("error") or event.get("error") or event.get("message")
    return error_object(stated or f"The response ended with the status {status!r}, and the server gave no reason.")
