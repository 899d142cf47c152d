"""The one way in: find a request's route, read its body, open its response and send that.

The router owns the response for as long as the client is connected. A disconnect at any stage cancels the handler,
and leaving its context ends whatever still runs. Starlette's streaming response would leave a generation running.
Work that is meant to outlive the connection says so, and the request stays open until that has ended.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from tokenwire.core.budget import MemoryBudget, Reservation
from tokenwire.core.errors import ApiError
from tokenwire.core.record import current
from tokenwire.core.response import Response, Whole
from tokenwire.server.http.body import Body
from tokenwire.server.http.exchange import StreamSender, read_body, send_whole, while_connected
from tokenwire.server.http.failures import error_response, internal_error


@dataclass(frozen=True)
class Call:
    """A request whose body has been read."""

    route: "Route"
    http: Request
    body: Body
    tasks: list[asyncio.Task[None]] = field(default_factory=list)

    def outlive(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start work that a disconnect does not cancel. The request's memory and its log line wait for it."""
        self.tasks.append(task := asyncio.create_task(work))
        return task


Opening = AbstractAsyncContextManager[Response]
"""Entering starts the work or raises `ApiError`. Leaving cancels what still runs."""
Handler = Callable[[Call], Opening]


@dataclass(frozen=True)
class Route:
    method: str | None
    """None takes every method."""
    path: str
    handler: Handler
    max_body: int = 0
    """With 0, a body is not read."""


class NoRoute(Exception):
    """Nothing here answers the request. A handler that takes any path may raise it too."""


def whole(respond: Callable[..., Awaitable[Whole]]) -> Callable[..., Opening]:
    """Make a handler of a function that has nothing to clean up."""

    @asynccontextmanager
    async def handler(*arguments: object) -> AsyncIterator[Response]:
        yield await respond(*arguments)

    return handler


def route_of(scope: Scope) -> str:
    """The path, without the prefix that a host application may have mounted us under."""
    path: str = scope["path"]
    return path.removeprefix(root) if path.startswith((root := scope.get("root_path", "")) + "/") else path


@asynccontextmanager
async def _joining(tasks: list[asyncio.Task[None]]) -> AsyncIterator[None]:
    """Wait for the tasks after the block, however it ends. Only the request's own cancellation cancels them."""
    try:
        yield
    finally:
        try:
            # By now `while_connected` has taken back the cancellation that stood for a disconnect.
            for task in tasks:
                if (request := asyncio.current_task()) and not request.cancelling():
                    await asyncio.wait([task])
        finally:
            # Popped, because a cancelled task's frames hold the call, and the cycle would keep its body.
            while tasks:
                tasks.pop().cancel()


class Router:
    def __init__(self, routes: Sequence[Route]) -> None:
        self._routes = [(compile_path(route.path)[0], route) for route in routes]
        self._budget = MemoryBudget()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False
        try:
            with Reservation(self._budget) as memory:
                route, path_params = self._find(scope)
                request = Request({**scope, "path_params": path_params}, receive)
                data = await read_body(request, route.max_body, memory) if route.max_body else b""
                call = Call(route, request, Body(data, request.headers.get("content-type", ""), memory))
                async with _joining(call.tasks), while_connected(receive) as hang_up, route.handler(call) as response:
                    started = True
                    if isinstance(response, Whole):
                        await send_whole(send, response)
                        return
                    if response.relayed:
                        call.body.drop_fields()
                    await StreamSender(send, response, hang_up).run()
        except ClientDisconnect:
            pass
        except NoRoute:
            await send_whole(send, self._refusal(scope))
        except Exception as error:
            if not started:
                await send_whole(
                    send, error_response(error if isinstance(error, ApiError) else internal_error(), scope)
                )
            if started or not isinstance(error, ApiError):
                current().error = "server_error"
                raise
            # A frame that holds the error would form a cycle with it, and keep the body until the next collection.
            error.__traceback__ = None

    def _matches(self, scope: Scope) -> list[tuple[Route, dict[str, str]]]:
        path = route_of(scope)
        found = (
            (route, pattern.match(path.removesuffix("/")) or pattern.match(path)) for pattern, route in self._routes
        )
        return [(route, match.groupdict()) for route, match in found if match]

    def _find(self, scope: Scope) -> tuple[Route, dict[str, str]]:
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        for route, path_params in self._matches(scope):
            if route.method in (method, None):
                return route, path_params
        raise NoRoute

    def _refusal(self, scope: Scope) -> Whole:
        """A 405 that names the path's methods, or a 404 that names the routes."""
        asked = f"{scope['method']} {scope['path'][:200]}"
        if methods := ", ".join(dict.fromkeys(route.method for route, _ in self._matches(scope) if route.method)):
            error = ApiError(f"Method Not Allowed: {asked}. Use {methods}.", status=405, code="unknown_url")
            return error_response(error, scope, [(b"allow", methods.encode())])
        api = (route for _, route in self._routes if route.method and route.path.startswith("/v1/"))
        listed = ", ".join(f"{route.method} {route.path.replace(':path', '')}" for route in api)
        error = ApiError(f"Not Found: {asked}. The API's routes are: {listed}.", status=404, code="unknown_url")
        return error_response(error, scope)
