"""The tracks of a bare capture: an answer as somebody saved it, with no request.

Its bytes are sent as they are, faults included. Only what saving it must have changed is undone.
"""

import json
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from tokenwire.core.errors import SetupError
from tokenwire.recording.replay.answer import Answer, safe_headers
from tokenwire.recording.replay.kinds import EVERY_ROUTE, ROUTES
from tokenwire.recording.replay.playlist import Playlist, Source, Track
from tokenwire.wire import rules
from tokenwire.wire.api import check
from tokenwire.wire.apis import APIS
from tokenwire.wire.failures import is_failure
from tokenwire.wire.framing.framer import Ending, Framer
from tokenwire.wire.values import dumps, integer

EVENT_SECONDS = 0.02
"""The pace of a capture, which has no timing of its own."""

# As `curl -i` saves it.
_HEAD = re.compile(rb"\s*HTTP/[\d.]+ ([1-5]\d\d)[^\r\n]*\r?\n((?:[ \t]*\S[^\r\n]*\r?\n)*+)[ \t]*(?:\r?\n|\Z)")
_SURVEY_BYTES = 2**16
_EVENT_END = re.compile(rb"\n\r?\n")
_TRAILING_SPACES = re.compile(rb"(?<![ \t])[ \t]++(?=\r?\n)")


class NotACapture(SetupError):
    """A file holds no answer of chat completions, Responses or Messages."""


class _Survey:
    """A framer's receiver that learns a capture's API and model, and keeps the values that no event framed.

    It reads no further into a stream than it must.
    """

    ended = holding = False

    def __init__(self, body: bytes) -> None:
        self.api: str | None = None
        self.model: str | None = None
        self.has_events = False
        self.documents: list[Any] = []
        self.ending: Ending | None = None
        self._name = ""
        framer = Framer(live=False)
        framer.receiver = self
        for start in range(0, len(body), _SURVEY_BYTES):
            if not self.ended:
                framer.feed(body[start : start + _SURVEY_BYTES])
        framer.end(None)

    def event_line(self, line: bytes) -> None:
        self._name = line.partition(b":")[2].strip().decode("latin-1")

    def event(self, value: Any, raw: bytes | None) -> None:
        self.has_events = True
        self._study(value)
        self.ended = bool(self.api and self.model)

    def document(self, value: Any, first: bool) -> None:
        self.documents.append(value)
        for each in value if isinstance(value, list) else [value]:
            self._study(each)

    def _study(self, value: Any) -> None:
        if isinstance(value, dict) and not (self.api and self.model):
            event = {"type": self._name, **value} if self._name else value
            self.api = self.api or next((name for name, api in APIS.items() if api.recognises(event)), None)
            holders = (value, value.get("message"), value.get("response"))
            models = (holder.get("model") for holder in holders if isinstance(holder, dict))
            self.model = self.model or next((model for model in models if isinstance(model, str)), None)

    def end(self, ending: Ending, cause: str | None = None) -> None:
        self.ended, self.ending = True, ending

    def give_up(self, *_: object, **__: object) -> None:
        self.ended = True

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    keep_alive = comment = reported_error = _ignore


def add_capture(playlist: Playlist, path: Path) -> None:
    status, headers, body = _split_head(_read_as_utf8(path))
    if not _EVENT_END.search(body):
        body = _TRAILING_SPACES.sub(b"", body)  # They would hide the blank line that ends each event.
    survey = _Survey(body)
    if (status or 200) < 400 and not (survey.api and survey.has_events and _is_utf8(body)):
        _require_readable(path, body)
    documents = [] if survey.has_events else survey.documents
    is_stream = survey.has_events or not (documents or body.lstrip().startswith(b"{"))
    if len(documents) == 1 and _is_whole(documents[0]):
        body = body if _is_json(body) else dumps(documents[0])
        status = status or _status_of(documents[0])
    elif documents and status is None:
        body, is_stream = _framed(survey), True
    elif survey.has_events and body.rstrip().endswith(b"}") and not body.replace(b"\r", b"").endswith(b"\n\n"):
        playlist.notes.append(f"{path} does not end with a blank line, so clients may drop its last event.")

    status = status or 200
    headers.setdefault("content-type", "text/event-stream" if is_stream else "application/json")
    ends = pairwise([0, *(found.end() for found in _EVENT_END.finditer(body)), len(body)])
    reads = [(place * EVENT_SECONDS, body[start:end]) for place, (start, end) in enumerate(ends) if start < end]
    answer, source = Answer(status, safe_headers(headers), reads), Source(path.name)
    streamed = None if status >= 400 else is_stream or path.suffix.lower() == ".sse"
    # An error alone may be any API's.
    routes = ROUTES[survey.api] if survey.api else EVERY_ROUTE
    playlist.add((Track(source, route, lambda: answer, streamed=streamed) for route in routes), survey.model)


def _read_as_utf8(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    encoding = json.detect_encoding(data)
    # A server may cut a character across events, and those bytes must stay.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    return data.decode(encoding, errors).encode(errors=errors)


def _split_head(data: bytes) -> tuple[int | None, dict[str, str], bytes]:
    """The status, headers and body. Of several heads, as after a `100 Continue` or a redirect, the last one counts."""
    status, headers, position = None, {}, 0
    while head := _HEAD.match(data, position):
        fields = (line.partition(":") for line in head[2].decode("latin-1").split("\n"))
        headers = {name.strip().lower(): value.strip() for name, _, value in fields}
        status, position = max(int(head[1]), 200), head.end()
    return status, headers, data[position:]


def _is_utf8(body: bytes) -> bool:
    return body.decode(errors="replace").encode() == body


def _require_readable(path: Path, body: bytes) -> None:
    if not body.strip():
        raise NotACapture(f"{path} is not a capture: it is empty.")
    for finding in check(body):
        if finding.rule == rules.UNREADABLE.name:
            raise NotACapture(f"{path} is not a capture: {finding.actual}")


def _is_whole(document: Any) -> bool:
    """Whether a lone JSON value is a non-streamed answer or an error, and not a list of events or one of them."""
    return isinstance(document, dict) and document.get("object") != "chat.completion.chunk"


def _is_json(body: bytes) -> bool:
    """Whether a body is JSON alone, without a shell's prompt around it."""
    try:
        json.loads(body.decode(errors="replace"), strict=False)
    except ValueError:
        return False
    return True


def _status_of(document: dict[str, Any]) -> int:
    """The status of an answer that was saved without one. SDKs would take an error under a 200 for an answer."""
    if document.get("object") == "response" or document.get("choices") or not is_failure(document):
        return 200
    error = document["error"] if isinstance(document.get("error"), dict) else document
    stated = (integer(error.get(key)) or 0 for key in ("status", "code"))
    return next((status for status in stated if 400 <= status < 600), 400)


def _framed(survey: _Survey) -> bytes:
    """The stream whose events were saved as JSON lines, or as one list."""
    events = [each for value in survey.documents for each in (value if isinstance(value, list) else [value])]
    is_chat = survey.api in ("chat", None)

    def framed(event: Any) -> bytes:
        name = event.get("type") if isinstance(event, dict) and not is_chat else None
        return (b"event: %b\n" % dumps(name)[1:-1] if isinstance(name, str) else b"") + b"data: %b\n\n" % dumps(event)

    done = b"data: [DONE]\n\n" if is_chat and survey.ending in (Ending.UNMARKED, Ending.DONE) else b""
    return b"".join(map(framed, events)) + done
