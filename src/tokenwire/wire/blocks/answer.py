"""Repairing a non-streamed response or message, by reading the stream that it stands for."""

import msgspec

from tokenwire.core.json import Json
from tokenwire.sse import MAX_EVENT_BYTES
from tokenwire.wire import rules
from tokenwire.wire.chat.answer import RepairedAnswer
from tokenwire.wire.findings import Findings
from tokenwire.wire.frame import Api, Options
from tokenwire.wire.framing.framer import Framer
from tokenwire.wire.values import TooLarge, check_values, dumps, excerpt

# The reader makes several copies of what it is given.
_MAX_VALUES = 250_000


def repair_answer(api: Api, body: bytes, options: Options) -> RepairedAnswer:
    """Repair a whole answer, or a stream that came in its place.

    Raises `StreamError` if it is a failure, and `TooLarge` if it is past the limits.
    """
    if body.lstrip().startswith(b"{"):
        if len(body) > MAX_EVENT_BYTES:
            raise TooLarge(f"more than {MAX_EVENT_BYTES >> 20} MiB")
        check_values(body, _MAX_VALUES)
    reader, fold = api.folding(framer := Framer(live=True), options)
    framer.feed(body)
    framer.end(None)
    answer, findings = fold.result(), Findings()
    if difference := _difference(body, answer):
        findings.note(rules.ANSWER_SHAPE, difference)
    return RepairedAnswer(dumps(answer) if difference else body, findings.list(), reader.counts)


def _difference(body: bytes, answer: Json) -> str | None:
    """The first field that repair changed. A null says no more than a missing field."""
    try:
        given = msgspec.json.decode(body, type=dict)
    except (ValueError, RecursionError):
        return "the answer is not one JSON object"
    changed = (key for key in given | answer if given.get(key) != answer.get(key))
    return next((f"`{key}` is {excerpt(given.get(key))}" for key in changed), None)
