"""From a capture in memory to the files of its recording. No I/O."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import msgspec

from tokenwire.core.capture import Capture, CapturedAttempt, CapturedRequest, CapturedResponse, Tape
from tokenwire.core.response import Headers
from tokenwire.recording.format import MANIFEST, Attempt, Body, Exchange, Finding, Request, Response
from tokenwire.recording.redaction import Bytes, Redactor, safe_query

_LONGEST_NAME = 1000
_EVENT_STREAM = re.compile(rb"(\xef\xbb\xbf)?\s{0,64}(data:|event:|:)")
_JSON = re.compile(rb"(\xef\xbb\xbf)?\s{0,64}[{\[]")
_READS = re.compile(rb'"reads":(\[[^}]*)')


@dataclass(frozen=True)
class Ended:
    """An exchange that has ended."""

    capture: Capture
    started: datetime
    arrived: float
    """The same moment on the clock of the capture's times."""
    seconds: float
    model: str
    error: str | None

    @property
    def has_fault(self) -> bool:
        """Whether it had an error or a repair. A client that leaves is no fault."""
        return bool(self.error) or self.capture.outcome == "error" or any(map(_has_fault, self.capture.attempts))


def _has_fault(attempt: CapturedAttempt) -> bool:
    refused = attempt.response is not None and attempt.response.status >= 400
    return refused or bool(attempt.error) or any(each.repaired or each.severity == "error" for each in attempt.findings)


class Rendered(NamedTuple):
    exchange: Exchange
    bodies: dict[str, Bytes]

    @property
    def files(self) -> dict[str, Bytes]:
        """Every file by its name, and the manifest last."""
        return {**self.bodies, MANIFEST: _indented(msgspec.json.encode(self.exchange))}


def _indented(manifest: bytes) -> bytes:
    """Each list of reads stays on one line. Indented, they would take four lines for every token."""
    parts = _READS.split(manifest)
    outline = msgspec.json.format(b'"reads":[]'.join(parts[::2]))
    return outline.replace(b"%", b"%%").replace(b'"reads": []', b'"reads": %b') % tuple(parts[1::2]) + b"\n"


def render(ended: Ended, secrets: Iterable[bytes], owner: str = "", *, private: bool = True) -> Rendered:
    """`secrets` are masked, and so is each one that the exchange itself carries."""
    capture, renderer = ended.capture, _Renderer(ended, secrets)
    count = len(capture.attempts)
    exchange = Exchange(
        id=renderer.text(capture.id),
        started=ended.started,
        seconds=round(ended.seconds, 6),
        model=renderer.text(ended.model),
        outcome=capture.outcome,
        error=ended.error,
        fault=ended.has_fault,
        owner=owner,
        private=private,
        request=renderer.request(capture.request, "request"),
        response=renderer.response(capture.response, "client"),
        attempts=[
            renderer.attempt(attempt, "upstream" if number == count else f"upstream-{number}")
            for number, attempt in enumerate(capture.attempts, 1)
        ],
        prompt=renderer.prompt(capture.prompt) if capture.prompt else None,
    )
    return Rendered(exchange, renderer.bodies)


class _Renderer:
    def __init__(self, ended: Ended, secrets: Iterable[bytes]) -> None:
        self.bodies: dict[str, Bytes] = {}
        self._arrived = ended.arrived
        self._requests: dict[Tape, Body | None] = {}
        """A request that goes upstream unchanged shares its tape, and so its file."""
        self._redactor = redactor = Redactor(secrets)
        redactor.learn([ended.capture.request, *(attempt.request for attempt in ended.capture.attempts)])
        for attempt in ended.capture.attempts:
            if attempt.response:
                redactor.learn_cookies(attempt.response.headers)

    def text(self, text: str) -> str:
        return self._redactor.text(text[:_LONGEST_NAME])

    def request(self, request: CapturedRequest, stem: str) -> Request:
        if (tape := request.body) not in self._requests:
            data = self._redactor.body(tape.data, truncated=tape.truncated)
            self._requests[tape] = self._body(tape, data, stem, _extension(data, request.headers), [])
        return Request(
            method=request.method,
            path=self.text(request.path),
            query=self.text(safe_query(request.query)),
            headers=self._redactor.headers(request.headers),
            body=self._requests[tape],
        )

    def response(self, response: CapturedResponse | None, stem: str) -> Response | None:
        if response is None:
            return None
        tape, arrived = response.body, self._arrived
        data = self._redactor.answer(tape.data, response.status, truncated=tape.truncated)
        # Not `round`, which takes longer than all else that is done for a read.
        reads = [((at - arrived) * 1e6 // 1 / 1e6, size) for at, size in zip(tape.times, tape.sizes, strict=True)]
        return Response(
            status=response.status,
            at=round(response.at - arrived, 6),
            headers=self._redactor.headers(response.headers),
            body=self._body(tape, data, stem, _extension(data, response.headers), reads),
            ending=response.ending,
        )

    def attempt(self, attempt: CapturedAttempt, stem: str) -> Attempt:
        findings = msgspec.convert(attempt.findings, list[Finding], from_attributes=True)
        return Attempt(
            model=self.text(attempt.model),
            origin=attempt.origin,
            at=round(attempt.at - self._arrived, 6),
            request=self.request(attempt.request, f"{stem}-request"),
            response=self.response(attempt.response, stem),
            error=attempt.error and self.text(attempt.error),
            findings=[
                msgspec.structs.replace(each, actual=self._redactor.text(each.actual, is_error=not each.repaired))
                for each in findings
            ],
        )

    def prompt(self, tape: Tape) -> Body | None:
        return self._body(tape, self._redactor.body(tape.data, truncated=tape.truncated), "prompt", "txt", [])

    def _body(self, tape: Tape, data: Bytes, stem: str, extension: str, reads: list[tuple[float, int]]) -> Body | None:
        if not (data or tape.truncated):
            return None
        name = f"{stem}{'.truncated' * tape.truncated}.{extension}"
        self.bodies[name] = data
        return Body(file=name, size=len(data), truncated=tape.truncated, redacted=data is not tape.data, reads=reads)


def _extension(data: Bytes, headers: Headers) -> str:
    # The bytes come first, because a faulty server's label may be wrong too.
    if _EVENT_STREAM.match(data):
        return "sse"
    if _JSON.match(data):
        return "json"
    if (content_type := dict(headers).get(b"content-type", b"")).startswith(b"text/"):
        return "sse" if content_type.startswith(b"text/event-stream") else "txt"
    return "txt" if b"json" in content_type else "bin"
