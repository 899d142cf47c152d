"""The key that a request carries."""

from starlette.datastructures import Headers
from starlette.types import Scope


def caller_key(scope: Scope) -> str:
    """As OpenAI's clients send it, or as Anthropic's do. Empty if there is none."""
    headers = Headers(scope=scope)
    scheme, _, credentials = headers.get("authorization", "").strip().partition(" ")
    return (credentials if scheme.lower() == "bearer" else headers.get("x-api-key", "")).strip()
