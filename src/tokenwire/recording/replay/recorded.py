"""The tracks of a recorded exchange."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tokenwire.core.errors import ApiError, SetupError
from tokenwire.recording.format import Attempt, Request, Response
from tokenwire.recording.reading import Recording
from tokenwire.recording.replay.answer import Answer, safe_headers
from tokenwire.recording.replay.kinds import asks_for_stream
from tokenwire.recording.replay.playlist import Playlist, Source, Track
from tokenwire.recording.replay.requests import digest, parse, route_name
from tokenwire.wire import rules
from tokenwire.wire.api import check

_UNFINISHED = {rule.name for rule in (rules.TRUNCATED, rules.DONE_MISSING, rules.UNREADABLE)}


def add_recording(playlist: Playlist, recording: Recording, *, as_sent: bool) -> None:
    """Add each upstream's answer for the request that it got, and one for the client's own request.

    With `as_sent`, add only what the client was sent.
    """
    exchange = recording.exchange
    _require_playable(recording)
    # An attempt with neither an answer nor an error is one that the client did not wait for.
    attempts = [] if as_sent else [each for each in exchange.attempts if each.response or each.error]
    tracks = [_upstream_track(recording, attempt) for attempt in attempts]
    if (own := _client_track(recording, attempts, tracks)) and not (tracks and _same_request(own, tracks[-1])):
        tracks.append(own)
    last = {track.route: track for track in tracks}
    tracks = [replace(track, superseded=track is not last[track.route]) for track in tracks]
    if any(body.truncated for body in exchange.bodies):
        playlist.notes.append(f"{recording.folder} holds only the start of a body.")
    for body in exchange.bodies:
        if (path := recording.path(body)).is_file() and (size := path.stat().st_size) != body.size:
            playlist.notes.append(f"{path} has {size:,} bytes, and had {body.size:,} when it was recorded.")
    request = _read_request(recording, exchange.request)
    model = request.get("model") if isinstance(request, dict) else None
    playlist.add(tracks, model if isinstance(model, str) else exchange.model)


def _require_playable(recording: Recording) -> None:
    """Find now what would otherwise fail a request much later."""
    exchange = recording.exchange
    for response in filter(None, (exchange.response, *(attempt.response for attempt in exchange.attempts))):
        if not 200 <= response.status < 600:
            raise SetupError(f"{recording.folder} has an answer with status {response.status}, which HTTP lacks.")
        if response.body and not (path := recording.path(response.body)).is_file():
            raise SetupError(f"{path} is missing from its recording.")


def _upstream_track(recording: Recording, attempt: Attempt) -> Track:
    def answer() -> Answer:
        if attempt.response is None:
            message = f"The upstream gave no answer when this was recorded: {attempt.error}"
            raise ApiError(message, status=502, code="upstream_error")
        return _read_answer(recording, attempt.response, attempt.at)

    return _track(recording, attempt.request, Source(recording.folder.name), answer)


def _client_track(recording: Recording, attempts: list[Attempt], tracks: list[Track]) -> Track | None:
    """The upstream's answer if the client could have read it as its own, and otherwise what the client was sent."""
    exchange, source = recording.exchange, Source(recording.folder.name)
    if attempts and attempts[-1] is exchange.upstream:
        *earlier, last = attempts
        source = tracks[-1].source
        relayed = tracks[-1].route == route_name(exchange.request.method, exchange.request.path)
        # After an answer that had begun, the last one may hold only the rest.
        continued = any(each.response and each.response.status == 200 for each in earlier)
        if relayed and last.response and not continued:
            return _track(recording, exchange.request, source, tracks[-1].answer)
    if exchange.response is None:
        return None
    return _track(recording, exchange.request, source, partial(_read_answer, recording, exchange.response, 0))


def _same_request(one: Track, other: Track) -> bool:
    return (one.route, one.digest) == (other.route, other.digest)


def _track(recording: Recording, request: Request, source: Source, answer: Callable[[], Answer]) -> Track:
    read = partial(_read_request, recording, request)
    redacted = bool(request.body and request.body.redacted)
    route, parsed = route_name(request.method, request.path), read()
    return Track(source, route, answer, read, digest(parsed), redacted, asks_for_stream(parsed))


def _read_request(recording: Recording, request: Request) -> Any:
    return parse(recording.read(request.body), request.query)


def _read_answer(recording: Recording, response: Response, asked_at: float) -> Answer:
    reads = [(at - asked_at, data) for at, data in recording.reads(response.body)]
    cut_seconds = None
    if _stops_short(response, [data for _, data in reads]):
        # The silence before the cut lasted until the next attempt, or until the exchange's end.
        later = (each.at for each in recording.exchange.attempts if each.at > response.at)
        cut_seconds = next(later, recording.exchange.seconds) - asked_at
    return Answer(response.status, safe_headers(response.headers), reads, response.at - asked_at, cut_seconds)


def _stops_short(response: Response, pieces: list[bytes]) -> bool:
    """Whether the body lacks its end. Ended cleanly, it would pass for a whole answer."""
    if response.ending == "cut" or (response.body and response.body.truncated):
        return True
    # SDKs and the proxy also leave right after a stream's last event.
    return response.ending == "abandoned" and any(finding.rule in _UNFINISHED for finding in check(pieces))
