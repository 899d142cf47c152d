"""The server behind `tokenwire serve`, `tokenwire proxy` and `tokenwire.create_app`."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from starlette.types import ASGIApp

from tokenwire.config import values
from tokenwire.config.read import dotted, read_config
from tokenwire.config.schema import Config, LocalModel, UpstreamModel
from tokenwire.core.errors import SetupError
from tokenwire.dialects.base import Options
from tokenwire.factory.access import access
from tokenwire.factory.extras import require_engine
from tokenwire.factory.recording import capture_settings
from tokenwire.server.catalog import Catalog
from tokenwire.server.http.guard import Access
from tokenwire.server.service import Lifespan, Service
from tokenwire.server.targets import ANY_MODEL, LocalTarget, Target, UpstreamTarget
from tokenwire.upstream.address import parse_address
from tokenwire.upstream.client import Upstream
from tokenwire.upstream.completion import Repair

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
    """Build for a listener that is not ours. `host` says nothing about that one, so `no_auth` counts without it."""
    return build(config, replace(access(config.server), open_to_all=config.server.no_auth)).service


def build(config: Config, allowed: Access, upstreams: dict[str, Upstream] | None = None) -> Built:
    """Build the server of a config. `upstreams` are clients to use in place of those that it describes."""
    lifespan, server, models = Lifespan(), config.server, config.models
    if upstreams is None:
        upstreams = {name: _upstream(name, each) for name, each in models.items() if isinstance(each, UpstreamModel)}
    lifespan.interrupts += [upstream.interrupt for upstream in upstreams.values()]
    lifespan.closes += [upstream.close for upstream in upstreams.values()]
    capture = capture_settings(server, upstreams.values())
    local = {}
    if wanted := {name: model for name, model in models.items() if isinstance(model, LocalModel)}:
        require_engine()
        from tokenwire.factory.local import local_backends

        local = local_backends(wanted, server, lifespan)

    def target(name: str, model: LocalModel | UpstreamModel) -> Target:
        if isinstance(model, LocalModel):
            return LocalTarget(name, local[name], local[name].status, model.defaults)
        renamed = model.model or (None if name == ANY_MODEL else name)
        speaks, prefill_api = model.apis(in_url := upstreams[name].address.api), model.prefill_api(in_url)
        if model.prefill and not prefill_api:
            raise SetupError(f"{dotted('models', name, 'prefill')}: it speaks only Responses, which has no prefill.")
        repair = Repair("chat", server.usage_on_finish, model.parse_markup, server.reasoning_field)
        return UpstreamTarget(name, upstreams[name], renamed, speaks, model.defaults, repair, prefill_api)

    catalog = Catalog(map(target, models, models.values()), config.aliases, config.continuing, server.cooldown)
    _check_continuing(catalog)
    reasoning_field = server.reasoning_field or Options.reasoning_field
    options = Options(server.usage_on_finish, reasoning_field, server.keep_responses, server.resume_grace)
    return Built(
        Service(catalog, options, lifespan, allowed, log_prompts=server.log_prompts, capture=capture), local, upstreams
    )


def _check_continuing(catalog: Catalog) -> None:
    for alias in catalog.continuing:
        if not any(target.takes_prefill for target in catalog.names[alias][1:]):
            raise SetupError(
                f"{dotted('aliases', alias, 'continuation')}: no model after the first is known to continue a prefill."
                " Add a local model or one that speaks Messages, or set 'prefill = true' on an upstream that can."
            )


def _upstream(name: str, model: UpstreamModel) -> Upstream:
    key = model.api_key_env and values.key_from_environment(model.api_key_env, dotted("models", name, "api_key_env"))
    try:
        address = parse_address(model.url, key, anthropic=model.has_only_messages)
        return Upstream(address, model.timeout, forward_keys=False)
    except SetupError as error:
        raise SetupError(f"{dotted('models', name, 'url')}: {error}") from None
