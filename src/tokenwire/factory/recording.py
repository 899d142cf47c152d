"""What a server captures, from its config."""

from collections.abc import Collection
from pathlib import Path

from tokenwire.config.schema import Server
from tokenwire.core.errors import SetupError
from tokenwire.recording.recorder import Recorder
from tokenwire.server.capturing import CaptureSettings
from tokenwire.upstream.address import Address
from tokenwire.upstream.client import Upstream

_SHORTEST_TOKEN_IN_PATH = 16


def capture_settings(server: Server, upstreams: Collection[Upstream]) -> CaptureSettings:
    recorder = None
    if server.record:
        folder = Path(server.record).expanduser().absolute()
        recorder = Recorder(folder, server.record_limit, only_faults=server.record_only == "faults")
    elif server.record_only or server.record_limit != Server().record_limit:
        given = "--record-only" if server.record_only else "--record-limit"
        raise SetupError(f"{given} needs a folder to record to. Give --record DIR, or 'record' in the config.")
    secrets = [secret for upstream in upstreams for secret in _secrets_of(upstream.address)]
    return CaptureSettings(recorder, secrets, any(upstream.forwards_keys for upstream in upstreams))


def _secrets_of(address: Address) -> tuple[str, ...]:
    """Some gateways have a token in their path, and errors quote that. A segment alone might be a model's name."""
    has_token = any(len(segment) >= _SHORTEST_TOKEN_IN_PATH for segment in address.base.raw_parts)
    return (*address.secrets, address.base.raw_path.removesuffix("/v1")) if has_token else address.secrets
