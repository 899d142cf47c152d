"""The servers behind `tokenwire serve`, `tokenwire proxy` and `tokenwire.create_app`."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from starlette.routing import Router
from starlette.types import ASGIApp

from tokenwire.config import values
from tokenwire.config.read import dotted, read_config
from tokenwire.config.schema import Config, LocalModel, Server, UpstreamModel
from tokenwire.core.errors import SetupError
from tokenwire.dialects.base import Options
from tokenwire.factory.access import access
from tokenwire.factory.extras import require_engine
from tokenwire.server import app, proxy
from tokenwire.server.catalog import Catalog, Served
from tokenwire.server.http.guard import Access
from tokenwire.server.service import Lifespan, Service
from tokenwire.upstream.address import parse_address
from tokenwire.upstream.client import Upstream

if TYPE_CHECKING:
    from tokenwire.local.backend import LocalBackend

CONFIG_VARIABLE = "TOKENWIRE_CONFIG"


class Built(NamedTuple):
    service: Service
    local: dict[str, LocalBackend]
    upstreams: dict[str, Upstream]


def create_app(config: str | os.PathLike[str] | None = None) -> ASGIApp:
    """The app of `tokenwire serve --config`, for any ASGI server. The default is the file in `$TOKENWIRE_CONFIG`.

    Missing models are fetched before this returns. A mistake in the config raises `ValueError`.
    """
    try:
        return build_hosted(hosted_config(config))
    except SetupError as error:
        raise ValueError(str(error)) from None


def hosted_config(given: str | os.PathLike[str] | None) -> Config:
    if not (path := given or os.environ.get(CONFIG_VARIABLE)):
        raise SetupError(f"tokenwire needs a config file: give its path as 'config', or set {CONFIG_VARIABLE}.")
    return read_config(Path(path).expanduser())


def build_hosted(config: Config) -> Service:
    """For a listener that is not ours. `host` says nothing about that one, so `no_auth` counts without it."""
    return build(config, replace(access(config.server), open_to_all=config.server.no_auth)).service


def build(config: Config, allowed: Access) -> Built:
    life, options, models = Lifespan(), _options(config.server), config.models
    upstreams = {name: _upstream(name, model) for name, model in models.items() if isinstance(model, UpstreamModel)}
    life.interrupts += [upstream.interrupt for upstream in upstreams.values()]
    life.closes += [upstream.close for upstream in upstreams.values()]
    # Mistakes in these are named even where no local model would read them.
    values.seconds(config.server.idle, "idle")
    if config.server.memory is not None:
        values.size(config.server.memory, "memory")
    local = {}
    if wanted := {name: model for name, model in models.items() if isinstance(model, LocalModel)}:
        require_engine()
        from tokenwire.factory.local import local_backends

        local = local_backends(wanted, config.server, life)

    served = [
        Served(name, Router(proxy.routes(upstreams[name], options)), model.defaults, upstream_name=model.model or name)
        if isinstance(model, UpstreamModel)
        else Served(name, app.backend_app(local[name], options), model.defaults, status=local[name].status)
        for name, model in models.items()
    ]
    routes, statuses = app.routes(Catalog(served, config.aliases), options), {each.name: each.status for each in served}
    return Built(
        Service(routes, life, allowed, models=statuses, log_prompts=config.server.log_prompts), local, upstreams
    )


def build_proxy(upstream: Upstream, server: Server, allowed: Access, native: Collection[str]) -> Service:
    life = Lifespan(interrupts=[upstream.interrupt], closes=[upstream.close])
    routes = proxy.routes(upstream, _options(server), native)
    return Service(routes, life, allowed, models={}, log_prompts=server.log_prompts)


def _options(server: Server) -> Options:
    return Options(server.usage_on_finish, server.reasoning_field, server.keep_responses)


def _upstream(name: str, model: UpstreamModel) -> Upstream:
    key = model.api_key_env and values.key_from_environment(model.api_key_env, dotted("models", name, "api_key_env"))
    if not (timeout := values.seconds(model.timeout, dotted("models", name, "timeout"))):
        raise SetupError(f"{dotted('models', name, 'timeout')} must be more than 0.")
    try:
        return Upstream(parse_address(model.url, key), timeout, forward_keys=False)
    except SetupError as error:
        raise SetupError(f"{dotted('models', name, 'url')}: {error}") from None
