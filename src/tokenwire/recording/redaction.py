"""Keeping keys, cookies and the secrets of URLs out of a recording.

Headers and queries go through allow-lists. A body must stay as it was, so only the secrets that are known are
masked in it, byte for byte, which keeps the size of each read true.
"""

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from urllib.parse import quote_from_bytes, unquote_to_bytes

from tokenwire.core.capture import CapturedRequest
from tokenwire.core.response import Headers

_SAFE_HEADER = re.compile(
    rb"accept|content-(type|encoding)|user-agent|server|last-event-id|(x-)?request-id|retry-after(-ms)?|x-should-retry"
    rb"|(x|anthropic)-ratelimit-[a-z-]+|(anthropic|openai)-(beta|version)|openai-processing-ms|tokenwire-stream-after"
)
_SAFE_PARAMETER = re.compile(
    r"stream|starting_after|limit|order|(after|before)(_id)?|include(\[\]|%5B%5D)?|beta|api-version|purpose"
)
_PARAMETER_NAME = re.compile(r"[\w.%\[\]-]{1,24}")
_SECRET_NAME = re.compile(rb"key|token|secret|auth|sig|pass|credential|jwt|^code$", re.IGNORECASE)
# These hold no credential, and may hold the id that a recording is found by.
_NAMES_A_REQUEST = (b"idempotency-key", b"tokenwire-stream-")
# Gateways take a key in the body, and so do the tools that call an MCP server.
_SECRET_FIELD = re.compile(rb'"(?:api_key|x-api-key|X-API-Key|[Aa]uthorization(?:_token)?)" ?: ?"([^"]{8,4096})"')
# An image, a file or an MCP server may be given by a signed URL.
_URL_FIELD = re.compile(rb'url" ?: ?"https?:[\\/]{2,4}([^"]{1,4096})"')
_URL_SECRET = re.compile(rb"\A[^/:@]*:([^/@]+)@|(?:[?&]|\\u0026)([\w.-]+)=((?:[^&#\\]|\\/){16,})")
_SEARCH_WINDOW = 2**20
_LONGEST_FIELD = 4200
# Masking anything shorter, or one of these stand-ins for a key, would garble ordinary text.
_SHORTEST_SECRET = 8
_PLACEHOLDERS = frozenset(
    b"anything something whatever placeholder required optional password tokenwire localhost "
    b"lmstudio lm-studio llamacpp llama.cpp llama-cpp".split()
)
_SHORTEST_IN_ERRORS = 4
_SHORTEST_TOKEN = 16
# Each secret costs a search through every body.
_MOST_OF_A_KIND = 32

Bytes = bytes | bytearray


def safe_query(query: str) -> str:
    """A query in which every value that is not known to be harmless has become "redacted"."""

    def safe(part: str) -> str:
        name, _, value = part.partition("=")
        if _SAFE_PARAMETER.fullmatch(name):
            return part
        return f"{name}=redacted" if value.strip("=") and _PARAMETER_NAME.fullmatch(name) else "redacted"

    return "&".join(map(safe, filter(None, query.split("&"))))


