"""Accumulating chunk by chunk, with news of what each one did."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire import rules, updates
from tokenwire.wire.chat.choice import ChoiceRepairer
from tokenwire.wire.chat.fold import Fold
from tokenwire.wire.chat.folding import Folding
from tokenwire.wire.chat.reading import FUNCTION_CALL_INDEX, CallDelta, read_calls, read_deltas, read_texts
from tokenwire.wire.chat.tool_calls import CallState
from tokenwire.wire.frame import Options
from tokenwire.wire.framing.framer import Ending
from tokenwire.wire.merge import value_of
from tokenwire.wire.partial_json import ArgumentsSoFar, PartialJson
from tokenwire.wire.updates import TEXT_UPDATES, Update
from tokenwire.wire.values import TooLarge, copied


class _ReportingFold(Fold):
    def __init__(self) -> None:
        super().__init__()
        self.updates: list[Update] = []
        self._arguments: dict[tuple[int, int], ArgumentsSoFar] = {}
        self._reported: set[tuple[int, str | int]] = set()

    def chunk(self, chunk: Json, raw: bytes | None) -> None:
        super().chunk(chunk, raw)
        for entry, delta in read_deltas(chunk):
            self.updates += [TEXT_UPDATES[kind](entry["index"], text) for kind, text in read_texts(delta)]
            for call in read_calls(delta):
                if call.call != FUNCTION_CALL_INDEX:
                    self._call_delta(entry["index"], call)

    def _call_delta(self, choice: int, piece: CallDelta) -> None:
        index, text = piece.call, piece.arguments
        if (choice, index) not in self._arguments:
            self._arguments[choice, index] = ArgumentsSoFar()
            self.finish_text(choice)
            if index:
                self._finish_previous_call(choice, index - 1)
        if text and not piece.custom:
            so_far, call = self._arguments[choice, index], self.choices[choice].calls[index]
            so_far.fragments.append(text)
            parse = partial(so_far.parse, len(so_far.fragments))
            name = value_of(call["function"].get("name", ""))
            self.updates.append(updates.ArgumentsDelta(choice, index, call["id"], name, text, parse))

    def _finish_previous_call(self, choice: int, index: int) -> None:
        # Calls may interleave, so the next one's opening ends this one only if its arguments are whole.
        parser, text = PartialJson(), "".join(self._arguments[choice, index].fragments)
        parser.feed(text)
        if parser.complete and self.first_time(choice, index):
            call = value_of(self.choices[choice].calls[index])
            self.updates.append(updates.ToolCallFinished(choice, index, call["id"], call["function"]["name"], text))

    def finish_text(self, choice: int) -> None:
        if not (folded := self.choices.get(choice)):
            return
        message = {"content": folded.text} if self.legacy else folded.message
        for field, kind in (("content", updates.ContentFinished), ("refusal", updates.RefusalFinished)):
            if (choice, field) not in self._reported and (text := value_of(message.get(field))):
                self._reported.add((choice, field))
                self.updates.append(kind(choice, text))

    def first_time(self, choice: int, part: str | int) -> bool:
        new = (choice, part) not in self._reported
        self._reported.add((choice, part))
        return new


class Accumulator:
    """Builds the answer from parsed chunks, repairing them as `repair` would."""

    def __init__(self, options: Options) -> None:
        self._fold = _ReportingFold()
        self._reader = Folding(options, fold=self._fold).reader

    def add(self, chunk: Mapping[str, Any]) -> list[Update]:
        reader = self._reader
        if not reader.ended:
            calls_before = {choice: len(choice.tools.calls) for choice in reader.repairer.choices}
            try:
                reader.event(copied(chunk), None)
            except TooLarge as limit:
                reader.give_up(rules.EVENT_TOO_LARGE, f"The stream has {limit}.")
            for choice in reader.repairer.choices:
                if not (choice.open_ended or reader.ended or (choice.leftovers and choice.leftovers.holds_text)):
                    self._report_finished(choice, calls_before.get(choice, 0))
        self._fold.raise_failure()
        return self._take()

    def end(self, *, done: bool = False) -> list[Update]:
        self._reader.end(Ending.DONE if done else Ending.UNMARKED)
        self._fold.raise_failure()
        for choice in self._reader.repairer.choices:
            self._report_finished(choice, None)
        return self._take()

    def snapshot(self) -> dict[str, Any]:
        """The answer so far. Finish reasons and usage appear once the stream has ended."""
        return self._fold.snapshot()

    def _report_finished(self, choice: ChoiceRepairer, calls_before: int | None) -> None:
        self._fold.finish_text(choice.index)
        for index, call in enumerate(choice.tools.calls):
            certain = calls_before is None or self._is_over(call, choice, opened_before=index < calls_before)
            if certain and not call.deferred and self._fold.first_time(choice.index, index):
                arguments = "".join(call.input) if call.custom else call.arguments.text
                if not (call.custom or arguments.strip() or choice.reason in ("length", "content_filter")):
                    arguments += "{}"
                update = updates.ToolCallFinished(choice.index, index, call.header["id"], call.name, arguments)
                self._fold.updates.append(update)

    @staticmethod
    def _is_over(call: CallState, choice: ChoiceRepairer, opened_before: bool) -> bool:
        """Whether a call's arguments have all come. A finish does not prove it: some servers put one on every chunk."""
        if not call.name:
            return False
        if call.arguments.empty:
            return choice.reason != "stop" or (opened_before and not choice.went_on)
        return choice.reason == "length" or call.arguments.complete

    def _take(self) -> list[Update]:
        taken, self._fold.updates = self._fold.updates, []
        return taken
