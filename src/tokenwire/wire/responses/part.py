"""One text that is streamed: a part of a message or of reasoning, or a call's arguments."""

from collections.abc import Callable
from io import StringIO

from msgspec.json import decode

from tokenwire.core.json import Json
from tokenwire.wire.arguments import ArgumentsRepairer, ArgumentsRules
from tokenwire.wire.blocks.rules import EVENT_FIELD
from tokenwire.wire.characters import SurrogateBuffer
from tokenwire.wire.responses import rules
from tokenwire.wire.responses.grammar import ARGUMENTS, OUTPUT_TEXT, PartList, State, TextKind
from tokenwire.wire.responses.outbox import Outbox, Waiting
from tokenwire.wire.responses.shapes import parses, text_of
from tokenwire.wire.values import dumps

_ARGUMENTS_RULES = ArgumentsRules(rules.ARGUMENTS_CUMULATIVE, rules.ARGUMENTS_EMPTY)


class Part:
    """Sends a part's events. `kind` is None for a part of an unknown type, which has no text to follow."""

    def __init__(self, kind: TextKind | None, parts: PartList | None, fields: Json, out: Outbox) -> None:
        self.kind = kind
        self.parts = parts
        self.fields = fields
        """The part as it was added."""
        self.state = State.PART_OPEN if kind else State.TEXT_DONE
        self.place: Json = {}
        """The id and indexes that its events carry. A call has none while it waits for its name."""
        self.preset = ""
        """Text that it was opened with, which the deltas may repeat or go on from."""
        self.goes_on = False
        """It holds text that came after a done event. The server's next done events may have the earlier text too."""
        self.waiting: Waiting | None = None
        """A done event with arguments that do not parse. A failure may follow, and must find the call open."""
        self._out = out
        self._streamed = StringIO()
        self._final: str | None = None
        self._done = b""
        self._ahead = ""
        """Text that was sent from a done event, and whose own deltas may yet come."""
        self._lists: dict[str, list[bytes]] = {"annotations": [], "logprobs": []}
        self._characters = SurrogateBuffer(out.findings)
        self._arguments = (
            ArgumentsRepairer(out.findings, out.budget, "delta", _ARGUMENTS_RULES) if kind is ARGUMENTS else None
        )
        self._doubted: list[tuple[Waiting, str]] = []
        """Deltas that the next one may show to be snapshots, each with the text that its bytes have."""

    @property
    def text(self) -> str:
        return (self._streamed.getvalue() or self.preset) if self._final is None else self._final

    def whole(self) -> Json:
        """The part so far."""
        if self._done:
            return decode(self._done, type=dict)
        if not self.kind:
            return self.fields
        lists = {name: self._collected(name) for name, each in self._lists.items() if each}
        return self.fields | {self.kind.field: self.text} | lists

    def locate(self, event: Json) -> None:
        for key, value in self.place.items():
            self._out.put(rules.ITEM_ID if key == "item_id" else rules.ITEM_INDEX, event, key, value)

    def announce(self, place: Json) -> None:
        """Send what a call was given before it could be opened."""
        self.place = place
        if text := self._streamed.getvalue():
            self._send("delta", {"delta": text})

    def delta(self, event: Json) -> Callable[[str], int] | None:
        """Send a delta. If like ones need no reading, return the function that keeps their text."""
        out = self._out
        if not isinstance(event.get("delta"), str):
            given = event.get("delta", event.get("text"))
            if self.kind is not ARGUMENTS and isinstance(given, dict):
                given = given.get("text")
            out.put(EVENT_FIELD, event, "delta", text_of(given))
        text = event["delta"] = self._characters.join("delta", event["delta"])
        if self.preset and text:
            preset, self.preset = self.preset, ""
            whole = self.kind is ARGUMENTS and parses(preset)
            if not (whole or preset.startswith(text) or text.startswith(preset)):
                self._add(preset)
                if self._arguments:
                    self._arguments.add({"delta": preset})
        if arguments := self._arguments:
            arguments.add(event)
            if arguments.in_doubt or (arguments.provisional and not arguments.empty):
                self.locate(event)
                self._doubted.append((out.wait(event), text))
                return None
            self._send_doubted()
        self._keep(event["delta"])
        if logprobs := event.get("logprobs"):
            self._collect("logprobs", logprobs if isinstance(logprobs, list) else [])
        if not self.place:
            return None
        self.locate(event)
        out.forward(event)
        if logprobs or self.preset or self._characters.held:
            return None
        return self._keep_plain_arguments if self._arguments else self._streamed.write

    def _keep_plain_arguments(self, text: str) -> int:
        return self._streamed.write(text) if self._arguments and self._arguments.add_if_plain(text) else 0

    def end_doubt(self) -> None:
        """Send the deltas that wait, since an event of another kind has come."""
        if self._arguments and self._doubted:
            self._arguments.settle()
            self._arguments.sent()
            self._send_doubted()

    def _send_doubted(self) -> None:
        for (event, raw, _), text in self._doubted:
            self._keep(event["delta"])
            if self.place:
                exact = event | self.place
                self._out.send(exact, raw if exact == event and event["delta"] == text else None)
        self._doubted.clear()

    def catches_up(self, delta: object) -> bool:
        """Take a delta that its done event has overtaken. Returns whether it is one."""
        if not (isinstance(delta, str) and delta and self._ahead.startswith(delta)):
            return False
        self._ahead = self._ahead[len(delta) :]
        return True

    def annotation(self, event: Json) -> None:
        if type(event.get("annotation_index")) is not int:
            self._out.put(rules.ITEM_INDEX, event, "annotation_index", len(self._lists["annotations"]))
        self._collect("annotations", [event["annotation"]] if event.get("annotation") else [])
        self.locate(event)
        self._out.forward(event)

    def text_done(self, event: Json) -> None:
        assert self.kind
        field = self.kind.field
        self._out.put(EVENT_FIELD, event, field, given := text_of(event.get(field)))
        self.locate(event)
        if self.waiting:  # Each repeat reads all the text again, which must not go on for ever.
            self._out.budget.kept += self._streamed.tell()
        if not self.place or (self.kind is ARGUMENTS and not parses(self.best(given))):
            self.waiting = self._out.wait(event)
            return
        self._out.put(rules.DONE_EMPTY, event, field, self._settle(given))
        self._out.forward(event)

    def part_done(self, event: Json) -> None:
        part = event["part"]
        if self.kind:
            self._out.put(rules.DONE_EMPTY, part, self.kind.field, self.finish_text(part[self.kind.field]))
        self._done, self.state = self._out.pack(part), State.PART_DONE
        self.locate(event)
        self._out.forward(event)

    def close(self, given: Json | None = None) -> None:
        """Send the done events that are still missing. `given` is the part as a later event has it."""
        if self.kind:
            self.finish_text("")
        if self.state is not State.PART_DONE and self.parts:
            part = given or self.whole()
            self._done = self._out.pack(part)
            self._out.send({"type": f"{self.parts.events}.done", **self.place, "part": part})
        self.state = State.PART_DONE

    def finish_text(self, given: str) -> str:
        """End the text if it is still open, and return what an event that has it as `given` should have."""
        assert self.kind
        if self._final is not None:
            if not given or self._ends(given) or (self.kind is ARGUMENTS and (given == "{}" or not parses(given))):
                return self._final
            if given != self._final:
                self._out.findings.note(rules.TEXT_DIFFERS, {self.kind.field: given})
            return given
        if self.waiting:
            event, raw, _ = self.waiting
            text = self._settle(self.best(given))
            exact = event | self.place | {self.kind.field: text}
            self._out.send(exact, raw if dumps(exact) == dumps(event) else None)
        else:
            text = self._settle(given)
            self._send("done", {self.kind.field: text}, self._collected("logprobs"))
        return text

    def best(self, given: str) -> str:
        """The whole text, of all that the server has sent for it. Done events count for more than deltas."""
        assert self.kind
        if self._ends(given):
            return self.text
        done = self.waiting.event[self.kind.field] if self.waiting else ""
        texts = [text for text in (given, done, self.text) if text]
        if self.kind is ARGUMENTS:
            texts = sorted(texts, key=lambda text: (not parses(text), text == "{}"))
            if len(texts) > 1 and texts[0] == "{}" != given:  # A placeholder does not complete arguments that are cut.
                texts = [text for text in texts if text != "{}"] or texts
        return texts[0] if texts else ""

    def _ends(self, given: str) -> bool:
        return self.goes_on and bool(self.text) and given.endswith(self.text)

    def _settle(self, given: str) -> str:
        assert self.kind
        streamed, text = self._streamed.getvalue(), self.best(given)
        if self._characters.held and not given:
            text += "\ufffd"
        if not text.startswith(streamed):
            self._out.findings.note(rules.TEXT_DIFFERS, {self.kind.field: text})
        elif rest := text[len(streamed) :]:
            if given and text != self.preset:
                rule = rules.TEXT_NOT_STREAMED if self.kind.item == "message" else rules.DELTAS_MISSING
                self._out.findings.note(rule, {self.kind.field: given})
            self._add(rest)
            self._ahead = rest
        self._final, self.state, self.waiting = text, State.TEXT_DONE if self.parts else State.PART_DONE, None
        return text

    def _add(self, text: str) -> None:
        self._keep(text)
        if self.place:
            self._send("delta", {"delta": text})

    def _keep(self, text: str) -> None:
        self._out.budget.kept += self._streamed.write(text)

    def _collect(self, name: str, values: list[object]) -> None:
        self._lists[name] += map(self._out.pack, values)

    def _collected(self, name: str) -> list[object]:
        return [decode(each) for each in self._lists[name]]

    def _send(self, step: str, fields: Json, logprobs: list[object] | None = None) -> None:
        assert self.kind
        more = {"logprobs": logprobs or []} if self.kind is OUTPUT_TEXT else {}
        self._out.send({"type": f"{self.kind.events}.{step}", **self.place, **fields, **more})
