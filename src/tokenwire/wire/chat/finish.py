"""Finish reasons, under the names that servers give them."""

import re
from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.findings import Findings
from tokenwire.wire.values import excerpt

FAILURE = "error"
"""Not a finish: the reason says that generation broke off."""

_KNOWN = ("stop", "length", "tool_calls", "content_filter", "function_call")
_NOT_YET = ("", "null", "none", "unfinished", "finish_reason_unspecified")
# The first match wins. Anything else is an ordinary stop.
_MEANINGS = [
    (
        re.compile("err|fail|abort|cancel|time_?out|timed|interrupt|malformed|insufficient|overload|rate.?limit"),
        FAILURE,
    ),
    (re.compile("length|max|limit|context|truncat"), "length"),
    (re.compile("filter|safety|recitation|block|prohibit|sensitive|guardrail|toxic|spii|refus"), "content_filter"),
    (re.compile("tool|function"), "tool_calls"),
]


def read_finish(choice: Json, legacy: bool, findings: Findings) -> str | None:
    """Repair the choice's `finish_reason`, and return it."""
    if "finish_reason" not in choice:
        findings.edit(rules.FINISH_ABSENT, "no `finish_reason`")
        choice["finish_reason"] = _misplaced(choice)
    if (given := choice["finish_reason"]) is None or (given in _KNOWN and not (legacy and "call" in given)):
        return None if given is None else str(given)
    if not given or _spelling(given) in _NOT_YET:
        findings.edit(rules.FINISH_EMPTY, {"finish_reason": given})
    else:
        findings.edit(rules.FINISH_UNKNOWN, {"finish_reason": given})
        reason = next((meaning for pattern, meaning in _MEANINGS if pattern.search(_spelling(given))), "stop")
        choice["native_finish_reason"] = choice.get("native_finish_reason") or given
        choice["finish_reason"] = reason = "stop" if legacy and reason == "tool_calls" else reason
        return reason
    choice["finish_reason"] = None
    return None


def _misplaced(choice: Json) -> str | None:
    """A reason under another name. Missing it would turn a `length` into the `stop` that [DONE] implies."""
    inner = choice["delta"].pop("finish_reason", None) if isinstance(choice.get("delta"), dict) else None
    reasons = (inner, *map(choice.get, ("finishReason", "stop_reason", "done_reason")))
    return next((reason for reason in reasons if reason and isinstance(reason, str)), None)


def _spelling(given: Any) -> str:
    return excerpt(given).strip().lower()


def later_finish(first: str, second: str) -> str:
    """Of two finishes for one choice, the one to keep. Bad news is never overwritten."""
    return first if first in ("length", "content_filter") or second == "stop" else second
