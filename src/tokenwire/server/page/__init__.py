"""The page at /: its files, which anyone may fetch, and the routes that it has to itself."""

from hashlib import sha256
from pathlib import Path

from tokenwire.core.response import Whole
from tokenwire.server.http.exchange import MAX_BODY_BYTES
from tokenwire.server.http.router import Call, Route, whole
from tokenwire.server.page.inspection import inspect

# Not `mimetypes`: a machine's own table may call a script plain text, and a browser then refuses it.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "cache-control": "no-cache",
}
_STATIC = Path(__file__).with_name("static")
_FILES = {
    "/" if file.name == "index.html" else f"/page/{file.relative_to(_STATIC).as_posix()}": file
    for file in _STATIC.rglob("*")
    if file.suffix in _TYPES
}

PUBLIC_PATHS = frozenset(_FILES)


def _file_route(path: str, file: Path) -> Route:
    content, media_type = file.read_bytes(), _TYPES[file.suffix]
    etag = f'"{sha256(content).hexdigest()[:20]}"'
    named = {**_HEADERS, "etag": etag, "content-type": f"{media_type}; charset=utf-8"}
    headers = [(name.encode(), value.encode()) for name, value in named.items()]

    async def respond(call: Call) -> Whole:
        unchanged = etag in call.http.headers.get("if-none-match", "")
        return Whole(b"", headers, 304) if unchanged else Whole(content, headers)

    return Route("GET", path, whole(respond))


async def _access(call: Call) -> Whole:
    """Answers whoever the guard lets in, so that the page can tell this server's 401 from an upstream's."""
    return Whole(b"{}")


def routes() -> list[Route]:
    files = [_file_route(path, file) for path, file in _FILES.items()]
    return [
        *files,
        Route("GET", "/page/access", whole(_access)),
        Route("POST", "/inspect", whole(inspect), MAX_BODY_BYTES),
    ]
