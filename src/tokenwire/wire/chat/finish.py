"""Finish reasons, under the names that servers give them."""

import re
from typing import Any, NamedTuple

from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.findings import Findings
from tokenwire.wire.values import excerpt

FAILURE = "error"
"""Not a finish: the reason says that generation broke off."""
CUT_SHORT = ("length", "content_filter")

_KNOWN = ("stop", "length", "tool_calls", "content_filter", "function_call")
_OTHER_NAMES = ("finishReason", "stop_reason", "done_reason")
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


class GivenFinish(NamedTuple):
    """A finish reason, with how and where the server sent it."""

    reason: str
    quote: Json
    event: int | None


def read_finish(choice: Json, legacy: bool, findings: Findings) -> GivenFinish | None:
    """Repair the choice's `finish_reason`, and return it if there is one."""
    key = "finish_reason"
    if key not in choice:
        findings.edit(rules.FINISH_ABSENT, "no `finish_reason`")
        key, choice["finish_reason"] = _misplaced(choice)
    if (given := choice["finish_reason"]) is None:
        return None
    if not given or _spelling(given) in _NOT_YET:
        findings.edit(rules.FINISH_EMPTY, {key: given})
        choice["finish_reason"] = None
        return None
    if given not in _KNOWN or (legacy and "call" in given):
        findings.edit(rules.FINISH_UNKNOWN, {key: given})
        reason = next((meaning for pattern, meaning in _MEANINGS if pattern.search(_spelling(given))), "stop")
        choice["native_finish_reason"] = choice.get("native_finish_reason") or given
        choice["finish_reason"] = "stop" if legacy and reason == "tool_calls" else reason
    return GivenFinish(choice["finish_reason"], {key: given}, findings.position)


def _misplaced(choice: Json) -> tuple[str, str | None]:
    """A reason under another name. Missing it would turn a `length` into the `stop` that [DONE] implies."""
    inner = choice["delta"].pop("finish_reason", None) if isinstance(choice.get("delta"), dict) else None
    places = [("finish_reason", inner), *((key, choice.get(key)) for key in _OTHER_NAMES)]
    return next(((key, reason) for key, reason in places if reason and isinstance(reason, str)), ("", None))


def _spelling(given: Any) -> str:
    return excerpt(given).strip().lower()


def later_finish(first: str, second: str) -> str:
    """Of two finishes for one choice, the one to keep. Bad news is never overwritten."""
    return first if first in CUT_SHORT or second == "stop" else second
