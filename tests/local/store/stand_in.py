"""A loopback server that speaks enough of the hub's protocol for the real client."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee00" * 5


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.gated = set()
        self.requests = []
        self.downloads = []
        # Clear `flowing` to stall downloads halfway; `halfway` is set when one gets there.
        self.flowing = threading.Event()
        self.flowing.set()
        self.halfway = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        repo, _, file = path.removeprefix("/api/models").lstrip("/").partition(f"/resolve/{COMMIT}/")
        if repo not in hub.repos:
            self._begin(404, {"X-Error-Code": "RepoNotFound"})
        elif not file:
            siblings = [{"rfilename": name} for name in hub.repos[repo]]
            body = json.dumps({"id": repo, "sha": COMMIT, "siblings": siblings}).encode()
            self._begin(200, {}, body)
            self.wfile.write(body)
        elif repo in hub.gated:
            self._begin(403, {"X-Error-Code": "GatedRepo"})
        else:
            self._send_file(file, hub.repos[repo][file])

    do_HEAD = do_GET

    def _send_file(self, file, body):
        self._begin(200, {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": COMMIT}, body)
        if self.command == "GET":
            self.server.downloads.append(file)
            with suppress(ConnectionError):
                self.wfile.write(body[: len(body) // 2])
                self.server.halfway.set()
                self.server.flowing.wait()
                self.wfile.write(body[len(body) // 2 :])

    def _begin(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
