"""Token counts, wherever and however often a stream gives them."""

from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire import rules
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
    def __init__(self, findings: Findings) -> None:
        self.reports = 0
        self._findings = findings
        self._counts: Json = {}
        self._elsewhere: Json = {}

    def take(self, usage: Any) -> None:
        """Later counts replace earlier ones. They are running totals, never summed."""
        self.reports += 1
        if self.reports > 1:
            self._findings.edit(rules.USAGE_REPEATED, usage)
        mended = _mended(usage)
        if mended != usage or not all(type(usage.get(key)) is int for key in (*_COUNTS, "total_tokens")):
            self._findings.edit(rules.USAGE_SHAPE, usage)
        if any(mended.get(key) for key in (*_COUNTS, "total_tokens")):
            if self._counts.get("prompt_tokens") and not mended.get("prompt_tokens"):
                # The prompt was counted at the start and the answer at the end.
                mended = {key: value for key, value in mended.items() if key not in ("prompt_tokens", "total_tokens")}
                self._counts.pop("total_tokens", None)
            self._counts |= mended
        else:
            self._findings.edit(rules.USAGE_ZERO, usage)

    def look_elsewhere(self, chunk: Json) -> None:
        """Remember counts in a vendor's object or in a choice, in case `usage` never comes."""
        for holder in (*chunk.values(), *chunk["choices"]):
            if type(holder) is dict and holder.get("usage") and _is_whole(found := _mended(holder["usage"])):
                self._elsewhere = found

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


def _mended(usage: Any) -> Json:
    if not isinstance(usage, dict):
        return {}
    mended = dict(usage)
    for names in _SPELLINGS:
        if counts := [count for name in names if (count := integer(usage.get(name))) is not None]:
            mended[names[0]] = counts[0]
        else:
            mended.pop(names[0], None)
    if _is_whole(mended) and not mended.get("total_tokens"):
        mended["total_tokens"] = mended["prompt_tokens"] + mended["completion_tokens"]
    for key in _DETAILS:
        if isinstance(details := usage.get(key), dict):
            mended[key] = {name: value for name, value in details.items() if value is not None}
        else:
            mended.pop(key, None)
    return mended
