"""Whose a recording is, in a form that says nothing about the key."""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from tokenwire.core.home import home
from tokenwire.core.log import log

_SECRET_BYTES = 32


class Owners:
    """Names keys by their HMAC. Its secret stays in tokenwire's home, so no key can be guessed from a recording."""

    def __init__(self) -> None:
        self._secret, path = secrets.token_bytes(_SECRET_BYTES), home() / "recording-secret-1"
        try:
            if not path.exists():
                _create(path, self._secret)
            self._secret = path.read_bytes()
        except OSError as error:
            log.warning("Cannot keep %s: %s. A key sees its recordings only until a restart.", path, error.strerror)

    def of(self, key: bytes) -> str:
        return hmac.digest(self._secret, key, "sha256")[:16].hex() if key else ""


def _create(path: Path, secret: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as file, suppress(FileExistsError):
        file.write(secret)
        file.flush()
        os.link(file.name, path)  # Of two servers that start together one wins, and neither reads half a file.
