"""The routes of the Messages API."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tokenwire.dialects.base import Options
from tokenwire.dialects.messages.parse import parse, parse_count
from tokenwire.server.catalog import Models
from tokenwire.server.generate import GenerateEndpoint, parsed
from tokenwire.server.http.exchange import json_response, read_body


def routes(models: Models, options: Options) -> list[Route]:
    async def count_tokens(http: Request) -> Response:
        request = await parsed(await read_body(http), parse_count)
        return json_response({"input_tokens": await models.find(request.model, http.scope).count_tokens(request)})

    return [
        Route("/v1/messages", GenerateEndpoint(parse, models, options), methods=["POST"]),
        Route("/v1/messages/count_tokens", count_tokens, methods=["POST"]),
    ]
