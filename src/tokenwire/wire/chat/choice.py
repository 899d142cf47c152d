"""One choice of a stream: each of its entries becomes the entries that should have been sent, and a finish."""

from collections.abc import Callable

from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.budget import ReaderBudget
from tokenwire.wire.characters import SurrogateBuffer
from tokenwire.wire.chat.agreement import Agreement
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.delta import TEXT_FIELDS, DeltaRepairer, has_payload
from tokenwire.wire.chat.envelope import Envelope
from tokenwire.wire.chat.finish import CUT_SHORT, GivenFinish, later_finish
from tokenwire.wire.chat.leftovers import Leftovers
from tokenwire.wire.chat.logprobs import repair_logprobs
from tokenwire.wire.chat.reading import rename_reasoning
from tokenwire.wire.chat.tool_calls import CallState, ToolCalls
from tokenwire.wire.findings import Findings, quote
from tokenwire.wire.values import LENIENT_JSON, dumps, excerpt, set_aside


class ChoiceRepairer:
    def __init__(self, index: int, asked: Asked, envelope: Envelope, findings: Findings, budget: ReaderBudget) -> None:
        self.index = index
        self.finish: Json | None = None
        """The entry that will end this choice. It is held back, and edited as more is learnt."""
        self.finish_sent = False
        self.went_on = False
        """It added to the answer after a finish, so its finishes are not to be trusted."""
        self.open_ended = True
        """No finish has come since it last added to the answer."""
        self.leftovers = Leftovers(asked, findings, budget) if asked.parse_markup and not envelope.legacy else None
        self._given: GivenFinish | None = None
        self._agreement = Agreement(asked, findings)
        self._asked = asked
        self._legacy = envelope.legacy
        self._findings = findings
        self._budget = budget
        self._field_names = {"role", *TEXT_FIELDS}
        self._surrogates = SurrogateBuffer(findings)
        self._deltas = DeltaRepairer(findings, self._surrogates)
        self._fed_by_deltas = False
        self.tools = ToolCalls(
            findings, budget, self._surrogates, asked, lambda seed: envelope.call_id(f"{index}.{seed}")
        )

    @property
    def reason(self) -> str | None:
        return self.finish["finish_reason"] if self.finish else None

    @property
    def settled(self) -> bool:
        return self.finish is None and not (self._surrogates.held or self.tools.deferring)

    def keeper(self, field: str, call: int | None) -> Callable[[str], bool] | None:
        """What must see each text of a run, and can end the run by refusing one."""
        if call is not None:
            return self.tools.calls[call].arguments.add_if_plain
        return self.leftovers.pass_if_plain if self.leftovers and field == "content" else None

    def entry(self, delta: Json | None = None) -> Json:
        """A new entry for this choice."""
        delta = delta or {}
        if self._legacy:
            return {"text": delta.get("content", ""), "index": self.index, "logprobs": None, "finish_reason": None}
        return {"index": self.index, "delta": delta, "finish_reason": None}

    def opening(self) -> Json:
        self._deltas.opened = True
        return self.entry({"role": "assistant"})

    def add(self, entry: Json, given: GivenFinish | None, sends: list[Json], finishes: list[Json]) -> bool:
        """Put what to send now in `sends`, and a first finish in `finishes`. True if the answer grew."""
        reason = given.reason if given else None
        # Findings at or after the finish quote the entry's text or delta, which repair is about to edit.
        said = excerpt(quote(entry, "delta", "text", "message")) if given or self.finish else ""
        entries, finish = (self._repair_legacy if self._legacy else self._repair_chat)(entry, reason, said)
        grew = any(each["text"] if self._legacy else has_payload(each["delta"]) for each in entries)
        if self.finish and entries:
            entries = self._after_finish(entries, grew, said)
        sends += self._passed_on(entries)
        if finish and given and self.finish:
            self._findings.edit(rules.FINISH_REPEATED, given.quote)
            finish["finish_reason"] = later_finish(self.finish["finish_reason"], finish["finish_reason"])
            self._given = given if finish["finish_reason"] == reason else self._given
            self._budget.keep_fields(self, finish)
            self.finish |= {key: value for key, value in finish.items() if value not in (None, "")}
        elif finish:
            finishes.append(finish)
            self.finish, self._given = finish, given
        if finish and self.tools.calls:
            self.tools.settle_name(self.tools.calls[-1])
        self.open_ended = not finish and (self.open_ended or grew)
        return grew

    def _passed_on(self, entries: list[Json]) -> list[Json]:
        """Apply the options to entries that are otherwise ready, and take note of what they say."""
        if self._legacy:
            return entries
        ready = []
        for entry in entries:
            delta = entry["delta"]
            self._rename_reasoning(delta)
            if self.leftovers:
                if "tool_calls" in delta and (last := self.leftovers.interrupt()):
                    ready.append(self.entry(last))
                self.leftovers.add(delta)
                delta = {**delta, "content": None}  # Whether its text is an answer shows only at the end.
            self._agreement.watch(delta)
            ready.append(entry)
        return ready

    def _rename_reasoning(self, delta: Json) -> None:
        if self._asked.reasoning_field and rename_reasoning(delta, self._asked.reasoning_field):
            self._findings.edits += 1

    def _after_finish(self, entries: list[Json], grew: bool, said: str) -> list[Json]:
        self.went_on |= grew
        if self.finish_sent:
            self._findings.note(rules.FINISH_EARLY, said)
            return entries if grew else []
        self._findings.edit(rules.FINISH_EARLY, said)
        return self._last_token() + entries

    def _last_token(self) -> list[Json]:
        """Take back the legacy token that waits with its `length`."""
        if not (self._legacy and self.finish and self.finish["text"] and not self.finish_sent):
            return []
        token = {**self.finish, "finish_reason": None}
        self.finish |= {"text": "", "logprobs": None}
        return [token]

    def close(self, tokens: int | None = None) -> list[tuple[Json, Json]]:
        """Settle a finished choice, of so many `tokens` if that is known.

        Returns last entries, each after the opening of the call that it belongs to.
        """
        assert self.finish
        reason = self.finish["finish_reason"]
        late: list[tuple[Json, Json]] = [({}, entry) for entry in self._last_text(cut_short=reason in CUT_SHORT)]
        for call in self.tools.calls:
            call.arguments.settle()
            self.tools.settle_name(call)
            late += [({}, entry) for entry in self._deferred(call)]
            if call.arguments.blank and not (call.custom or reason in CUT_SHORT):
                self._findings.edit(rules.TOOL_ARGUMENTS_EMPTY, f"no arguments for {call.given_name}", at=call.event)
                late.append((call.header, self.entry({"tool_calls": [call.entry("{}")]})))
        self.tools.stop_deferring()
        if parsed := self._parsed_calls():
            late += [({}, entry) for entry in parsed]
            reason = reason if reason in CUT_SHORT else "tool_calls"
        if not self._legacy:
            reason = self._agreement.true_reason(reason, self._given, self.tools.calls, tokens)
            self._agreement.judge_calls(self.tools.calls, reason)
        self._findings.edits += reason != self.reason
        self.finish["finish_reason"] = reason
        return late

    def abandon(self) -> list[Json]:
        """Settle a choice of a failed stream. Returns the text that it still held."""
        for call in self.tools.calls:
            call.arguments.settle()
        deferred = [entry for call in self.tools.calls for entry in self._deferred(call)]
        return self._last_token() + self._last_text(cut_short=True) + deferred + self._parsed_calls()

    def _last_text(self, *, cut_short: bool) -> list[Json]:
        entries = self._leftover_surrogates()
        for entry in () if self._legacy else entries:
            self._rename_reasoning(entry["delta"])
        if self.leftovers:
            if last := self.leftovers.end([entry["delta"] for entry in entries], cut_short=cut_short):
                entries.append(self.entry(last))
            self._agreement.watch({"content": self.leftovers.has_text, "reasoning": self.leftovers.has_reasoning})
        return entries

    def _parsed_calls(self) -> list[Json]:
        """Entries for the calls that were in the text. Some servers send a call both there and as a call."""
        if not (self.leftovers and self.leftovers.calls):
            return []
        made = [(call.name, call.arguments.value or {}) for call in self.tools.calls if not call.custom]
        calls, self.leftovers.calls = self.leftovers.calls, []
        return [
            self.entry({"tool_calls": [entry]})
            for call, event in calls
            if not made or (call.name, LENIENT_JSON.decode(call.arguments)) not in made
            for entry in self.tools.append(call.name, call.arguments, event)
        ]

    def _deferred(self, call: CallState) -> list[Json]:
        return [self.entry({"tool_calls": [entry]}) for entry in self.tools.take_deferred(call)]

    def _repair_chat(self, entry: Json, reason: str | None, said: str) -> tuple[list[Json], Json | None]:
        """The entries to send now, and the finish to hold."""
        self._find_delta(entry)
        delta = entry["delta"]
        if entry.get("logprobs") is not None:
            repair_logprobs(entry, self._findings)
        self._deltas.repair(delta)
        if not delta.keys() <= self._field_names:  # Each field may have state of its own.
            self._budget.keep(list(delta.keys() - self._field_names))
            self._field_names.update(delta)
        if reason is None:
            return self._split_calls(entry), None
        if not delta:
            return [], entry
        breaks_go = isinstance(delta.get("content"), str) or has_payload(delta)
        self._findings.edit(rules.FINISH_WITH_DELTA if breaks_go else rules.FINISH_NOT_ALONE, said)
        if all(value in (None, "") for value in delta.values()):
            delta.clear()
            return [], entry
        finish = self._split_finish(entry)
        return self._split_calls(entry), finish

    def _leftover_surrogates(self) -> list[Json]:
        """Entries for halves of characters whose other halves never came."""
        fields, self._surrogates.held = self._surrogates.held, {}
        return [self.entry({field: "\ufffd"}) for field in fields if field in TEXT_FIELDS]

    def _find_delta(self, entry: Json) -> None:
        delta, message = entry.get("delta"), entry.get("message")
        if not isinstance(delta, dict):
            self._findings.edit(rules.DELTA_MISSING, quote(entry, "delta"))
            text = delta if isinstance(delta, str) else entry.get("text")
            if not isinstance(delta, str):
                set_aside(entry, "delta")
            delta = entry["delta"] = {"content": text} if text and isinstance(text, str) else {}
        if not isinstance(message, dict) or has_payload(delta):
            self._fed_by_deltas = self._fed_by_deltas or has_payload(delta)
        elif not self._fed_by_deltas and has_payload(message):
            self._findings.edit(rules.DELTA_MISSING, "the answer under `message`")
            delta.update(entry.pop("message"))
        elif message.get("tool_calls") and not self.tools.calls:
            # After real deltas a message only sums them up, but it may be the one place that has the calls.
            self._findings.edit(rules.DELTA_MISSING, "tool calls under `message`")
            delta["tool_calls"] = message.pop("tool_calls")

    def _split_calls(self, entry: Json) -> list[Json]:
        delta = entry["delta"]
        if "tool_calls" not in delta:
            return [entry]
        given = delta["tool_calls"]
        calls = [repaired for call in given for repaired in self.tools.repair(call)]
        # openai-go takes a delta with any text field, even an empty one, for text alone.
        texts = [field for field in ("content", "refusal") if delta.get(field) is not None]
        if len(given) > 1 or texts:
            fault = f"`{texts[0]}` beside a tool entry" if texts else f"{len(given)} tool entries in one delta"
            self._findings.edit(rules.TOOL_ENTRIES, fault)
            for field in texts:
                if not delta[field]:
                    del delta[field]
        del delta["tool_calls"]
        if calls and not any(delta.get(field) for field in texts):
            delta["tool_calls"] = [calls.pop(0)]
        elif not delta and entry.keys() <= {"index", "delta", "finish_reason"}:
            return []
        return [entry, *(self.entry({"tool_calls": [call]}) for call in calls)]

    def _repair_legacy(self, entry: Json, reason: str | None, said: str) -> tuple[list[Json], Json | None]:
        findings = self._findings
        if not isinstance(text := entry.get("text"), str):
            findings.edit(rules.DELTA_MISSING, quote(entry, "text"))
            holder = entry.get("delta") or entry.get("message")
            if text is None and isinstance(holder, dict):
                text = holder.get("content")
            text = text if isinstance(text, str) else "" if text is None else dumps(text).decode()
        entry["text"] = self._surrogates.join("content", text)
        if not isinstance(entry.get("logprobs", False), dict | None):
            findings.edit(rules.LOGPROBS_SHAPE, quote(entry, "logprobs"))
            if "logprobs" in entry:
                set_aside(entry, "logprobs")
            entry["logprobs"] = None
        if reason is None:
            return [entry], None
        # `length` rides on the last token, as at OpenAI.
        if not entry["text"] or (reason == "length" and self.finish is None and self._asked.length_on_last_token):
            return [], entry
        findings.edit(rules.FINISH_NOT_ALONE, said)
        return [entry], self._split_finish(entry)

    def _split_finish(self, entry: Json) -> Json:
        finish = self.entry()
        for key in [key for key in entry if "finish" in key or "stop" in key]:
            finish[key] = entry.pop(key)
        entry["finish_reason"] = None
        return finish