class Redactor:
    """Masks the secrets of one exchange. `configured` are the server's own and those of its upstreams."""

    def __init__(self, configured: Iterable[bytes]) -> None:
        self._everywhere: set[bytes] = set()
        self._in_errors: set[bytes] = set()
        for secret in configured:
            self._add(secret)

    def learn(self, requests: Sequence[CapturedRequest]) -> None:
        """Take note of the secrets that requests carry."""
        for request in requests:
            self._learn_head(request)
        for tape in {request.body for request in requests}:
            for found in islice(_fields(_SECRET_FIELD, tape.data), _MOST_OF_A_KIND):
                self._add(bytes(found[1]).removeprefix(b"Bearer "))
            for secret in islice(_url_secrets(tape.data), _MOST_OF_A_KIND):
                self._add(secret)

    def _learn_head(self, request: CapturedRequest) -> None:
        for secret in islice(_header_secrets(request.headers), _MOST_OF_A_KIND):
            self._add(secret)
        self.learn_cookies(request.headers)
        for part in request.query.split("&", _MOST_OF_A_KIND):
            name, equals, value = part.encode().partition(b"=")
            if not _SAFE_PARAMETER.fullmatch(name.decode()):
                for form in (value if equals else name), unquote_to_bytes(value):
                    self._add(form, certain=bool(_SECRET_NAME.search(name)))

    def learn_cookies(self, headers: Headers) -> None:
        sent = [pair for name, value in headers if name == b"cookie" for pair in value.split(b";")]
        received = [value.partition(b";")[0] for name, value in headers if name == b"set-cookie"]
        values = (pair.partition(b"=")[2].strip(b' "') for pair in (*sent, *received))
        for value in islice((each for each in values if len(each) >= _SHORTEST_TOKEN), _MOST_OF_A_KIND):
            self._add(value)

    def _add(self, secret: bytes, *, certain: bool = True) -> None:
        if certain and len(secret) >= _SHORTEST_SECRET and secret.lower() not in _PLACEHOLDERS:
            in_json = secret.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
            self._everywhere |= {secret, in_json, in_json.replace(b"/", b"\\/"), quote_from_bytes(secret, "").encode()}
        elif len(secret) >= _SHORTEST_IN_ERRORS:
            self._in_errors.add(secret)

    def body(self, data: Bytes, *, truncated: bool = False) -> Bytes:
        """The same object, if it holds no secret."""
        # The longest first, because one may hold another.
        for secret in sorted(self._everywhere, key=len, reverse=True):
            if secret in data:
                data = data.replace(secret, b"*" * len(secret))
            if truncated and (start := data.rfind(secret[:_SHORTEST_SECRET], -len(secret))) >= 0:
                data = data[:start].ljust(len(data), b"*") if secret.startswith(data[start:]) else data
        return data

    def answer(self, data: Bytes, status: int, *, truncated: bool = False) -> Bytes:
        """Like `body`. An error may quote the key that it refuses, so there a short one is masked too."""
        data = self.body(data, truncated=truncated)
        if (short := [each for each in self._in_errors if each in data]) and (status >= 400 or b'"error"' in data):
            word = re.compile(rb"(?<![\w-])(?:%b)(?![\w-])" % b"|".join(map(re.escape, short)))

            def masked(line: Bytes) -> Bytes:
                is_error = status >= 400 or (b'"error"' in line and not re.search(rb'"error": ?null', line))
                return word.sub(lambda found: b"*" * len(found[0]), line) if is_error else line

            if (changed := b"".join(map(masked, data.splitlines(keepends=True)))) != data:
                return changed
        return data

    def text(self, text: str, *, is_error: bool = False) -> str:
        """A short text for the manifest. An excerpt in it may end in the middle of a secret."""
        *excerpts, rest = (piece.encode(errors="replace") for piece in text.split("…"))
        status = 400 if is_error else 200
        masked = [*(self.answer(each, status, truncated=True) for each in excerpts), self.answer(rest, status)]
        return "…".join(each.decode(errors="replace") for each in masked)

    def headers(self, headers: Headers) -> dict[str, str]:
        kept: dict[bytes, list[bytes]] = {}
        for name, value in headers:
            if _SAFE_HEADER.fullmatch(name):
                kept.setdefault(name, []).append(value)
        return {name.decode(): self.body(b", ".join(values)).decode(errors="replace") for name, values in kept.items()}


def _header_secrets(headers: Headers) -> Iterator[bytes]:
    for name, value in headers:
        if _SECRET_NAME.search(name) and not name.startswith(_NAMES_A_REQUEST):
            scheme, _, rest = value.strip().partition(b" ")
            yield rest.strip() or scheme
            if scheme.lower() == b"basic":
                with suppress(ValueError):
                    user, _, password = b64decode(rest).partition(b":")
                    yield password or user
                    if len(user) >= _SHORTEST_TOKEN:  # Some services take a token as the user, beside any password.
                        yield user


def _url_secrets(data: Bytes) -> Iterator[bytes]:
    for url in _fields(_URL_FIELD, data):
        for password, name, value in _URL_SECRET.findall(bytes(url[1])):
            if password or _SECRET_NAME.search(name):
                yield (password or value).replace(b"\\/", b"/")


def _fields(pattern: re.Pattern[bytes], data: Bytes) -> Iterator[re.Match[bytes]]:
    # In windows, because a search holds the interpreter's lock, and streams wait for that.
    for start in range(0, len(data), _SEARCH_WINDOW):
        yield from pattern.finditer(data, start, start + _SEARCH_WINDOW + _LONGEST_FIELD)
