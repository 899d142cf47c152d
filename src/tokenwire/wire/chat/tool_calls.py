"""One choice's tool calls: which call each entry belongs to, and the entries that should have been sent."""

from collections.abc import Callable
from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.arguments import ArgumentsRepairer, ArgumentsRules
from tokenwire.wire.budget import ReaderBudget, memory_for
from tokenwire.wire.characters import SurrogateBuffer
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.findings import Findings, quote
from tokenwire.wire.values import MAX_ITEMS, TooLarge, dumps, integer, set_aside


def _word(value: Any) -> str:
    return value if isinstance(value, str) else str(value) if type(value) is int else ""


def _has_no_vendor_field(entry: Json) -> bool:
    return entry.keys() <= {"index", "id", "type", "function"} and entry["function"].keys() <= {"name", "arguments"}


_ARGUMENTS_RULES = ArgumentsRules(rules.TOOL_ARGUMENTS_CUMULATIVE, rules.TOOL_ARGUMENTS_EMPTY)


class CallState:
    """What is known of one tool call so far."""

    def __init__(self, header: Json, given_id: str, arguments: ArgumentsRepairer, event: int | None) -> None:
        self.header = header
        """The opening entry. Late pieces of the id and name are written into it until it is sent."""
        self.event = event
        """The event that opened it."""
        self.given_id = given_id
        self.renamed_from = ""
        self.custom = header.get("type") == "custom"
        self.arguments = arguments
        self.sent = False
        self.deferred: list[Json] = []
        """Entries that wait for an earlier call's arguments to end."""
        self.deferred_bytes = 0
        self.input: list[str] = []
        """A custom tool's free text, in place of arguments."""
        self.ids_rotate = False
        """Its fragments came under several ids, so a new id does not show a new call."""
        self.has_own_index = False
        """A fragment came under its index, so those under another are not its own."""
        self.reopened_as: str | None = None
        """The id, or "", of an opening that came again after the arguments. Only more arguments make it a call."""

    @property
    def name(self) -> str:
        if self.custom:
            return _word(self.header["custom"].get("name")) or "custom"
        return str(self.header["function"]["name"])

    @property
    def given_name(self) -> str:
        """The name as the server spells it, which is how its later entries repeat it."""
        return self.renamed_from or self.name

    @property
    def blocks_the_next(self) -> bool:
        return not self.custom and self.arguments.open

    def is_followed_by(self, fragment: str) -> bool:
        """Whether a fragment starts the arguments of some other call."""
        arguments = self.arguments
        return fragment.lstrip().startswith("{") and not arguments.provisional and arguments.complete

    def entry(self, arguments: str) -> Json:
        return {"index": self.header["index"], "function": {"arguments": arguments}}


