"""The page at /."""

from starlette.routing import Route

PUBLIC_PATHS: frozenset[str] = frozenset()


def routes() -> list[Route]:
    return []
