"""The routes of `serve`, and errors in their envelopes."""

from collections.abc import Sequence

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, Router
from starlette.types import ASGIApp

from tokenwire.core.backend import Backend
from tokenwire.dialects import completions
from tokenwire.dialects.base import Options
from tokenwire.dialects.chat import parse as chat
from tokenwire.server import embeddings, messages, responses
from tokenwire.server.catalog import Catalog, Only
from tokenwire.server.gateway import Gateway
from tokenwire.server.generate import GenerateEndpoint
from tokenwire.server.http.exchange import json_response
from tokenwire.server.http.failures import Enveloped

MODEL_ROUTES = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/responses/input_tokens",
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/embeddings",
)


async def _health(_: Request) -> Response:
    return json_response({"status": "ok"})


def backend_app(backend: Backend, options: Options) -> ASGIApp:
    """`MODEL_ROUTES`, for one backend."""
    only = Only(backend)
    return Router(
        [
            Route("/v1/chat/completions", GenerateEndpoint(chat.parse, only, options), methods=["POST"]),
            Route("/v1/completions", GenerateEndpoint(completions.parse, only, options), methods=["POST"]),
            *responses.model_routes(only, options),
            *messages.routes(only, options),
            *embeddings.routes(only, options),
        ]
    )


def routes(catalog: Catalog, options: Options) -> list[Route]:
    async def list_models(_: Request) -> Response:
        return json_response(catalog.listing())

    async def get_model(request: Request) -> Response:
        name = request.path_params["name"]
        return json_response(catalog.describe(name) if name else catalog.listing())

    return [
        *(Route(path, Gateway(catalog, path), methods=["POST"]) for path in MODEL_ROUTES),
        *responses.store_routes(options),
        Route("/v1/models", list_models),
        Route("/v1/models/{name:path}", get_model),
    ]


def app_with(routes: Sequence[BaseRoute]) -> ASGIApp:
    """These routes, a health check, and every error in the envelope."""
    return Enveloped(Router([*routes, Route("/health", _health)]))
