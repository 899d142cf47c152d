"""The app that answers from a playlist, with no model and no upstream."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from functools import partial

from starlette.types import Receive, Scope, Send

from tokenwire.core.errors import ApiError, SetupError
from tokenwire.core.json import Json
from tokenwire.core.log import log
from tokenwire.core.offload import in_pool
from tokenwire.core.record import current
from tokenwire.core.response import Piece, Response, Stream, Whole, json_response
from tokenwire.recording.replay.answer import Answer, Write
from tokenwire.recording.replay.kinds import needs_stream
from tokenwire.recording.replay.playlist import Player, Playlist, Track
from tokenwire.recording.replay.requests import parse, route_name
from tokenwire.server.http.exchange import MAX_RELAYED_BYTES
from tokenwire.server.http.guard import Access, guarded
from tokenwire.server.http.metrics import Metrics
from tokenwire.server.http.observer import Observer
from tokenwire.server.http.router import Call, Route, Router
from tokenwire.server.service import Lifespan

# Without a pause, the client's socket would join the pieces again.
_CUT_SECONDS = 0.002
_THREADS = 4
_MODELS = "GET /v1/models"
_CUT = ApiError("The recorded answer was cut here.", status=502, code="cut_as_recorded")


class ReplayService:
    def __init__(
        self, playlist: Playlist, access: Access, *, in_order: bool, paced: bool, split_seed: int | None
    ) -> None:
        """With `split_seed`, answers are cut at the places that it draws."""
        self._player = Player(playlist.tracks, in_order=in_order)
        self._models = list(playlist.models) or ["replay"]
        self._paced = paced
        self._split_seed = split_seed
        # Not the threads that `offload` shares, which would outlive a replay inside a user's test.
        self._pool = ThreadPoolExecutor(_THREADS, "tokenwire-replay")
        self.lifespan = Lifespan(closes=[self._close])
        router = Router([Route(None, "/{path:path}", self._open, MAX_RELAYED_BYTES)])
        self._app = Observer(guarded(router, access, {"/health"}), Metrics((), {}, {}), (), log_prompts=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def _close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    @asynccontextmanager
    async def _open(self, call: Call) -> AsyncIterator[Response]:
        started, scope = asyncio.get_running_loop().time(), call.http.scope
        route = route_name(scope["method"], scope["path"])
        if not self._player.has(route) and (own := self._own_answer(route)):
            yield json_response(own)
            return
        query = scope["query_string"].decode("latin-1")
        try:
            request = await in_pool(lambda: parse(call.body.data, query), self._pool)
            track = self._player.next_of(await in_pool(partial(self._player.fitting, route, request), self._pool))
            streamed = needs_stream(request, call.http.headers.get("accept", ""))
            answer, writes = await in_pool(partial(self._prepare, track, streamed), self._pool)
        except SetupError as error:
            # The recorder removes its oldest recordings, also from a folder that is being replayed.
            raise ApiError(str(error), status=410, code="recording_gone") from None
        log.info("Answering with %a%s", track.source.name, ", again" * (track.source.plays > 1))
        await self._keep_pace(started + answer.head_seconds)
        if answer.cut_seconds is None and (not writes or answer.status in (204, 304)):
            yield Whole(b"", answer.headers, answer.status)
        else:
            async with aclosing(self._pieces(writes, answer.cut_seconds, started)) as pieces:
                yield Stream(pieces, None, answer.headers, answer.status)

    def _own_answer(self, route: str) -> Json | None:
        """What clients ask for before they start, where no recording has it."""
        if route == _MODELS:
            return {"object": "list", "data": [_model(name) for name in self._models]}
        if route.startswith(f"{_MODELS}/"):
            return _model(route.removeprefix(f"{_MODELS}/"))
        return {"status": "ok"} if route == route_name("GET", "/health") else None

    def _prepare(self, track: Track, streamed: bool | None) -> tuple[Answer, list[Write]]:
        answer = track.answer_for(streamed)
        return answer, answer.writes(self._split_seed, paced=self._paced)

    async def _pieces(
        self, writes: list[Write], cut_seconds: float | None, started: float
    ) -> AsyncGenerator[Piece, None]:
        for write in writes:
            if write.after_cut:
                await asyncio.sleep(_CUT_SECONDS)
            await self._keep_pace(started + write.seconds)
            yield Piece(write.data)
        if cut_seconds is not None:
            # Some clients drop what they have not read yet once the connection fails.
            await asyncio.sleep(_CUT_SECONDS)
            await self._keep_pace(started + cut_seconds)
            current().fail(_CUT)
            yield Piece(b"", failure=_CUT)

    async def _keep_pace(self, due: float) -> None:
        """Wait until a time on the loop's clock, so that delays do not add up. Unpaced, only let others run."""
        await asyncio.sleep(max(due - asyncio.get_running_loop().time(), 0) if self._paced else 0)


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "tokenwire"}
