"""The reader of foreign Messages streams."""

from collections.abc import Callable, Mapping

from tokenwire import sse
from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.wire.blocks.reader import BlockReader, Held
from tokenwire.wire.blocks.rules import CUT_SHORT, ERROR_EVENT, SECOND_ANSWER
from tokenwire.wire.blocks.sinks import Sink
from tokenwire.wire.failures import inner_failure
from tokenwire.wire.frame import Options
from tokenwire.wire.framing.framer import Ending, Framer
from tokenwire.wire.messages import envelope, rules
from tokenwire.wire.messages.blocks import Blocks
from tokenwire.wire.messages.content import made_by_code
from tokenwire.wire.messages.envelope import merge_given, object_at
from tokenwire.wire.messages.grammar import GRAMMAR, State
from tokenwire.wire.messages.runs import follower
from tokenwire.wire.rules import STREAM_FAILED, Rule
from tokenwire.wire.values import excerpt, integer

_MOST_LATE_PINGS = 3
_OF_THE_END = ("stop_reason", "stop_sequence", "stop_details")


class MessagesReader(BlockReader):
    """The grammar says which rule an event breaks. The event is then read as well as it can be, in any state."""

    KEEP_ALIVE = "ping"

    def __init__(self, sink: Sink, options: Options, framer: Framer | None = None) -> None:
        super().__init__(sink, options, framer)
        self._state = State.UNSTARTED
        self._message: Json = {}
        request = options.request if isinstance(options.request, Mapping) else {}
        self._model, self._token_limit = request.get("model"), integer(request.get("max_tokens"))
        self._made_start = False
        self._usage: Json = {}
        self._blocks = Blocks(self, self._follow)
        self._ending: Json | None = None
        """The one `message_delta` to send, with all that the server's said."""
        self._ending_raw: bytes | None = None
        self._reason_position: int | None = None
        self._late_pings = 0
        self._had_delta = False
        self._another_began = False

    @property
    def usage(self) -> Json:
        return {"usage": self._usage} if self._usage else {}

    @property
    def counts(self) -> Usage | None:
        counts = envelope.read_counts(self._usage)
        return counts if counts.prompt_tokens or counts.completion_tokens else None

    def ping(self) -> bool:
        if self._state is State.UNSTARTED or self.held or self.ended:
            return False
        self.send({"type": "ping"})
        return True

    def read(self, event: Json) -> None:
        kind = event["type"]
        step = GRAMMAR.step(self._state, kind)
        if step is rules.START_MISSING:
            self.findings.note(step, kind)
            self._make_start()
            step = GRAMMAR.step(self._state, kind)
        if isinstance(step, Rule):
            self._out_of_order(step, event)
        match kind:
            case "content_block_delta" | "content_block_start" | "content_block_stop":
                self._read_block(event)
            case "message_start":
                self._start(event)
            case "message_delta":
                self._delta(event)
            case "message_stop":
                self._stop(event)
            case _ if step is rules.PING_EARLY:
                self.comment(sse.KEEP_ALIVE.rstrip())
            case "ping" if self._state is State.STOPPING and self.options.live:
                self._ping_after_reason(event)
            case _:
                self.send(event, self.raw)

    def _out_of_order(self, rule: Rule, event: Json) -> None:
        delta = event.get("delta")
        if event["type"] == "message_delta" and not (isinstance(delta, dict) and delta.get("stop_reason")):
            return  # It only brings the counts so far.
        if rule is rules.STOP_REASON_EARLY:
            after = self._withdraw_ending()
            self.held += after
            self._blocks.release()
        # The others depend on more than the order, and are noted where the event is read.
        if rule in (rules.PING_EARLY, rules.BLOCK_LEFT_OPEN, rules.STOP_REASON_EARLY):
            self.findings.note(rule, event)

    def _read_block(self, event: Json) -> None:
        kind, blocks = event["type"], self._blocks
        if kind == "content_block_delta":
            blocks.delta(event)
        elif kind == "content_block_start":
            blocks.start(event)
        else:
            blocks.stop(event)
        # A late stop adds nothing to the answer, so the stop reason before it still stands.
        if not (self._state is State.STOPPING and kind == "content_block_stop"):
            self._state = State.IN_BLOCK if blocks.open else State.BETWEEN_BLOCKS

    def _ping_after_reason(self, event: Json) -> None:
        """Some gateways ping for ever in place of `message_stop`, and the client would wait as long."""
        self.send(event, self.raw)
        self._late_pings += 1
        if self._late_pings == _MOST_LATE_PINGS:
            self.finish(Ending.CLOSED)

    def _follow(self, event: Json, field: str, keep: Callable[[str], bool] | None) -> None:
        """Let deltas like the one just sent pass by `read`, if it was exact."""
        if (raw := self.raw) and self.framer.named and not self.held and (take := self._sink.run(event)):
            self.framer.run = follower(event, raw, field, keep, take)

    def _make_start(self) -> None:
        muted, self.findings.muted, edits = self.findings.muted, True, self.findings.edits
        self._start({"type": "message_start", "message": {"stop_reason": None, "stop_sequence": None}})
        self.findings.muted, self.findings.edits, self._made_start = muted, edits, True

    def _start(self, event: Json) -> None:
        message = object_at(event, "message", self.findings)
        if self._state is not State.UNSTARTED:
            self._start_again(message)
            return
        envelope.repair_message(message, self, self._model)
        content = message["content"]
        whole = all(isinstance(each, dict) and isinstance(each.get("type"), str) for each in content)
        if content and not (whole and any(map(made_by_code, content))):
            self.findings.edit(rules.START_FIELDS, {"content": content})
            message["content"] = []
        self._message, self._usage, self._state = message, dict(message["usage"]), State.BETWEEN_BLOCKS
        self._blocks.came_whole(message["content"])
        self.send(event, self.raw_of(event))
        for block in () if message["content"] else content:
            self._blocks.start({"type": "content_block_start", "index": self._blocks.count, "content_block": block})
            if self.ended:
                return
            self._blocks.stop({"type": "content_block_stop", "index": self._blocks.count})

    def _start_again(self, message: Json) -> None:
        # A retry's answer cannot replace what has gone out. Under the same id, only its blocks show it to be one.
        self._blocks.may_restart = self._blocks.began
        if self._blocks.began and not self._made_start and message.get("id") != self._message["id"]:
            self.give_up(SECOND_ANSWER, f"A second message, {excerpt(message.get('id'))}, began inside the first.")
            return
        self.findings.note(rules.START_REPEATED, {"id": message.get("id")})
        if isinstance(usage := message.get("usage"), dict) and usage != self._usage:
            self._merge_ending({"type": "message_delta", "delta": {}, "usage": usage})

    def _delta(self, event: Json) -> None:
        findings = self.findings
        if self._had_delta:
            findings.note(rules.DELTA_REPEATED, event)
        self._had_delta = True
        delta = object_at(event, "delta", findings)
        if error := inner_failure({}, [delta]):
            self.failure({"error": error})
            return
        if "stop_reason" in event:  # Beside the delta, where some servers put it.
            findings.edit(rules.STOP_REASON_MISSING, event)
            merge_given(delta, {"stop_reason": event.pop("stop_reason")})
        reason = envelope.read_stop_reason(delta, findings)
        self._merge_ending(event)
        if reason and envelope.FAILED.search(reason):
            self.give_up(STREAM_FAILED, f"The server ended the answer with stop_reason {excerpt(reason)!r}.")
        elif reason and self._state is not State.STOPPING:
            assert self._ending
            self._state, self._reason_position = State.STOPPING, findings.position
            self.hold(self._ending)  # It keeps its place among pings and comments.

    def _merge_ending(self, event: Json) -> None:
        envelope.repair_counts(event, {"output_tokens": self._usage["output_tokens"]}, self.findings)
        self.budget.keep_fields("ending", event | event["delta"] | event["usage"])
        if self._ending:  # A later event that only repeats the end may have zeros for the counts.
            event["usage"] = {key: count for key, count in event["usage"].items() if count or key not in self._usage}
        merge_given(self._usage, event["usage"])
        if not (ending := self._ending):
            self._ending, self._ending_raw = event, self.raw_of(event)
            return
        if ending["delta"].get("stop_reason") in envelope.CUT_SHORT:
            event["delta"].pop("stop_reason", None)
        for key in ("delta", "usage"):
            merge_given(ending[key], event.pop(key))
        merge_given(ending, event)
        self._ending_raw = None

    def _withdraw_ending(self) -> list[Held | bytes]:
        return self.withdraw(self._ending) if self._ending and self._state is State.STOPPING else []

    def _stop(self, event: Json) -> None:
        after = self._withdraw_ending()
        if self._blocks.awaits_input and not (self._ending and self._ending["delta"].get("stop_reason")):
            self.give_up(CUT_SHORT, "The message ended in the middle of a tool call.")
            return
        self._blocks.finish()
        # A call that code execution made has its stop reason in `message_start`, and no `message_delta`.
        if self._ending or not (self._message["content"] and self._message.get("stop_reason")):
            self._hold_ending()
        reason = (self._ending["delta"] if self._ending else self._message)["stop_reason"]
        if (call := self._blocks.bad_call) and call.input and reason not in envelope.CUT_SHORT:
            self.findings.position = call.position
            name, text = excerpt(call.content["name"]), excerpt(call.input.text)
            self.give_up(rules.INPUT_INVALID, f"The input of a call to {name} is not a JSON object: {text}")
            return
        self.held += after
        self.hold(event, self.raw_of(event))
        self._state, self.holding = State.STOPPED, True

    def _hold_ending(self) -> None:
        findings, counts = self.findings, {"output_tokens": self._usage["output_tokens"]}
        ending = self._ending = self._ending or {"type": "message_delta", "delta": {}, "usage": counts}
        delta = ending["delta"]
        given = delta.get("stop_reason")
        rule = rules.STOP_REASON_BELIED if given else rules.STOP_REASON_MISSING
        reason = envelope.reason_for(given, self._blocks.kinds)
        at_limit = self._usage["output_tokens"] == self._token_limit
        if self._blocks.bad_call and at_limit and given not in envelope.CUT_SHORT:
            rule, reason = rules.STOP_REASON_HIDES_LIMIT, "max_tokens"
        if reason != given:
            findings.note(rule, given or "none", at=self._reason_position)
            self._ending_raw = None
            delta |= {"stop_reason": reason, "stop_sequence": delta.get("stop_sequence")}
        self.hold(ending, self._ending_raw)

    def amend(self, event: Json) -> None:
        kind = event["type"]
        self._another_began = self._another_began or kind == "message_start"
        if self._another_began or not isinstance(stop := self.held[-1], Held):
            return
        if kind == "message_delta" or (kind == "content_block_start" and self._blocks.reopen_for(event)):
            self.held.pop()
            self._state, self.holding = State.STOPPING, False
            self.read(event)
            if kind == "message_delta" and not self.ended:
                self._stop(stop.event)

    def finish(self, ending: Ending) -> str | None:
        if self._state is State.STOPPING:
            self.findings.note(rules.STOP_MISSING, "none after the stop reason")
            self._stop({"type": "message_stop"})
        elif self._state is State.UNSTARTED:
            return "The stream ended before any answer."
        elif self._state is not State.STOPPED:
            return "The stream ended before its stop reason."
        return None

    def send_failure(self, error: Json, given: Json | None) -> None:
        inner = given.get("error") if given else None
        exact = isinstance(inner, dict) and all(inner.get(key) == error[key] for key in ("type", "message"))
        if given and exact and given.get("type") == "error":
            self.send(given, self.raw)
            return
        if given is not None:
            self.findings.note(ERROR_EVENT, given)
        if error["type"] == "server_error":
            error["type"] = "api_error"
        siblings = given if given and isinstance(inner, dict) else {}
        body = {key: value for key, value in error.items() if value is not None}
        self.send({"type": "error", **siblings, "error": body} | {"type": "error"})

    def events_of(self, answer: Json) -> list[Json] | None:
        if not is_message(answer):
            return None
        delta = {key: answer[key] for key in _OF_THE_END if key in answer}
        events: list[Json] = [{"type": "message_start", "message": answer | dict.fromkeys(delta) | {"content": []}}]
        for index, block in enumerate(answer["content"]):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_stop", "index": index})
        usage = dict(usage) if isinstance(usage := answer.get("usage"), dict) else {}
        return [*events, {"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]


def is_message(value: Json) -> bool:
    """Whether a value is a non-streamed answer."""
    typed = value.get("type") == "message" or ("type" not in value and "stop_reason" in value)
    return typed and isinstance(value.get("content"), list)
