"""Which headers cross the proxy."""

from tokenwire.core.response import Headers

STREAM_KEY, STREAM_AFTER, STREAM_GRACE = "tokenwire-stream-key", "tokenwire-stream-after", "tokenwire-stream-grace"

_HOP_BY_HOP = frozenset(
    {
        # A stream is resumed by its count of events, which a repair changes.
        *map(str.encode, (STREAM_KEY, STREAM_AFTER, STREAM_GRACE)),
        b"connection",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)
_ABOUT_THE_CALLERS_HOP = frozenset({b"host", b"origin", b"content-length", b"expect", b"accept-encoding"})
_CREDENTIALS = frozenset({b"authorization", b"x-api-key", b"api-key"})
_ABOUT_THE_UPSTREAMS_HOP = frozenset({b"date", b"alt-svc", b"strict-transport-security"})
_DECODED = frozenset({b"gzip", b"deflate", b"br", b"zstd"})
# These describe the request as the caller wrote it, in another API.
_ABOUT_THE_CALLERS_API = (b"anthropic-", b"x-anthropic-", b"x-claude-", b"x-stainless-", b"openai-beta")
_ABOUT_THE_CALLERS_REQUEST = frozenset({b"accept", b"idempotency-key", b"x-app"})

IDENTITY = _CREDENTIALS | {b"cookie", b"openai-organization", b"openai-project"}
ACCOUNT = frozenset({b"set-cookie", b"openai-organization", b"openai-project"})
ABOUT_THE_BODY = frozenset(
    {b"content-type", b"content-length", b"content-encoding", b"content-md5", b"content-digest", b"etag"}
)


def without(headers: Headers, names: frozenset[bytes]) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers if name not in names]


def _end_to_end(headers: Headers) -> Headers:
    listed = b",".join(value for name, value in headers if name == b"connection").lower().split(b",")
    return without(headers, _HOP_BY_HOP.union(map(bytes.strip, listed)))


def for_upstream(headers: Headers, authorization: str | None, *, anthropic: bool = False) -> list[tuple[str, str]]:
    """`anthropic`: the request is in Anthropic's API, which has its own header for a key."""
    kept = without(_end_to_end(headers), _ABOUT_THE_CALLERS_HOP)
    if authorization:
        scheme, _, key = authorization.encode().partition(b" ")
        own = (b"x-api-key", key) if anthropic and scheme == b"Bearer" else (b"authorization", authorization.encode())
        kept = [*without(kept, _CREDENTIALS), own]
    # A compressor holds events back until it has a block's worth.
    kept.append((b"accept-encoding", b"identity"))
    return [(name.decode(), value.decode(errors="replace")) for name, value in kept]


def for_translation(headers: Headers, *, anthropic: bool = False) -> Headers:
    """A request's headers, for the one in another API that stands for it. `anthropic`: that API is Anthropic's."""
    kept = without(headers, ABOUT_THE_BODY | _ABOUT_THE_CALLERS_REQUEST)
    kept = [(name, value) for name, value in kept if not name.startswith(_ABOUT_THE_CALLERS_API)]
    given = dict(kept)
    scheme, _, token = given.get(b"authorization", b"").strip().partition(b" ")
    if key := (token.strip() if scheme.lower() == b"bearer" else b"") or (not token and given.get(b"x-api-key")):
        header = (b"x-api-key", key) if anthropic else (b"authorization", b"Bearer " + key)
        kept = [*without(kept, frozenset({b"authorization", b"x-api-key"})), header]
    if anthropic:
        kept.append((b"anthropic-version", b"2023-06-01"))
    return [*kept, (b"content-type", b"application/json"), (b"accept", b"text/event-stream, application/json")]


def with_bearer_token(headers: Headers) -> Headers:
    """The headers, with a key that came only in Anthropic's header also in OpenAI's."""
    given = dict(headers)
    key = b"authorization" not in given and given.get(b"x-api-key")
    return [*headers, (b"authorization", b"Bearer " + key)] if key else headers


def credentials(headers: Headers) -> list[bytes]:
    """Each without its scheme."""
    return sorted(value.split(b" ", 1)[-1] for name, value in headers if name in _CREDENTIALS)


def caller_of(headers: Headers) -> bytes:
    """Whose request it is. Every credential counts: the one that is checked may be a second header's."""
    return b"\n".join(sorted({key.strip() for key in credentials(headers)} - {b""}))


def for_caller(received: Headers) -> Headers:
    """The headers that are still true once aiohttp has undone any compression."""
    headers = [(name.lower(), value) for name, value in received]
    kept = without(_end_to_end(headers), _ABOUT_THE_UPSTREAMS_HOP)
    if dict(headers).get(b"content-encoding", b"").lower() in _DECODED:
        return without(kept, ABOUT_THE_BODY - {b"content-type"})
    return kept
