"""A chat choice's logprobs, in the shape that the schema gives them."""

from itertools import zip_longest
from typing import Any

from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.wire import rules
from tokenwire.wire.findings import Findings
from tokenwire.wire.values import UNLIKELY


def repair_logprobs(choice: Json, findings: Findings) -> None:
    """Replace a choice's logprobs if they are at fault. The given ones are never edited, and sound parts are shared."""
    given = choice["logprobs"]
    if not isinstance(given, dict | list):
        findings.move_aside(rules.LOGPROBS_SHAPE, choice, "logprobs")
        return
    logprobs = given if isinstance(given, dict) else {"content": given}
    content = logprobs["content"] if "content" in logprobs else _from_columns(logprobs)
    repaired = {**logprobs, "content": _entries(content), "refusal": _entries(logprobs.get("refusal"))}
    if repaired != given:
        findings.edit(rules.LOGPROBS_SHAPE, given)
        choice["logprobs"] = repaired


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _from_columns(logprobs: Json) -> list[Json] | None:
    """The legacy shape, which some servers send for chat too."""
    columns = [_list(logprobs.get(key)) for key in ("tokens", "token_logprobs", "top_logprobs")]
    return [{"token": t, "logprob": p, "top_logprobs": top} for t, p, top in zip_longest(*columns)] or None


def _entries(entries: Any) -> list[Json] | None:
    if not isinstance(entries, list):
        return None
    return [_entry(entry) for entry in entries if isinstance(entry, dict)]


def _entry(entry: Json) -> Json:
    checkpoint()
    return {**_token(entry), "top_logprobs": _alternatives(entry.get("top_logprobs"))}


def _alternatives(top: Any) -> list[Json]:
    if isinstance(top, dict):
        top = [{"token": token, "logprob": logprob} for token, logprob in top.items()]
    return [_token(entry) for entry in _list(top) if isinstance(entry, dict)]


def _token(entry: Json) -> Json:
    token, logprob, data = entry.get("token"), entry.get("logprob"), entry.get("bytes")
    has_bytes = isinstance(data, list) and set(map(type, data)) <= {int}
    has_logprob = type(logprob) in (int, float)
    if isinstance(token, str) and has_logprob and (has_bytes or (data is None and "bytes" in entry)):
        return entry
    return {
        **entry,
        "token": token if isinstance(token, str) else "",
        "logprob": logprob if has_logprob else UNLIKELY,
        "bytes": data if has_bytes else None,
    }
