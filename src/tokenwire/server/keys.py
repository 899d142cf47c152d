"""The key that a request carries."""

from starlette.datastructures import Headers
from starlette.types import Scope


def caller_key(scope: Scope) -> str:
    """As OpenAI's clients send it, or as Anthropic's or Azure's do. Empty if there is none."""
    headers = Headers(scope=scope)
    scheme, _, credentials = headers.get("authorization", "").strip().partition(" ")
    bearer = credentials if scheme.lower() == "bearer" else ""
    return (bearer or headers.get("x-api-key") or headers.get("api-key", "")).strip()
