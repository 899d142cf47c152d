"""Servers that record, and what they have recorded."""

import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.process import Server, eventually, running
from tokenwire.recording.reading import open_recording

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "stream": True}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@dataclass
class Recorder:
    server: Server
    folder: Path

    def find(self, request_id):
        (found,) = eventually(lambda: list(self.folder.glob(f"*_{request_id}_*")))
        return open_recording(found)

    def ask(self, body=CHAT, path="/chat/completions", headers=None):
        """The answer to a request, and its recording."""
        answer = self.server.http.post(
            path, json=body, headers={"x-request-id": secrets.token_hex(6), **(headers or {})}
        )
        return answer, self.find(answer.headers["x-request-id"])

    def traffic(self, path="", key=None, **params):
        return self.server.http.get(f"{self.server.root}/traffic{path}", params=params, headers=key and bearer(key))


@contextmanager
def recording(folder, *arguments, **options):
    with running(*arguments, "--record", folder, **options) as server:
        yield Recorder(server, folder)
        assert "Traceback" not in server.log
        assert "Please report" not in server.log


def files(recording):
    return {path.name: path.read_bytes() for path in recording.folder.iterdir()}
