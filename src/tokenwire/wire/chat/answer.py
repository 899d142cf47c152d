"""Repairing a non-streamed answer, by reading it as a stream of one chunk."""

import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.sse import MAX_EVENT_BYTES
from tokenwire.wire import rules
from tokenwire.wire.chat.delta import REASONING_FIELDS
from tokenwire.wire.chat.folding import Folding
from tokenwire.wire.chat.logprobs import repair_logprobs
from tokenwire.wire.chat.reading import read_usage
from tokenwire.wire.findings import Finding, Findings
from tokenwire.wire.frame import Options
from tokenwire.wire.values import LENIENT_JSON, TooLarge, check_nesting, check_values, copied, dumps

# The reader makes several copies of what it is given. Logprobs, which are most of any large answer, go around it.
_MAX_VALUES_BESIDE_LOGPROBS = 250_000
_OF_THE_ANSWER = {rule.name for rule in rules.OF_THE_ANSWER}
_REWRITTEN = ("content", "tool_calls", "finish_reason", *REASONING_FIELDS)


class RepairedAnswer(NamedTuple):
    body: bytes
    """The bytes that came, if nothing was wrong with them."""
    findings: list[Finding]
    usage: Usage | None


def repair_answer(
    body: bytes, request: Mapping[str, Any] | None, *, parse_markup: bool = False, reasoning_field: str | None = None
) -> RepairedAnswer:
    """Repair a whole answer. Raises `StreamError` if it is a failure, and `TooLarge` if it is past the limits."""
    if len(body) > MAX_EVENT_BYTES:
        raise TooLarge(f"more than {MAX_EVENT_BYTES >> 20} MiB")
    check_values(body)
    options = Options(request, live=True, parse_markup=parse_markup, reasoning_field=reasoning_field)
    given, folding = _parse(body), Folding(options, max_held_bytes=sys.maxsize)
    choices = given.get("choices") if isinstance(given, dict) else None
    if choices and isinstance(choices, list) and all(isinstance(choice, dict) for choice in choices):
        answer = _repair_parsed(given, folding)
    else:
        if given is not None:
            check_values(body, _MAX_VALUES_BESIDE_LOGPROBS)
        if choices and isinstance(choices, list):
            folding.reader.event(copied(given), None)
        else:
            folding.reader.framer.feed(body)
        answer = folding.result()
    said = [replace(each, event=None) for each in folding.reader.findings.list() if each.rule in _OF_THE_ANSWER]
    findings, difference = Findings(), _difference(given, answer, "the answer")
    # What those rules and the options changed is no fault of shape.
    explained = _REWRITTEN if any(each.repaired for each in said) else REASONING_FIELDS if reasoning_field else ()
    if shape := difference and _difference(given, answer, "the answer", explained):
        findings.note(rules.ANSWER_SHAPE, shape)
    if difference or not _is_strict_json(body):
        body = dumps(answer)
    return RepairedAnswer(body, findings.list() + said, read_usage(answer))


def _parse(body: bytes) -> Any:
    """The body's JSON value, or None if only the framer can tell what it is."""
    try:
        value = LENIENT_JSON.decode(body.decode(json.detect_encoding(body), "surrogatepass"))
        check_nesting(value)
    except (ValueError, RecursionError, TooLarge):
        return None
    return value


def _repair_parsed(given: Json, folding: Folding) -> Json:
    """The repaired answer. It shares its logprobs with `given`, which is left unchanged."""
    logprobs = [each["logprobs"] if isinstance(each.get("logprobs"), dict) else None for each in given["choices"]]
    bare = [each | {"logprobs": None} if own else each for each, own in zip(given["choices"], logprobs, strict=True)]
    rest = given | {"choices": bare}
    check_values(dumps(rest), _MAX_VALUES_BESIDE_LOGPROBS)
    rest = copied(rest)
    entries = list(rest["choices"])  # In the given order. The reader sorts and numbers them.
    folding.reader.whole_answer(rest)
    answer = folding.result()
    for entry, own in zip(entries, logprobs, strict=True):
        if own:
            choice = answer["choices"][entry["index"]]
            choice["logprobs"] = own
            if not folding.fold.legacy:
                repair_logprobs(choice, folding.reader.findings)
    return answer


def _is_strict_json(body: bytes) -> bool:
    try:
        msgspec.json.decode(body, type=msgspec.Raw)
        body.decode()
    except ValueError:
        return False
    return True


def _difference(given: Any, repaired: Any, path: str, skipped: tuple[str, ...] = ()) -> str | None:
    """The first place where repair changed something that matters."""
    if given is repaired:
        return None
    if isinstance(given, dict) and isinstance(repaired, dict):
        checkpoint()
        for key in [*repaired, *(key for key in given if key not in repaired)]:
            if key in skipped:
                continue
            if key not in given:
                return f"{path} has no `{key}`"
            # OpenAI itself sends these two nulls, against its schema and with no text beside them.
            if given[key] is None and key in ("system_fingerprint", "content"):
                continue
            if key not in repaired:
                return f"`{key}` is {dumps(given[key]).decode()[:60]}"
            if found := _difference(given[key], repaired[key], f"`{key}`", skipped):
                return found
        return None
    if isinstance(given, list) and isinstance(repaired, list) and len(given) == len(repaired):
        differences = (_difference(before, after, path, skipped) for before, after in zip(given, repaired, strict=True))
        return next(filter(None, differences), None)
    return None if given == repaired and type(given) is type(repaired) else f"{path} is {dumps(given).decode()[:60]}"
