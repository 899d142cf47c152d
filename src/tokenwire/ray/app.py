"""`tokenwire.ray_app`: a config as a Ray Serve application."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from tokenwire.config import values
from tokenwire.config.schema import Config, LocalModel
from tokenwire.core.errors import SetupError
from tokenwire.factory.build import hosted_config
from tokenwire.factory.extras import require_engine, require_ray

# Ray's default of 5 would leave slots empty, and hold the rest in a queue without a limit. Ours answers 429 instead.
_MAX_ONGOING_REQUESTS = 100_000


class _Arguments(msgspec.Struct):
    config: str | None = None
    replicas: Annotated[int, Meta(ge=1)] = 1
    cpus: Annotated[int, Meta(ge=0, le=512)] | None = None
    gpus: Annotated[float, Meta(ge=0, le=512)] = 0


def ray_app(arguments: Mapping[str, Any]) -> Any:
    """The application builder behind `serve run tokenwire:ray_app config=tokenwire.toml replicas=2`.

    `cpus` and `gpus` are reserved for each replica. A mistake in the arguments or the config raises `ValueError`.
    """
    require_ray()
    try:
        given = _read(arguments)
        config = hosted_config(given.config)
        cpus = _cpus(config, given)
    except SetupError as error:
        raise ValueError(str(error)) from None

    from ray import serve
    from ray.serve.config import RequestRouterConfig

    from tokenwire.ray.front import Front
    from tokenwire.ray.replica import Replica
    from tokenwire.ray.router import PrefixRouter

    common: dict[str, Any] = {
        "max_ongoing_requests": _MAX_ONGOING_REQUESTS,
        "graceful_shutdown_timeout_s": config.server.drain,
        # Each request has its line in our own log.
        "logging_config": {"enable_access_log": False},
    }
    replicas = serve.deployment(
        Replica,
        name="replica",
        num_replicas=given.replicas,
        ray_actor_options={"num_cpus": cpus, "num_gpus": given.gpus},
        request_router_config=RequestRouterConfig(request_router_class=PrefixRouter),  # type: ignore[arg-type]
        **common,
    )
    front = serve.deployment(serve.ingress()(Front), name="front", ray_actor_options={"num_cpus": 0}, **common)
    # Keys stay out of Ray's stores: each replica reads its own environment.
    return front.bind(replicas.bind(config, bool(os.environ.get(values.KEY_VARIABLE, "").strip())))


def _read(arguments: Mapping[str, Any]) -> _Arguments:
    for name in arguments:
        if name not in (valid := _Arguments.__struct_fields__):
            raise SetupError(f"ray_app has no argument {name!r}. {values.nearest(str(name), valid)}")
    plain = {name: str(value) if isinstance(value, Path) else value for name, value in arguments.items()}
    try:
        # The command line gives every value as text.
        return msgspec.convert(plain, _Arguments, strict=False)
    except msgspec.ValidationError as error:
        raise SetupError(f"ray_app: {error}.") from None


def _cpus(config: Config, given: _Arguments) -> int:
    threads = [model.threads for model in config.models.values() if isinstance(model, LocalModel)]
    if given.cpus is not None or not threads:
        return given.cpus or 0
    require_engine()
    from tokenwire.local.engine.machine import usable_cores

    return max(each or max(usable_cores() // given.replicas, 1) for each in threads)
