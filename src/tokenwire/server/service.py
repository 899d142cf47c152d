"""A whole server as one ASGI app: its routes behind the log and the guard, and the life of what answers them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenwire.core.backend import Status
from tokenwire.core.errors import SetupError
from tokenwire.server import page
from tokenwire.server.app import app_with
from tokenwire.server.http.guard import Access, Guard
from tokenwire.server.http.metrics import Metrics
from tokenwire.server.http.observer import Observer


@dataclass
class Lifespan:
    starts: list[Callable[[], Awaitable[None]]] = field(default_factory=list)
    interrupts: list[Callable[[], None]] = field(default_factory=list)
    closes: list[Callable[[], Awaitable[None]]] = field(default_factory=list)

    async def start(self) -> None:
        for start in self.starts:
            await start()

    def interrupt(self) -> None:
        """End every open request with an error."""
        for interrupt in self.interrupts:
            interrupt()

    async def close(self) -> None:
        self.interrupt()
        for close in self.closes:
            await close()


class Service:
    """It also works where no lifespan events come, as in a mounted app. Models then load on first use."""

    def __init__(
        self,
        routes: Sequence[Route],
        life: Lifespan,
        access: Access,
        *,
        models: Mapping[str, Callable[[], Status] | None],
        log_prompts: bool,
    ) -> None:
        self.life = life
        metrics = Metrics(models)
        app: ASGIApp = app_with([*routes, Route("/metrics", metrics.respond), *page.routes()])
        app = Guard(app, access, {"/health", *page.PUBLIC_PATHS})
        if access.origins:
            app = _with_cors(app, access.origins)
        self._app = Observer(app, metrics, log_prompts=log_prompts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._app(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self._lifespan(receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            await self.life.start()
        except SetupError as error:
            await self.life.close()
            await send({"type": "lifespan.startup.failed", "message": str(error)})
            return
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.life.close()
        await send({"type": "lifespan.shutdown.complete"})


def _with_cors(guarded: ASGIApp, origins: Sequence[str]) -> ASGIApp:
    """Outside the guard, because a preflight carries no key. Any other origin is the guard's to refuse."""
    cors = CORSMiddleware(
        guarded,
        allow_origins=origins,
        allow_methods=["*"],
        allow_headers=["*"],
        allow_private_network=True,
        expose_headers=["*"],
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        origin = dict(scope["headers"]).get(b"origin", b"").decode("latin-1")
        await (cors if cors.is_allowed_origin(origin) else guarded)(scope, receive, send)

    return app