class ToolCalls:
    def __init__(
        self,
        findings: Findings,
        budget: ReaderBudget,
        surrogates: SurrogateBuffer,
        asked: Asked,
        fresh_id: Callable[[str], str],
    ) -> None:
        self.calls: list[CallState] = []
        self._findings = findings
        self._surrogates = surrogates
        self._budget = budget
        self._released = 0
        """How many calls' entries go out as they come. The later calls are deferred."""
        self._offer = asked.offer
        self._offered = asked.offer.functions
        self._fresh_id = fresh_id
        self._by_index: dict[int | None, CallState] = {}
        self._by_id: dict[str, CallState] = {}
        self._unsettled: dict[CallState, None] = {}

    def repair(self, entry: Json) -> list[Json]:
        """Repair an entry, and return those to send now: none, itself, or several that it opens or releases."""
        custom = isinstance(entry.get("custom"), dict) and not entry.get("function")
        function = {} if custom else self._function(entry)
        index, given_id, name = integer(entry.get("index")), _word(entry.get("id")), _word(function.get("name"))
        fragment = function.get("arguments", "")
        self._budget.check(memory_for(fragment))
        call = self._owner(index, given_id, name, fragment, custom)
        if call and call.reopened_as is not None and call.is_followed_by(fragment):
            entry["id"] = given_id = call.reopened_as or given_id
            name, call = name or call.given_name, None
        elif call and name and not fragment and not call.arguments.provisional and call.arguments.complete:
            call.reopened_as = given_id
            self._budget.keep_fields(call, {"id": given_id})
        if not (call or custom or given_id or name or fragment) and _has_no_vendor_field(entry):
            # Servers that write out empty structs put one of these beside plain text.
            self._findings.edit(rules.FIELD_TYPE, "an entry in `tool_calls` with no id, name or arguments")
            return []
        position = call.header["index"] if call else len(self.calls)
        if type(entry.get("index")) is not int or index != position:
            given = dumps(entry["index"]).decode() if "index" in entry else "no `index`"
            self._findings.edit(rules.TOOL_INDEX, f"{given} for call {position}")
            entry["index"] = position
        if call:
            call.has_own_index |= index == position
            entries = [entry] if custom or call.custom else self._continue(call, entry, given_id, name)
        else:
            call, entries = self._open(entry, given_id, name, custom)
            self._budget.keep([given_id, call.header])
        if index not in self._by_index:
            self._budget.keep(index)
        self._by_index[index] = call
        if custom and isinstance(text := entry["custom"].get("input"), str):
            call.input.append(text)
            self._budget.keep(text)
        if entries and not (custom or call.custom):
            function = entries[-1]["function"]
            function["arguments"] = self._surrogates.join(f"call {position}", function["arguments"])
            call.arguments.add(function)
            self._unsettled[call] = None
            if not call.arguments.empty:
                self.settle_name(call)
        return self._one_call_at_a_time(position, entries)

    def settle_name(self, call: CallState) -> None:
        """Give a call whose name is whole the offered name that it means, while its opening can still change."""
        if self._offered and not (call.sent or call.custom) and (meant := self._offer.meant_by(call.name)):
            self._findings.edit(rules.TOOL_NAME_ALTERED, {"name": call.name}, at=call.event)
            call.renamed_from, call.header["function"]["name"] = call.name, meant

    def append(self, name: str, arguments: str, event: int | None) -> list[Json]:
        """Add a whole call that came some other way, and return its entries."""
        function = {"name": name, "arguments": ""}
        header = {"index": len(self.calls), "id": self._new_id(name), "type": "function", "function": function}
        call = CallState(header, "", self._new_arguments(), event)
        self.calls.append(call)
        entry = call.entry(arguments)
        call.arguments.add(entry["function"])
        call.arguments.event = event
        return [header, entry]

    def _new_id(self, name: str) -> str:
        made = self._fresh_id(f"{len(self.calls)}{name}")
        while made in self._offer.used_ids:  # In a capture, ids follow from bytes that each turn may repeat.
            made = self._fresh_id(made)
        return made

    @property
    def deferring(self) -> bool:
        return self._released < len(self.calls)

    def take_deferred(self, call: CallState) -> list[Json]:
        self._budget.deferred -= call.deferred_bytes
        entries, call.deferred, call.deferred_bytes = call.deferred, [], 0
        return entries

    def stop_deferring(self) -> None:
        self._released = MAX_ITEMS

    def _one_call_at_a_time(self, position: int, entries: list[Json]) -> list[Json]:
        """Defer a call's entries while the arguments before it are open. SDKs end a call when the next one starts."""
        if not self.deferring:
            return entries
        arrived_early = position >= self._released
        if arrived_early:
            self.calls[position].deferred += entries
        elif entries:
            self._findings.edit(rules.TOOL_INTERLEAVED, f"more of call {position} after call {self._released} opened")
        ready = [] if arrived_early else list(entries)
        while self.deferring and not (self._released and self.calls[self._released - 1].blocks_the_next):
            ready += self.take_deferred(self.calls[self._released])
            self._released += 1
        if position >= self._released:
            self._findings.edits += 1  # The chunk loses its entry, though there is no fault to note yet.
            size = memory_for(entries)
            self.calls[position].deferred_bytes += size
            self._budget.deferred += size
        return ready

    def waiting(self, *, impatient: bool) -> bool:
        """Whether entries handed out may still change. When `impatient`, only a real doubt counts."""
        for call in [call for call in self._unsettled if not call.deferred]:
            arguments = call.arguments
            may_change = arguments.provisional and not (impatient or call.sent or self._opening_is_final(call))
            if not call.name or arguments.in_doubt or may_change:
                return True
            del self._unsettled[call]
        return False

    def _opening_is_final(self, call: CallState) -> bool:
        """Whether the request shows that the name is whole, and that arguments must follow."""
        if not (call.given_id and call.arguments.empty and self._offer.required_arguments(call.name)):
            return False
        return sum(name.startswith(call.name) for name in self._offered) == 1

    def unfinished(self) -> bool:
        """Whether a call is cut short. One with no arguments is whole only if its tool needs none."""
        return any(
            self._needs_arguments(call.name) if call.arguments.empty else not call.arguments.complete
            for call in self.calls
            if not call.custom
        )

    def _needs_arguments(self, name: str) -> bool:
        name = self._offer.meant_by(name) or name
        return name not in self._offered or bool(self._offer.required_arguments(name))

    def sent(self) -> None:
        for call in reversed(self.calls[: self._released]):
            if call.sent:
                break
            call.sent = True
            call.arguments.sent()
        self._unsettled = {call: None for call in self._unsettled if call.deferred}

    def _function(self, entry: Json) -> Json:
        if not isinstance(entry.get("function"), dict):
            self._findings.edit(rules.TOOL_LAYOUT, entry)
            set_aside(entry, "function")
            entry["function"] = {key: entry.pop(key) for key in ("name", "arguments") if key in entry}
        function: Json = entry["function"]
        if not isinstance(arguments := function.get("arguments"), str):
            rule = rules.TOOL_LAYOUT if arguments is None else rules.TOOL_ARGUMENTS_OBJECT
            self._findings.edit(rule, quote(function, "arguments"))
            function["arguments"] = "" if arguments is None else dumps(arguments).decode()
        return function

    def _owner(self, index: int | None, given_id: str, name: str, fragment: str, custom: bool) -> CallState | None:
        """The call that an entry continues, or None if it opens one."""
        last = self.calls[-1] if self.calls else None
        call = last if index is None else self._by_index.get(index)
        if call is None:
            if name or custom:
                goes_on = last and fragment and given_id and (given_id, name) == (last.given_id, last.given_name)
                return last if last and goes_on and not last.arguments.complete else None
            # A nameless fragment under a new index: some servers count fragments there.
            return self._by_id.get(given_id) or (
                last if last and not given_id and not last.arguments.complete else None
            )
        if given_id and given_id != call.given_id:
            if given_id in self._by_id:
                return self._by_id[given_id]
            if name and call.given_id and call.name:
                same = name == call.given_name and (not call.arguments.complete if fragment else call.ids_rotate)
                call.ids_rotate |= same
                return call if same else None
        if name and call.name:
            return None if self._names_another(call, name, fragment, labelled=index is not None) else call
        awaits_arguments = last and last.arguments.empty and not (last.custom or last.has_own_index)
        if awaits_arguments and not given_id and self._is_fresh(call, fragment):
            return last  # Openings are numbered, and every fragment says 0.
        return call

    @staticmethod
    def _is_fresh(call: CallState, fragment: str) -> bool:
        arguments = call.arguments
        return call.is_followed_by(fragment) and not (
            fragment == "{}" or arguments.repeated_by(fragment) or arguments.restated_by(fragment)
        )

    def _names_another(self, call: CallState, name: str, fragment: str, *, labelled: bool) -> bool:
        """Whether a named entry opens a call, though neither its index nor its id says so."""
        if call.arguments.empty:
            return (
                name != call.name and {name, call.name} <= self._offered.keys() and not self._begins(call.name + name)
            )
        if not (labelled or call.given_id) and call.arguments.came_whole_as(fragment):
            return True  # With no index and no id, each whole entry is a call, like the last one or not.
        return call.arguments.complete if name != call.given_name else self._is_fresh(call, fragment)

    def _begins(self, start: str) -> bool:
        return any(name.startswith(start) for name in self._offered)

    def _rest_of_name(self, so_far: str, piece: str) -> str:
        """What a piece adds to a name. Only the offered tools can tell a snapshot from a real piece."""
        if self._begins(so_far + piece) and (piece != so_far or so_far not in self._offered):
            return piece
        if piece == so_far or (piece.startswith(so_far) and self._begins(piece)):
            return piece[len(so_far) :]
        return "" if so_far in self._offered else piece

    def _new_arguments(self) -> ArgumentsRepairer:
        return ArgumentsRepairer(self._findings, self._budget, "arguments", _ARGUMENTS_RULES)

    def _open(self, entry: Json, given_id: str, name: str, custom: bool) -> tuple[CallState, list[Json]]:
        if len(self.calls) >= MAX_ITEMS:
            raise TooLarge(f"more than {MAX_ITEMS} tool calls")
        if reused := given_id and given_id in self._offer.used_ids:
            self._findings.edit(rules.TOOL_ID_REUSED, quote(entry, "id"))
            entry["id"] = self._new_id(name)
        elif not given_id or given_id in self._by_id or given_id != entry["id"]:
            self._findings.edit(rules.TOOL_ID_MISSING, quote(entry, "id"))
            usable = given_id and given_id not in self._by_id
            entry["id"] = given_id if usable else self._new_id(name)
        if entry.get("type") != (kind := "custom" if custom else "function"):
            self._findings.edit(rules.TOOL_TYPE, quote(entry, "type"))
            entry["type"] = kind
        call = CallState(entry, given_id, self._new_arguments(), self._findings.position)
        self.calls.append(call)
        self._by_id.setdefault(given_id if reused else entry["id"], call)
        if custom:
            return call, [entry]
        function = entry["function"]
        if function.get("name") != name:
            self._findings.edit(rules.TOOL_NAME_SPLIT, quote(function, "name"))
            function["name"] = name
        if not function["arguments"]:
            return call, [entry]
        self._findings.edit(rules.TOOL_LAYOUT, "arguments in the opening entry")
        first, function["arguments"] = function["arguments"], ""
        return call, [entry, call.entry(first)]

    def _continue(self, call: CallState, entry: Json, given_id: str, name: str) -> list[Json]:
        findings, function, edits = self._findings, entry["function"], self._findings.edits
        if given_id and not (call.given_id or call.sent or given_id in self._by_id):
            call.given_id = given_id
            if given_id not in self._offer.used_ids:
                call.header["id"] = given_id
            self._by_id[given_id] = call
            self._budget.keep(given_id)
        if name and (call.arguments.empty or not call.name) and (rest := self._rest_of_name(call.name, name)):
            piece, function["name"] = quote(function, "name"), rest
            if call.sent:
                # Too late to join. Most clients will, so the piece goes on.
                findings.note(rules.TOOL_NAME_SPLIT, piece)
                return [entry]
            findings.edit(rules.TOOL_NAME_SPLIT, piece)
            call.header["function"]["name"] += rest
            self._budget.keep(call.name)
            del function["name"]
        if "id" in entry or "name" in function:
            findings.edit(rules.TOOL_HEADER_REPEATED, quote(entry, "id") if "id" in entry else quote(function, "name"))
            entry.pop("id", None)
            function.pop("name", None)
        if "type" in entry:
            findings.edit(rules.TOOL_LAYOUT if entry["type"] == "function" else rules.TOOL_TYPE, quote(entry, "type"))
            del entry["type"]
        return [] if findings.edits != edits and entry == call.entry("") else [entry]
