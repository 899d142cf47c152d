"""Choosing the answer to a request."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from tokenwire.core.errors import ApiError
from tokenwire.core.record import warn
from tokenwire.recording.replay.answer import Answer
from tokenwire.recording.replay.kinds import EVERY_ROUTE, asks_for_stream, converted
from tokenwire.recording.replay.requests import Difference, differences, digest

_SHOWN_DIFFERENCES = 5
_SHOWN_ROUTES = 10


@dataclass(eq=False)
class Source:
    """One answer that was given: a capture, or an exchange with an upstream or a local model."""

    name: str
    plays: int = 0


@dataclass(frozen=True)
class Track:
    """A source, as one request gets it. A translated exchange has a track in each of its two APIs."""

    source: Source
    route: str
    answer: Callable[[], Answer]
    request: Callable[[], Any] | None = None
    """Reads the parsed request. A bare capture has none, and answers any."""
    digest: bytes = b""
    redacted: bool = False
    """Asterisks stand for secrets in the request."""
    streamed: bool | None = None
    """Whether it is for requests that ask for a stream. None suits both kinds."""
    superseded: bool = False
    """The proxy asked again, so it takes no place in the order."""

    def answer_for(self, needs_stream: bool | None) -> Answer:
        """Its answer, in the kind that the caller can read."""
        answer = self.answer()
        if {self.streamed, needs_stream} == {True, False} and answer.status == 200 and self.route in EVERY_ROUTE:
            return converted(answer, to_stream=not self.streamed)
        return answer


@dataclass
class Playlist:
    """All that there is to replay, in order. Requests and recorded answers stay on disk until they are needed."""

    tracks: list[Track] = field(default_factory=list)
    models: dict[str, None] = field(default_factory=dict)
    """Their names, each once."""
    notes: list[str] = field(default_factory=list)
    """What the user should know of the files."""

    def add(self, tracks: Iterable[Track], model: str | None) -> None:
        self.tracks += tracks
        if model:
            self.models[model] = None

    @property
    def routes(self) -> list[str]:
        return list(dict.fromkeys(track.route for track in self.tracks))


class Player:
    """Finds the tracks that fit a request, and gives them in turn."""

    def __init__(self, tracks: Sequence[Track], *, in_order: bool) -> None:
        self._in_order = in_order
        self._by_route: defaultdict[str, list[Track]] = defaultdict(list)
        self._by_request: defaultdict[tuple[str, bytes], list[Track]] = defaultdict(list)
        for track in tracks:
            self._by_route[track.route].append(track)
            self._by_request[track.route, track.digest].append(track)

    def has(self, route: str) -> bool:
        return route in self._by_route

    def fitting(self, route: str, request: Any) -> list[Track]:
        """The tracks for a parsed request, or an `ApiError`. It may read every recorded request, so it blocks."""
        if not self.has(route):
            routes = ", ".join(islice(self._by_route, _SHOWN_ROUTES)) + ", ..." * (len(self._by_route) > _SHOWN_ROUTES)
            raise _refusal(f"Nothing here answers {route[:200]}. There are answers for: {routes}.", "not_recorded")
        tracks = self._by_route[route]
        if self._ignores_requests(route):
            return [track for track in tracks if not track.superseded]
        found = (
            self._by_request.get((route, digest(request)))
            or [track for track in tracks if track.redacted and not any(_differences(request, track))]
            or _captures_for(request, self._by_request.get((route, b""), []))
        )
        if not found:
            raise _unknown(request, tracks)
        return found

    def next_of(self, fitting: Sequence[Track]) -> Track:
        """The first track that has been played least, so that they come in order and then start over."""
        track = min(fitting, key=lambda track: track.source.plays)
        if track.source.plays and self._ignores_requests(track.route) and any(each.request for each in fitting):
            count = len({each.source for each in fitting})
            message = f"Every answer for {track.route} has been given: there were {count}. Restart the replay."
            raise _refusal(message, "replay_finished")
        track.source.plays += 1
        return track

    def _ignores_requests(self, route: str) -> bool:
        # Clients list models and poll as often as they like, so only a POST takes a place in the order.
        return self._in_order and route.startswith("POST ")


def _captures_for(request: Any, captures: list[Track]) -> list[Track]:
    """The captures of the kind that was asked for, streamed or whole, or all of them if there are none."""
    return [track for track in captures if track.streamed in (asks_for_stream(request), None)] or captures


def _differences(request: Any, track: Track) -> Iterable[Difference]:
    assert track.request
    found = differences(request, track.request())
    return (each for each in found if not each.is_redaction) if track.redacted else found


def _unknown(request: Any, tracks: Sequence[Track]) -> ApiError:
    distinct: dict[bytes, Track] = {}
    for track in tracks:
        distinct.setdefault(track.digest, track)
    nearest = min(distinct.values(), key=lambda track: sum(each.weight for each in _differences(request, track)))
    found = iter(_differences(request, nearest))
    shown = list(islice(found, _SHOWN_DIFFERENCES))
    more = sum(1 for _ in found)
    lines = [
        f"This request was not recorded. The nearest is in {nearest.source.name}, and differs so:",
        *(f"  {difference}" for difference in shown),
        *[f"  and in {more:,} more places"] * bool(more),
        "To answer whatever is asked, replay with --in-order (in Python, in_order=True).",
    ]
    # The values stay out of the log, because they are the caller's prompt.
    warn(f"Not recorded. It differs from {nearest.source.name} in {', '.join(each.path for each in shown)}.")
    return _refusal("\n".join(lines), "not_recorded")


def _refusal(message: str, code: str) -> ApiError:
    # No SDK retries a 404. A 400 would make a proxy in front try other forms of the request.
    return ApiError(message, status=404, code=code)
