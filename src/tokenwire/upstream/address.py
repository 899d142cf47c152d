"""An upstream's base URL and credentials, from what a person typed."""

import re
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from tokenwire.core.errors import ApiError, SetupError

_PASTED_ROUTE = re.compile(r"/(chat/completions|completions|models|(?P<api>responses|messages))$")
_VERSION = re.compile(r"/v\d\w*$")
_LOCAL_SUFFIXES = (".localhost", ".local", ".internal", ".lan")
# Two levels, because a gateway in front of the upstream may decode the path once before the upstream does.
_DOT_SEGMENT = re.compile(r"[/\\](\.|%2e){1,2}([/\\;]|%2f|%5c|$)", re.IGNORECASE)
# A shorter key is a placeholder such as "none", and hiding it would garble ordinary words.
_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class Address:
    base: URL
    """Safe to show: it has neither credentials nor a query."""
    query: str = field(repr=False)
    authorization: str | None = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    proxy: URL | None = field(repr=False)
    """The HTTP proxy that the environment names for it."""
    api: str | None = None
    """Either "responses" or "messages", if the typed URL ended in that API's route."""

    def __str__(self) -> str:
        return str(self.base).rstrip("/")

    def url(self, path: str, query: str = "", *, at_root: bool = False) -> URL:
        """`path` under the base, or beside its /v1. Path and query are percent-encoded, and stay as they are."""
        if _DOT_SEGMENT.search(unquote(path)):
            raise ApiError("The path may not have a '.' or '..' segment.", code="invalid_path")
        return URL.build(
            scheme=self.base.scheme,
            authority=self.base.raw_authority,
            path=self.base.raw_path.rstrip("/").removesuffix("/v1" if at_root else "") + path,
            query_string="&".join(filter(None, [self.query, query])),
            encoded=True,
        )

    def redact(self, text: bytes, others: Iterable[bytes] = ()) -> bytes:
        """Hide the secrets in `text`. Some servers quote a key that they refuse, or repeat a query in a redirect."""
        for secret in (*map(str.encode, self.secrets), *others):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, b"[redacted]")
        return text


def parse_address(typed: str, key: str | None = None, *, anthropic: bool = False) -> Address:
    """Read a base URL as a person types it. `key` wins over credentials in the URL. No error quotes either.

    `anthropic`: the server has only Anthropic's API, whose clients add /v1 to the base that they are given.
    """
    url = _parse_url(typed.strip())
    path = url.raw_path.rstrip("/")
    route = _PASTED_ROUTE.search(path)
    if not path or (anthropic and not route and not _VERSION.search(path)):
        path += "/v1"
    base = url.origin().with_path(_PASTED_ROUTE.sub("", path), encoded=True)
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise SetupError("The upstream's key has a character that an HTTP header cannot carry.")
    login = b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode() if url.user or url.password else ""
    authorization = f"Bearer {key}" if key else f"Basic {login}" if login else None
    keys_in_query = [value for name, value in url.query.items() if re.search("key|token|secret", name, re.IGNORECASE)]
    secrets = (key, login, url.password or "", *keys_in_query)
    hidden = tuple(each for each in secrets if len(each) >= _SHORTEST_SECRET)
    return Address(base, url.raw_query_string, authorization, hidden, _proxy_for(base), route["api"] if route else None)


def _proxy_for(base: URL) -> URL | None:
    # aiohttp's `trust_env` would also send logins from ~/.netrc, and start a thread for each request.
    typed = getproxies().get(base.scheme)
    if not typed or _is_loopback(base.host or "") or proxy_bypass(base.raw_authority):
        return None
    with suppress(ValueError):
        proxy = URL(typed if "://" in typed else f"http://{typed}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise SetupError(f"{base.scheme.upper()}_PROXY must be an http:// or https:// URL. NO_PROXY exempts a host.")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _parse_url(typed: str) -> URL:
    try:
        url = URL(typed if "://" in typed else f"http://{typed}")
        if "://" not in typed and _looks_public(url):
            url = url.with_scheme("https")
        host = (url.raw_host or "").encode("idna").decode()
    except ValueError:
        raise _refusal("its host or port is not valid") from None
    if url.scheme not in ("http", "https"):
        raise _refusal("it must start with http:// or https://")
    if not re.fullmatch(r"[\w.:%-]+", host) or host.isdigit() or host in ("http", "https") or url.port == 0:
        raise _refusal("its host or port is not valid")
    if "@" in url.raw_path + url.raw_fragment:
        raise _refusal("a '/' or '#' in its password must be percent-encoded")
    return url


def _looks_public(url: URL) -> bool:
    if url.explicit_port is not None:
        return url.explicit_port == 443
    host = url.host or ""
    try:
        return ip_address(host).is_global
    except ValueError:
        return "." in host and not host.endswith(_LOCAL_SUFFIXES)


def _refusal(problem: str) -> SetupError:
    return SetupError(f"Cannot use that URL: {problem}. Give the API's base, such as http://127.0.0.1:11434/v1")
