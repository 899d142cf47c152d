"""The fields of a chat delta, apart from the entries of its tool calls."""

from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.characters import SurrogateBuffer
from tokenwire.wire.findings import Findings, quote
from tokenwire.wire.values import MAX_ITEMS, TooLarge, dumps

REASONING_FIELDS = ("reasoning_content", "reasoning")
TEXT_FIELDS = ("content", "refusal", *REASONING_FIELDS)
_MAX_NAME = 4096
_INNER_TEXT_FIELDS = ("text", "summary", "transcript", "arguments")
_THINKING_PARTS = ("thinking", "reasoning", "reasoning_text")


def has_payload(delta: Json) -> bool:
    """Whether a delta adds to the answer."""
    return any(delta.get(field) for field in (*TEXT_FIELDS, "tool_calls", "function_call", "audio"))


class DeltaRepairer:
    def __init__(self, findings: Findings, surrogates: SurrogateBuffer) -> None:
        self.opened = False
        self._findings = findings
        self._surrogates = surrogates
        self._function_name = ""
        self._list_lengths: dict[str, int] = {}

    def repair(self, delta: Json) -> None:
        if not self.opened or "role" in delta:
            self._role(delta)
        if isinstance(delta.get("content"), list | dict):
            self._flatten_content(delta)
        for field, value in list(delta.items()):
            if isinstance(value, str) and field in TEXT_FIELDS:
                delta[field] = self._surrogates.join(field, value)
            elif field in ("content", "refusal"):
                if value is not None:
                    self._findings.edit(rules.FIELD_TYPE, {field: value})
                    delta[field] = dumps(value).decode()
            elif field == "tool_calls":
                self._tool_list(delta)
            elif field == "function_call":
                self._function_call(delta)
            elif isinstance(value, list):
                self._number_entries(field, value)
                for entry in value:
                    self._join_surrogates(field, entry)
            elif isinstance(value, dict):
                self._join_surrogates(field, value)

    def _join_surrogates(self, field: str, holder: Any) -> None:
        for key in _INNER_TEXT_FIELDS if isinstance(holder, dict) else ():
            if isinstance(holder.get(key), str):
                holder[key] = self._surrogates.join(f"{field}.{key}", holder[key])

    def _role(self, delta: Json) -> None:
        role = delta.get("role")
        if self.opened:
            self._findings.edit(rules.ROLE_REPEATED if role else rules.FIELD_TYPE, {"role": role})
            del delta["role"]
        elif role != "assistant":
            self._findings.edit(rules.ROLE_MISSING, quote(delta, "role"))
            rest = {key: value for key, value in delta.items() if key != "role"}
            delta.clear()
            delta.update(role="assistant", **rest)
        self.opened = True

    def _flatten_content(self, delta: Json) -> None:
        parts = delta["content"]
        self._findings.edit(rules.CONTENT_PARTS, parts)
        text, thinking, others = [], [], []
        for part in parts if isinstance(parts, list) else [parts]:
            kind = part.get("type", "text") if isinstance(part, dict) else "text"
            if kind in _THINKING_PARTS:
                thinking.append(_text_of(part.get("thinking") or part.get("reasoning") or part))
                # A signature must survive, or the next turn fails.
                if rest := {k: v for k, v in part.items() if k not in ("type", "text", *_THINKING_PARTS)}:
                    others.append({"type": kind, **rest})
            elif kind in ("text", "output_text"):
                text.append(_text_of(part))
            else:
                others.append(part)
        delta["content"] = "".join(text) if text else None
        if thinking and not any(delta.get(field) for field in REASONING_FIELDS):
            delta["reasoning_content"] = "".join(thinking)
        if others:
            delta["native_content"] = others

    def _tool_list(self, delta: Json) -> None:
        given = delta["tool_calls"]
        entries = [entry for entry in (given if isinstance(given, list) else [given]) if isinstance(entry, dict)]
        if len(entries) > MAX_ITEMS:
            raise TooLarge(f"more than {MAX_ITEMS} tool calls")
        if not entries or entries != given:
            self._findings.edit(rules.TOOL_LAYOUT if given == [] else rules.FIELD_TYPE, {"tool_calls": given})
            delta["tool_calls"] = entries
            if not entries:
                del delta["tool_calls"]

    def _function_call(self, delta: Json) -> None:
        """Repair the one call of the API before tools, which has no index or id."""
        call = delta["function_call"]
        if not isinstance(call, dict):
            self._findings.move_aside(rules.FIELD_TYPE, delta, "function_call")
            return
        if not (self._function_name or any(call.values())):
            self._findings.edit(rules.FIELD_TYPE, {"function_call": call})
            del delta["function_call"]
            return
        self._join_surrogates("function_call", call)
        if "name" in call:
            if isinstance(name := call["name"], str) and name not in ("", self._function_name):
                self._function_name = (self._function_name + name)[:_MAX_NAME]
            else:
                self._findings.edit(rules.TOOL_HEADER_REPEATED, quote(call, "name"))
                del call["name"]
        if not isinstance(arguments := call.get("arguments", ""), str):
            rule = rules.FIELD_TYPE if arguments is None else rules.TOOL_ARGUMENTS_OBJECT
            self._findings.edit(rule, quote(call, "arguments"))
            call["arguments"] = "" if arguments is None else dumps(arguments).decode()

    def _number_entries(self, field: str, entries: list[Any]) -> None:
        """Give later entries of a list an index. openai-python merges by it, and raises where there is none."""
        before = self._list_lengths.get(field, 0)
        self._list_lengths[field] = before + len(entries)
        for position, entry in enumerate(entries if before else (), before):
            if isinstance(entry, dict) and "index" not in entry:
                self._findings.edit(rules.LIST_UNINDEXED, f"more `{field}` with no index")
                entry["index"] = position


def _text_of(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text_of, value))
    if isinstance(value, dict):
        return _text_of(value.get("text"))
    return value if isinstance(value, str) else ""
