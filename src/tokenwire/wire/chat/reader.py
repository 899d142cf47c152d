"""The reader of foreign chat streams: it decides what each value is, and how the stream ended."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.wire import rules
from tokenwire.wire.budget import MAX_HELD_BYTES, ReaderBudget, memory_for
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.chunks import ChunkRepairer
from tokenwire.wire.chat.delta import has_payload
from tokenwire.wire.chat.envelope import listed_choices, vendor_fields
from tokenwire.wire.chat.numbering import Numbering
from tokenwire.wire.chat.outbox import Outbox, Sink
from tokenwire.wire.chat.reading import read_usage
from tokenwire.wire.chat.runs import Runs, RunSink
from tokenwire.wire.failures import (
    error_object,
    has_hollow_error,
    inner_failure,
    is_failure,
    is_sign_of_life,
    own_error,
)
from tokenwire.wire.framing.framer import Ending, Framer
from tokenwire.wire.framing.keep_alives import NAMES, is_keep_alive
from tokenwire.wire.rules import Rule
from tokenwire.wire.values import TooLarge, excerpt, integer


class Reader:
    """Reads the bytes that `framer` is fed, and gives a sink the repaired chunks and the stream's end."""

    def __init__(
        self,
        sink: Sink,
        asked: Asked,
        *,
        framer: Framer | None = None,
        live: bool = False,
        usage_on_finish: bool = False,
        runs: RunSink | None = None,
        max_held_bytes: int = MAX_HELD_BYTES,
    ) -> None:
        """Given `runs`, the texts of a run of like chunks go there, and not to `sink`."""
        self.ended = False
        self.holding = False  # Nothing waits after [DONE].
        self.framer = framer or Framer(live=live)
        self.framer.receiver = self
        self.findings = self.framer.findings
        self._sink = sink
        self._asked = asked
        self._usage_on_finish = usage_on_finish
        self._budget = ReaderBudget(max_held_bytes)
        self._outbox = Outbox(sink, self.findings)
        self.repairer = ChunkRepairer(self._outbox, self.findings, self._budget, asked, live=live)
        self._numbering = Numbering() if asked.choices is None else None
        self._undecided: list[tuple[Json, bytes | None, int | None]] = []
        self._saw_chunk = False
        self._runs = Runs(runs, self.repairer, self._outbox, self.findings) if runs else None

    @property
    def backlog(self) -> int:
        """The bytes that the next call may have to work through, beyond those that it is given."""
        return self.framer.buffered + self._budget.waiting + self._budget.deferred

    @property
    def usage(self) -> Json:
        return self.repairer.usage.fields()

    @property
    def counts(self) -> Usage | None:
        return read_usage(self.usage)

    def ping(self) -> bool:
        return False  # Chat has only comments.

    def event_line(self, line: bytes) -> None:
        self.findings.note(rules.SSE_EVENT_LINE, line)

    def keep_alive(self, value: Any, raw: bytes | None) -> None:
        if isinstance(value, dict) and value.keys() & {"choices", "usage", "error"}:
            self.event(value, raw)
        else:
            self.findings.note(rules.EVENT_NOT_A_CHUNK, value)

    def document(self, value: Any, first: bool) -> None:
        if first and _is_whole_answer(value):
            self.whole_answer(value)
            return
        for chunk in value if isinstance(value, list) else [value]:
            checkpoint()
            if not self.ended:
                self.event(chunk, None)

    def comment(self, line: bytes) -> None:
        self._outbox.comment(line)

    def event(self, value: Any, raw: bytes | None) -> None:
        if self._runs:
            read = partial(self._chunk, value, raw)
            self.framer.shortcut = self._runs.study(value, None if self._undecided else raw, read)
        else:
            self._chunk(value, raw)

    def _chunk(self, value: Any, raw: bytes | None) -> None:
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) and is_failure(value[0]):
            self.reported_error(value[0])
        elif _is_keep_alive(value):
            self.findings.note(rules.EVENT_NOT_A_CHUNK, value)
        elif not isinstance(value, dict):
            if value == "[DONE]":
                self.end(Ending.DONE)
            else:
                self.give_up(rules.JSON_INVALID, f"An event is not a chunk: {excerpt(value)}")
        elif has_hollow_error(value):
            # SDKs raise on any `error` object, even one that is empty.
            self.findings.move_aside(rules.FIELD_TYPE, value, "error")
            self._chunk(value, None)
        elif (inner := inner_failure(value, listed_choices(value))) or is_failure(value):
            self._failure_event(value, raw, inner)
        else:
            self._saw_chunk = self._saw_chunk or "choices" in value
            self._undecided.append((value, raw, self.findings.position))
            if self._numbering:
                self._numbering.observe(value.get("choices"))
            if not (self._numbering and self._numbering.in_doubt):
                self._repair_undecided()
            self._count_held(value)

    def _count_held(self, chunk: Json) -> None:
        budget = self._budget
        budget.waiting = budget.waiting + memory_for(chunk) if self._undecided or self._outbox.queue else 0
        try:
            budget.check()
        except TooLarge as limit:
            self.give_up(rules.EVENT_TOO_LARGE, f"The stream has {limit}.")

    def _repair_undecided(self) -> None:
        if self._numbering and self._numbering.single is not None:
            self.repairer.single_choice, self._numbering = self._numbering.single, None
        chunks, self._undecided = self._undecided, []
        for chunk, raw, self.findings.position in chunks:
            try:
                self.repairer.add(chunk, raw)
            except TooLarge as limit:
                self.give_up(rules.EVENT_TOO_LARGE, f"The stream has {limit}.")
            if (given := self.repairer.broke_off) and not self.ended:
                self.findings.note(rules.ERROR_SHAPE, given.quote)
                message = f"The server ended the answer with finish_reason {excerpt(*given.quote.values())!r}."
                self.give_up(rules.STREAM_FAILED, message)
            if self.ended:
                return

    def _decide_numbering(self) -> None:
        if self._numbering and self._undecided:
            self._numbering.decide()
            position = self.findings.position
            self._repair_undecided()
            self.findings.position = position

    def whole_answer(self, value: Json) -> None:
        """Read a non-streamed answer as one chunk. How it differs from a chunk is no fault of its own."""
        self.findings.note(rules.NOT_A_STREAM, "one JSON answer")
        self.findings.muted = True
        self._numbering, self.repairer.single_choice = None, False
        value["choices"].sort(key=lambda choice: integer(choice.get("index")) or 0)
        for index, choice in enumerate(value["choices"]):
            choice["index"], choice["finish_reason"] = index, choice.get("finish_reason") or "stop"
            if isinstance(choice.get("message"), dict):
                choice["delta"] = choice.pop("message")
                calls = choice["delta"].get("tool_calls")
                for position, call in enumerate(calls if isinstance(calls, list) else ()):
                    if isinstance(call, dict):
                        call["index"] = position
        self.event(value, None)
        self.end(Ending.DONE)

    def reported_error(self, value: Any) -> None:
        """Fail with a value that the stream marked as an error outside its JSON."""
        wrapped = isinstance(value, dict) and value.get("error")
        if not wrapped:
            self.findings.note(rules.ERROR_SHAPE, value)
        self._failure_event(value if wrapped else {"error": error_object(value)}, None)

    def _failure_event(self, chunk: Json, raw: bytes | None, inner: Any = None) -> None:
        choices = listed_choices(chunk)
        error = error_object(chunk if is_failure(chunk) else inner)
        siblings = vendor_fields(chunk) if isinstance(chunk.get("error"), dict) else {}
        event = {**siblings, "error": error}
        if choices or event != chunk:
            self.findings.note(rules.ERROR_SHAPE, inner or chunk)
            raw = None
        if choices or chunk.get("usage"):
            # The chunk may hold the last of the text.
            rest = {key: value for key, value in chunk.items() if key != "error"}
            for choice in choices:
                choice["finish_reason"] = None
                choice.pop("error", None)
            self._undecided.append((rest, None, self.findings.position))
            if not (self._numbering and self._numbering.in_doubt):
                self._repair_undecided()
        self._fail(rules.STREAM_FAILED, event, raw)

    def give_up(self, rule: Rule, message: str, code: str | None = None) -> None:
        self._fail(rule, {"error": own_error(message, code or _CODES.get(rule, "invalid_stream"))}, None)

    def _fail(self, rule: Rule, event: Json, raw: bytes | None) -> None:
        self._decide_numbering()
        if self.ended:
            return
        self.ended = True
        self.findings.muted = False
        self.findings.note(rule, event["error"]["message"])
        self.repairer.abandon()
        unsent = self.repairer.unsent_fields() if self._saw_chunk else {}
        self._sink.close({**unsent, **event}, None if unsent else raw)

    def end(self, ending: Ending, cause: str | None = None) -> None:
        self._decide_numbering()
        if self.ended:
            return
        choices = self.repairer.choices
        if not choices and not (self._saw_chunk or cause or ending in (Ending.DONE, Ending.CUT)):
            self.give_up(rules.UNREADABLE, "There is no chat or legacy completion chunk in this input.")
        elif nameless := [call for choice in choices for call in choice.tools.calls if not call.name]:
            self.findings.position = nameless[0].event
            self.give_up(rules.TOOL_NAME_MISSING, cause or "The stream ended with a tool call that has no name.")
        elif missing := self._what_is_missing(ending):
            self.give_up(rules.TRUNCATED, f"{cause.rstrip('.')}. {missing}" if cause else missing)
        else:
            if ending in (Ending.CLOSED, Ending.CUT):
                self.findings.note(rules.DONE_MISSING, "the stream just ends")
            self.ended = True
            self.repairer.finish(usage_on_finish=self._usage_on_finish)
            self._sink.close(None, None)

    def _what_is_missing(self, ending: Ending) -> str | None:
        choices = self.repairer.choices
        if not choices:
            return "The stream ended before any answer."
        if ending is Ending.DONE:
            unfinished = any(choice.finish is None and choice.tools.unfinished() for choice in choices)
            return "The stream ended in the middle of a tool call." if unfinished else None
        for choice in choices:
            # A server that goes on after a finish proves nothing by having sent one.
            doubtful = choice.went_on and (ending is Ending.CUT or choice.open_ended)
            if choice.finish is None or (doubtful and not self.repairer.usage_came_last):
                return "The stream ended before its finish reason."
        if len(choices) < (self._asked.choices or 0):
            return f"The stream ended after {len(choices)} of {self._asked.choices} choices."
        return None


def _is_keep_alive(value: Any) -> bool:
    if not isinstance(value, dict):
        return is_keep_alive(value)
    if not value.get("choices"):
        return not value or is_sign_of_life(value)
    # An empty chunk under a made-up model. Coming first, it would give its id and model to the whole stream.
    return (
        value.get("model") in NAMES
        and not (value.get("usage") or value.get("error"))
        and all(
            isinstance(delta := choice.get("delta"), dict) and not (has_payload(delta) or choice.get("finish_reason"))
            for choice in listed_choices(value)
        )
    )


def _is_whole_answer(value: Any) -> bool:
    choices = value.get("choices") if isinstance(value, dict) else None
    if not (isinstance(choices, list) and choices and value.get("object") != "chat.completion.chunk"):
        return False
    return all(
        isinstance(choice, dict)
        and (
            (isinstance(choice.get("message"), dict) and (choice.get("finish_reason") or not choice.get("delta")))
            or ("text" in choice and choice.get("finish_reason") and value.get("usage"))
        )
        for choice in choices
    )


_CODES: Mapping[Rule, str] = {rules.TRUNCATED: "stream_truncated", rules.STREAM_FAILED: "stream_failed"}
