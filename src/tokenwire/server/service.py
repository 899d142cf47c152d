"""A whole server as one ASGI app: its routes behind the log and the guard, and the lifespan of what answers them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from starlette.types import Receive, Scope, Send

from tokenwire.core.errors import SetupError
from tokenwire.core.response import Whole, json_response
from tokenwire.dialects.base import Options
from tokenwire.server import page
from tokenwire.server.capturing import CaptureSettings, Capturing
from tokenwire.server.catalog import Catalog
from tokenwire.server.http.guard import Access, guarded
from tokenwire.server.http.metrics import Metrics
from tokenwire.server.http.observer import Observer, is_api_route
from tokenwire.server.http.router import Call, Route, Router, whole
from tokenwire.server.page import traffic
from tokenwire.server.routes.table import api_routes
from tokenwire.server.targets import LocalTarget


@dataclass
class Lifespan:
    """What to run when the server starts, when it ends its open requests, and when it closes."""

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
    """The ASGI app. Where no lifespan events come, as in a mounted app, models load on first use."""

    def __init__(
        self,
        catalog: Catalog,
        options: Options,
        lifespan: Lifespan,
        access: Access,
        *,
        log_prompts: bool = False,
        capture: CaptureSettings | None = None,
    ) -> None:
        self.lifespan = lifespan
        local = {name: each.status for name, each in catalog.targets.items() if isinstance(each, LocalTarget)}
        metrics, api = Metrics(catalog.targets, local, catalog.breakers), api_routes(catalog, options)
        own = [Route("GET", "/health", whole(_health)), Route("GET", "/metrics", whole(metrics.respond))]
        model_routes = {route.path for route in api if route.method == "POST"}
        capturing = Capturing(capture or CaptureSettings(), access)
        router = Router([*api, *own, *page.routes(), *traffic.routes(capturing)])
        app = guarded(
            capturing.around(router, partial(is_api_route, model_routes)), access, {"/health", *page.PUBLIC_PATHS}
        )
        self._app = Observer(app, metrics, model_routes, log_prompts=log_prompts)
        if capturing.recorder:
            lifespan.closes.append(capturing.recorder.close)  # Last, because each other close may end an exchange.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._app(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self._run_lifespan(receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _run_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            await self.lifespan.start()
        except SetupError as error:
            await self.lifespan.close()
            await send({"type": "lifespan.startup.failed", "message": str(error)})
            return
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.lifespan.close()
        await send({"type": "lifespan.shutdown.complete"})


async def _health(_: Call) -> Whole:
    return json_response({"status": "ok"})
