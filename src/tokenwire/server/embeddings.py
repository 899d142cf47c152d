"""The embeddings route."""

from starlette.routing import Route

from tokenwire.dialects.base import Options
from tokenwire.server.catalog import Models


def routes(models: Models, options: Options) -> list[Route]:
    return []
