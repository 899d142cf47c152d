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
        self.commit = COMMIT
        self.offsets = []
        self.honours_ranges = True
        # How many of the next downloads lose their connection halfway.
        self.drops = 0
        # The file that arrives with a wrong last byte.
        self.corrupt = None


def _etag(file, body):
    if file.endswith((".gguf", ".safetensors")):
        return hashlib.sha256(body).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        path = path.replace("/resolve/main/", f"/resolve/{hub.commit}/")
        repo, _, file = path.removeprefix("/api/models").lstrip("/").partition(f"/resolve/{hub.commit}/")
        if repo not in hub.repos:
            self._begin(404, {"X-Error-Code": "RepoNotFound"})
        elif not file:
            siblings = [{"rfilename": name} for name in hub.repos[repo]]
            body = json.dumps({"id": repo, "sha": hub.commit, "siblings": siblings}).encode()
            self._begin(200, {}, body)
            self.wfile.write(body)
        elif repo in hub.gated:
            self._begin(403, {"X-Error-Code": "GatedRepo"})
        else:
            self._send_file(file, hub.repos[repo][file])

    do_HEAD = do_GET

    def _send_file(self, file, body):
        hub = self.server
        headers = {"ETag": _etag(file, body), "X-Repo-Commit": hub.commit}
        wanted = self.headers.get("Range") if hub.honours_ranges else None
        offset = int(wanted.removeprefix("bytes=").rstrip("-")) if wanted else 0
        if offset:
            headers["Content-Range"] = f"bytes {offset}-{len(body) - 1}/{len(body)}"
        body = body[offset:]
        self._begin(206 if offset else 200, headers, body)
        if self.command != "GET":
            return
        hub.downloads.append(file)
        hub.offsets.append(offset)
        if file == hub.corrupt:
            body = body[:-1] + bytes([body[-1] ^ 1])
        with suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2])
            hub.halfway.set()
            if hub.drops:
                hub.drops -= 1
                return
            hub.flowing.wait()
            self.wfile.write(body[len(body) // 2 :])

    def _begin(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
