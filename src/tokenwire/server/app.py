"""The routes, and errors in their envelopes."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tokenwire.core.errors import ApiError
from tokenwire.dialects import completions
from tokenwire.dialects.base import Options
from tokenwire.dialects.chat import parse as chat
from tokenwire.server import embeddings, messages, responses
from tokenwire.server.catalog import Catalog
from tokenwire.server.exchange import json_response
from tokenwire.server.failures import error_response
from tokenwire.server.generate import GenerateEndpoint, internal_error


async def _error_response(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, HTTPException):
        headers |= error.headers or {}
        message = f"{error.detail}: {request.method} {request.url.path[:200]}. The API's routes start with /v1."
        error = ApiError(message, status=error.status_code, code="unknown_url")
    elif not isinstance(error, ApiError):
        error = internal_error()
    return error_response(error, request.scope, headers)


async def _health(_: Request) -> Response:
    return json_response({"status": "ok"})


def create_app(catalog: Catalog, options: Options) -> Starlette:
    async def list_models(_: Request) -> Response:
        return json_response(catalog.listing())

    async def get_model(request: Request) -> Response:
        name = request.path_params["name"]
        return json_response(catalog.describe(name) if name else catalog.listing())

    routes = [
        Route("/v1/chat/completions", GenerateEndpoint(chat.parse, catalog, options), methods=["POST"]),
        Route("/v1/completions", GenerateEndpoint(completions.parse, catalog, options), methods=["POST"]),
        *responses.routes(catalog, options),
        *messages.routes(catalog, options),
        *embeddings.routes(catalog, options),
        Route("/v1/models", list_models),
        Route("/v1/models/{name:path}", get_model),
    ]
    return app_with(routes)


def app_with(routes: list[Route]) -> Starlette:
    """These routes, a health check, and every error in the envelope."""
    handlers = dict.fromkeys((ApiError, HTTPException, Exception), _error_response)
    return Starlette(routes=[*routes, Route("/health", _health)], exception_handlers=handlers)
