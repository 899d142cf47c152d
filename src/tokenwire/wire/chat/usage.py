"""Token counts, wherever and however often a stream gives them."""

from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.budget import ReaderBudget
from tokenwire.wire.findings import Findings
from tokenwire.wire.values import integer

_COUNTS = ("prompt_tokens", "completion_tokens")
_SPELLINGS = (
    ("prompt_tokens", "input_tokens", "promptTokens", "inputTokens"),
    ("completion_tokens", "output_tokens", "completionTokens", "outputTokens"),
    ("total_tokens", "totalTokens"),
)
_DETAILS = ("prompt_tokens_details", "completion_tokens_details")


class UsageTracker:
    def __init__(self, findings: Findings, budget: ReaderBudget) -> None:
        self.reports = 0
        self.given_elsewhere: tuple[Json, int | None] = ({}, None)
        """The counts outside `usage` as they came, and their event."""
        self._findings = findings
        self._budget = budget
        self._counts: Json = {}
        self._elsewhere: Json = {}

    def take(self, usage: Any) -> None:
        """Take a chunk's `usage`. Counts are running totals, so later ones replace earlier ones."""
        self.reports += 1
        if self.reports > 1:
            self._findings.edit(rules.USAGE_REPEATED, usage)
        repaired = repair_usage(usage)
        if repaired != usage or not all(type(usage.get(key)) is int for key in (*_COUNTS, "total_tokens")):
            self._findings.edit(rules.USAGE_SHAPE, usage)
        if any(repaired.get(key) for key in (*_COUNTS, "total_tokens")):
            if self._counts.get("prompt_tokens") and not repaired.get("prompt_tokens"):
                # The prompt was counted at the start and the answer at the end.
                repaired = {
                    key: value for key, value in repaired.items() if key not in ("prompt_tokens", "total_tokens")
                }
                self._counts.pop("total_tokens", None)
            self._budget.keep_fields("usage", repaired)
            self._counts |= repaired
        else:
            self._findings.edit(rules.USAGE_ZERO, usage)

    def look_elsewhere(self, chunk: Json) -> None:
        """Remember counts in a vendor's object or in a choice, in case `usage` never comes."""
        for holder in (*chunk.values(), *chunk["choices"]):
            if type(holder) is dict and holder.get("usage") and _is_whole(found := repair_usage(holder["usage"])):
                self._elsewhere, self.given_elsewhere = found, (holder["usage"], self._findings.position)

    @property
    def only_elsewhere(self) -> bool:
        return bool(self._elsewhere) and not _is_whole(self._counts)

    def fields(self) -> Json:
        """The chunk fields that carry the final counts. A missing count is never made up."""
        counts = self._elsewhere if self.only_elsewhere else self._counts
        if not _is_whole(counts):
            return {"native_usage": counts} if counts else {}
        return {"usage": {**counts, "total_tokens": counts.get("total_tokens") or sum(counts[k] for k in _COUNTS)}}


def _is_whole(counts: Json) -> bool:
    return all(key in counts for key in _COUNTS) and any(counts[key] for key in _COUNTS)


def repair_usage(usage: Any) -> Json:
    """A copy of `usage` with integer counts under OpenAI's names, and no null details."""
    if not isinstance(usage, dict):
        return {}
    repaired = dict(usage)
    for names in _SPELLINGS:
        if counts := [count for name in names if (count := integer(usage.get(name))) is not None]:
            repaired[names[0]] = counts[0]
        else:
            repaired.pop(names[0], None)
    if _is_whole(repaired) and not repaired.get("total_tokens"):
        repaired["total_tokens"] = repaired["prompt_tokens"] + repaired["completion_tokens"]
    for key in _DETAILS:
        if isinstance(details := usage.get(key), dict):
            repaired[key] = {name: value for name, value in details.items() if value is not None}
        else:
            repaired.pop(key, None)
    return repaired
