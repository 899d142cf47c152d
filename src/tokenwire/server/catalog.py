"""The models that a server answers for, under their names and aliases."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from starlette.types import ASGIApp, Scope

from tokenwire.core.backend import Backend, Status
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.dialects.defaults import Defaults


class Models(Protocol):
    def find(self, name: str | None, scope: Scope) -> Backend:
        """What answers as `name` for the request in `scope`, or an `ApiError`."""
        ...


@dataclass(frozen=True)
class Only:
    """For routes that a request reaches once its model is chosen."""

    backend: Backend

    def find(self, name: str | None, scope: Scope) -> Backend:
        return self.backend


@dataclass(frozen=True)
class Served:
    name: str
    app: ASGIApp
    """Answers each route that names a model."""
    defaults: Defaults
    upstream_name: str | None = None
    status: Callable[[], Status] | None = None
    """A local model has one."""


class Catalog:
    def __init__(self, models: Iterable[Served], aliases: Mapping[str, Sequence[str]]) -> None:
        self.models = {model.name: model for model in models}
        self._choices = {name: [model] for name, model in self.models.items()}
        self._choices |= {alias: [self.models[name] for name in names] for alias, names in aliases.items()}
        self._created = int(time.time())

    def resolve(self, name: str | None) -> list[Served]:
        """The models to try in turn. A request that names none gets the first."""
        if not name:
            return next(iter(self._choices.values()))
        if name not in self._choices:
            raise ApiError(
                f"The model {name[:200]!r} does not exist. This server has: {', '.join(self._choices)}.",
                status=404,
                param="model",
                code="model_not_found",
            )
        return self._choices[name]

    def describe(self, name: str) -> Json:
        model = self.resolve(name)[0]
        described: Json = {"id": name, "object": "model", "created": self._created, "owned_by": "tokenwire"}
        if model.status and (length := model.status().context_length):
            # Clients look for the length under either name.
            described |= {"context_length": length, "max_model_len": length}
        return described

    def listing(self) -> Json:
        return {"object": "list", "data": [self.describe(name) for name in self._choices]}
