"""Who may use a server, from its config, its flags and the environment."""

import os
from collections.abc import Sequence

from tokenwire.config import values
from tokenwire.config.schema import Server
from tokenwire.core.errors import SetupError
from tokenwire.server.http.guard import Access, is_loopback


def access(server: Server, given_keys: Sequence[str] = ()) -> Access:
    keys = [values.key(key, "--api-key") for key in given_keys]
    keys += [values.key_from_environment(name, "server.api_key_env") for name in server.api_key_env]
    if not given_keys and os.environ.get(values.KEY_VARIABLE, "").strip():
        keys.append(values.key(os.environ[values.KEY_VARIABLE], values.KEY_VARIABLE))
    if keys and server.no_auth:
        raise SetupError(f"--no-auth contradicts the API key. Drop one of them (and see {values.KEY_VARIABLE}).")
    wide = not is_loopback(server.host.lower())
    if wide and not (keys or server.no_auth):
        raise SetupError(
            f"Anyone who can reach {server.host!r} could use this server. Give it a key with --api-key or "
            f"{values.KEY_VARIABLE}, or confirm with --no-auth."
        )
    return Access(keys, server.cors, wide and not keys)
