"""`GET /traffic`: recorded exchanges, and those of the page's own chat. Private to the page."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec

from tokenwire.core.errors import ApiError, SetupError
from tokenwire.core.offload import in_pool, offload
from tokenwire.core.response import JSON_TYPE, Whole
from tokenwire.recording.folder import NAME
from tokenwire.recording.format import Body, Exchange
from tokenwire.recording.index import Entry, Index, Summary
from tokenwire.recording.reading import open_recording
from tokenwire.recording.recorder import Recorder
from tokenwire.recording.rendering import render
from tokenwire.server.capturing import Capturing
from tokenwire.server.http.router import Call, Route, whole

END_SECONDS = 10.0
_USUAL_LIMIT = 100
_MAX_LIMIT = 500
_OWN = "own-"
# A slow disk holds up only this thread, which no model's request waits for.
_POOL = ThreadPoolExecutor(1, "tokenwire-traffic")
# A body is a stranger's text, which no browser may take for a page or keep.
_PRIVATE = ((b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))
_BYTES_TYPE = (b"content-type", b"application/octet-stream")


class _Listing(msgspec.Struct):
    recording: bool = False
    only_faults: bool = False
    exchanges: list[Summary] = []
    more: bool = False
    others: int = 0
    """How many of other keys were passed over. Only a server that has no keys of its own tells."""


def routes(capturing: Capturing) -> list[Route]:
    traffic = _Traffic(capturing)
    parts = [Route("GET", path, whole(traffic.part)) for path in ("/traffic/{name}", "/traffic/{name}/{file}")]
    return [Route("GET", "/traffic", whole(traffic.listing)), *parts]


class _Traffic:
    def __init__(self, capturing: Capturing) -> None:
        self._capturing = capturing
        self._recorder = capturing.recorder
        self._index = capturing.recorder and Index(capturing.recorder.path)

    async def listing(self, call: Call) -> Whole:
        query, recorder, index = call.http.query_params, self._recorder, self._index
        asked = query.get("limit", str(_USUAL_LIMIT))
        if not (re.fullmatch(r"[0-9]{1,3}", asked) and 1 <= int(asked) <= _MAX_LIMIT):
            raise ApiError(f"Invalid 'limit': it must be from 1 to {_MAX_LIMIT}.", param="limit", code="invalid_value")
        if not (recorder and index):
            return Whole(msgspec.json.encode(_Listing()), (JSON_TYPE, *_PRIVATE))
        only_faults = query.get("faults", "0") not in ("0", "false")

        def look() -> bytes:
            listing, visible = _Listing(True, recorder.only_faults), self._visible_to(call, recorder)
            for entry in index.newest_first(query.get("before", "")):
                if only_faults and not entry.summary.fault:
                    continue
                if not visible(entry):
                    listing.others += not self._capturing.has_keys
                elif len(listing.exchanges) < int(asked):
                    listing.exchanges.append(entry.summary)
                else:
                    listing.more = True
                    break
            return msgspec.json.encode(listing)

        return Whole(await in_pool(look, _POOL), (JSON_TYPE, *_PRIVATE))

    async def part(self, call: Call) -> Whole:
        """An exchange's manifest, or one of its bodies."""
        name, file = call.http.path_params["name"], call.http.path_params.get("file")
        if name.startswith(_OWN):
            return await self._kept_part(call, name.removeprefix(_OWN), file)
        if not ((recorder := self._recorder) and NAME.fullmatch(name)):
            raise _not_found()

        def read() -> Whole:
            with suppress(SetupError):
                recording = open_recording(recorder.path / name)
                if self._visible_to(call, recorder)(recording.exchange):
                    return _part(recording.exchange, file, recording.read)
            raise _not_found()

        return await in_pool(read, _POOL)

    async def _kept_part(self, call: Call, token: str, file: str | None) -> Whole:
        if kept := self._capturing.kept.get(self._capturing.key_of(call.http.scope["headers"]), token):
            # The page has an answer's last byte a moment before the exchange ends.
            await asyncio.wait([kept], timeout=END_SECONDS)
        if not (kept and kept.done()):
            raise _not_found()
        ended = kept.result()

        def read() -> Whole:
            exchange, bodies = render(ended, self._capturing.secrets)
            return _part(exchange, file, lambda body: bytes(bodies[body.file]))

        return await offload(read, ended.capture.memory.size)

    def _visible_to(self, call: Call, recorder: Recorder) -> Callable[[Entry | Exchange], bool]:
        owner = recorder.owners.of(self._capturing.key_of(call.http.scope["headers"]))
        sees_placeholders = not (owner or self._capturing.keys_matter)
        return lambda each: each.owner == owner or (sees_placeholders and not each.private)


def _part(exchange: Exchange, file: str | None, read: Callable[[Body], bytes]) -> Whole:
    if file is None:
        answered = len(exchange.attempts) - 1 if exchange.upstream else None
        return Whole(
            msgspec.json.encode(msgspec.structs.asdict(exchange) | {"upstream": answered}), (JSON_TYPE, *_PRIVATE)
        )
    for body in exchange.bodies:
        if body.file == file:
            return Whole(read(body), (_BYTES_TYPE, *_PRIVATE))
    raise _not_found()


def _not_found() -> ApiError:
    message = "There is no such exchange. It may have been removed, or made with another key."
    return ApiError(message, status=404, code="exchange_not_found")
