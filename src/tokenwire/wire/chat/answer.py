"""Repairing a non-streamed answer, by reading it as a stream of one chunk."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from tokenwire.wire import rules
from tokenwire.wire.api import Folding
from tokenwire.wire.findings import Finding, Findings
from tokenwire.wire.values import TooLarge, copied, dumps


def repair_answer(body: bytes, request: Mapping[str, Any] | None) -> tuple[bytes, list[Finding]]:
    """The answer as it should be, and what was wrong. Raises `StreamError` if it is a failure."""
    folding, given = Folding(request, live=True), None
    # Read whole, so that an answer is not held to the size limit of one event.
    with suppress(ValueError, RecursionError, TooLarge):
        given = copied(json.loads(body, strict=False))
    if isinstance(given, dict) and (choices := given.get("choices")) and isinstance(choices, list):
        whole = all(isinstance(choice, dict) for choice in choices)
        (folding.reader.whole_answer if whole else folding.read_value)(copied(given))
    else:
        folding.reader.framer.feed(body)
    answer = folding.result()
    findings = Findings()
    if difference := _difference(given, answer, "the answer"):
        findings.note(rules.ANSWER_SHAPE, difference)
    elif _is_strict_json(body):
        return body, []
    return dumps(answer), findings.list()


def _is_strict_json(body: bytes) -> bool:
    try:
        msgspec.json.decode(body)
    except ValueError:
        return False
    return True


def _difference(given: Any, repaired: Any, path: str) -> str | None:
    """The first place where repairing changed something that matters."""
    if isinstance(given, dict) and isinstance(repaired, dict):
        for key in [*repaired, *(key for key in given if key not in repaired)]:
            if key not in given:
                return f"{path} has no `{key}`"
            # OpenAI itself sends these two nulls, against its schema and with no text beside them.
            if given[key] is None and key in ("system_fingerprint", "content"):
                continue
            if key not in repaired:
                return f"`{key}` is {dumps(given[key]).decode()[:60]}"
            if found := _difference(given[key], repaired[key], f"`{key}`"):
                return found
        return None
    if isinstance(given, list) and isinstance(repaired, list) and len(given) == len(repaired):
        return next(filter(None, (_difference(*pair, path) for pair in zip(given, repaired, strict=True))), None)
    return None if given == repaired and type(given) is type(repaired) else f"{path} is {dumps(given).decode()[:60]}"
