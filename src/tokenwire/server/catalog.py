"""The models that a server answers for."""

from collections.abc import Iterable
from typing import Protocol

from starlette.types import Scope

from tokenwire.core.backend import Backend
from tokenwire.core.errors import ApiError
from tokenwire.dialects.base import Json


class Models(Protocol):
    def find(self, name: str | None, scope: Scope) -> Backend:
        """What answers as `name` for the request in `scope`, or an `ApiError`."""
        ...


class Catalog:
    def __init__(self, backends: Iterable[Backend]) -> None:
        self._backends = {backend.name: backend for backend in backends}

    def find(self, name: str | None, scope: Scope | None = None) -> Backend:
        """The named model. A request that names none gets the first."""
        if not name:
            return next(iter(self._backends.values()))
        if name not in self._backends:
            raise ApiError(
                f"The model {name[:200]!r} does not exist. This server has: {', '.join(self._backends)}.",
                status=404,
                param="model",
                code="model_not_found",
            )
        return self._backends[name]

    def describe(self, name: str) -> Json:
        backend = self.find(name)
        return {
            "id": backend.name,
            "object": "model",
            "created": backend.created,
            "owned_by": "tokenwire",
            # Clients look for the length under either name.
            "context_length": backend.context_length,
            "max_model_len": backend.context_length,
        }

    def listing(self) -> Json:
        return {"object": "list", "data": [self.describe(name) for name in self._backends]}
