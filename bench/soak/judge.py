"""Whether an answer that has ended is the known one, or the start of it and then a proper error."""

import json
import re
from dataclasses import dataclass, field

from bench.soak import readers
from bench.soak.readers import Reading, Violation, require
from bench.soak.script import TOOL, Answer

TOKEN = re.compile(rb'"(?:content|text|delta|arguments|partial_json)": ?"[^"]')
_READERS = {
    "chat": (readers.chunks, readers.completion),
    "completions": (readers.chunks, readers.completion),
    "responses": (readers.response_events, readers.response),
    "messages": (readers.message_events, readers.message),
}


@dataclass
class Received:
    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    complete: bool = False
    """The HTTP body came to its proper end."""
    arrivals: list[float] = field(default_factory=list)
    """When each piece of the body that has a token was read."""


def judge(received: Received, api: str, streamed: bool, known: Answer) -> Reading:
    """Raises `Violation`. Whether an error was called for is the caller's to decide."""
    require(received.complete, f"the connection broke after {len(received.body)} bytes, with no error")
    try:
        reading = _read(received, api, streamed)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Violation(f"the answer is malformed ({error!r}): {bytes(received.body[-300:])!r}") from None
    # A model may put spaces between the members of its arguments, and Messages gives them parsed.
    calls = [f"{name}:{arguments.replace(' ', '')}" for name, arguments in reading.calls]
    said = "\0".join([reading.text, *calls])
    meant = "\0".join([known.text, *(f"{TOOL}:{arguments.replace(' ', '')}" for arguments in known.calls)])
    if reading.error is None:
        require(said == meant, f"the answer is {said[-200:]!r}, and not {meant[-200:]!r}")
        require(reading.finish == known.finish, f"the finish is {reading.finish}, and not {known.finish}")
        counted = known.tokens is None or reading.tokens == known.tokens
        require(counted, f"usage has {reading.tokens} tokens, and not {known.tokens}")
    else:
        require(meant.startswith(said), f"the answer before the error is {said[-200:]!r}, and no start of the known")
        require(reading.finish is None, "a failed answer has a finish reason")
    return reading


def _read(received: Received, api: str, streamed: bool) -> Reading:
    is_stream = streamed and received.status == 200
    kind = received.headers.get("content-type", "")
    require(kind.startswith("text/event-stream" if is_stream else "application/json"), f"the type is {kind!r}")
    if received.status != 200:
        return Reading(error=readers.error_message(json.loads(received.body), api))
    read_stream, read_whole = _READERS[api]
    if is_stream:
        return read_stream(readers.events(bytes(received.body)), api)
    return read_whole(json.loads(received.body), api)
