"""The page at /: its files, which anyone may fetch, and the one route that it has to itself."""

from hashlib import sha256
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tokenwire.server.page.inspection import Inspector

# Not `mimetypes`: a machine's own table may call a script plain text, and a browser then refuses it.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "cache-control": "no-cache",
}
_FILES = {
    "/" if file.name == "index.html" else f"/page/{file.name}": file
    for file in Path(__file__).with_name("static").iterdir()
    if file.suffix in _TYPES
}

PUBLIC_PATHS = frozenset(_FILES)


def _file_route(path: str, file: Path) -> Route:
    content = file.read_bytes()
    headers = {**_HEADERS, "etag": f'"{sha256(content).hexdigest()[:20]}"'}

    async def respond(request: Request) -> Response:
        if headers["etag"] in request.headers.get("if-none-match", ""):
            return Response(None, 304, headers)
        return Response(content, 200, headers, _TYPES[file.suffix])

    return Route(path, respond)


def routes() -> list[Route]:
    files = [_file_route(path, file) for path, file in _FILES.items()]
    return [*files, Route("/inspect", Inspector().respond, methods=["POST"])]
