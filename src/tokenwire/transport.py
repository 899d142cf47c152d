"""Repaired answers inside the official SDKs, with no proxy."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any

from tokenwire.core.json import Json
from tokenwire.upstream import completion
from tokenwire.upstream.headers import ABOUT_THE_BODY, without
from tokenwire.wire.apis import API_OF_ROUTE
from tokenwire.wire.frame import ApiName
from tokenwire.wire.repair import Repairer

try:
    import httpx2
except ModuleNotFoundError as error:
    raise ImportError(
        "tokenwire's HTTP clients need httpx2, which current releases of the openai package bring. "
        "Run: pip install --upgrade openai",
        name="httpx2",
    ) from error

from tokenwire.resuming import AsyncResumingTransport, CannotResume, GraceTimes, ResumingTransport

_OF_A_RESPONSE = ("model", "input", "prompt")
# The SDK applies these only to a client that it makes itself.
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
_SDK_DEFAULTS: dict[str, Any] = {
    "timeout": httpx2.Timeout(600, connect=5),
    "limits": _LIMITS,
    "follow_redirects": True,
}


class RepairTransport(httpx2.BaseTransport):
    """Repairs the completions, responses and messages that pass through `inner`. `parse_markup` is as for `repair`."""

    def __init__(self, inner: httpx2.BaseTransport | None = None, *, parse_markup: bool = False) -> None:
        self._parse_markup = parse_markup
        self._inner = inner or httpx2.HTTPTransport(limits=_LIMITS)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if not (api := _api_of(request)):
            return self._inner.handle_request(request)
        asked = completion.read_request(request.read())
        response = self._inner.handle_request(request)
        if response.status_code != 200 or not _generates(api, asked):
            return response
        repair = completion.Repair(api, parse_markup=self._parse_markup)
        if completion.wants_stream(asked, response.headers.get("content-type", "")):
            return _streamed(response, _Stream(response, repair.streamed(asked)))
        with closing(response):
            return _whole(response, *repair.whole(response.read(), asked))

    def close(self) -> None:
        self._inner.close()


class AsyncRepairTransport(httpx2.AsyncBaseTransport):
    """Repairs the completions, responses and messages that pass through `inner`. `parse_markup` is as for `repair`."""

    def __init__(self, inner: httpx2.AsyncBaseTransport | None = None, *, parse_markup: bool = False) -> None:
        self._parse_markup = parse_markup
        self._inner = inner or httpx2.AsyncHTTPTransport(limits=_LIMITS)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not (api := _api_of(request)):
            return await self._inner.handle_async_request(request)
        asked = completion.read_request(await request.aread())
        response = await self._inner.handle_async_request(request)
        if response.status_code != 200 or not _generates(api, asked):
            return response
        repair = completion.Repair(api, parse_markup=self._parse_markup)
        if completion.wants_stream(asked, response.headers.get("content-type", "")):
            return _streamed(response, _AsyncStream(response, repair.streamed(asked)))
        async with aclosing(response):
            return _whole(response, *repair.whole(await response.aread(), asked))

    async def aclose(self) -> None:
        await self._inner.aclose()


def http_client(*, parse_markup: bool = False, resume: bool = False, **options: Any) -> httpx2.Client:
    """The `http_client` of `openai.OpenAI` or `anthropic.Anthropic`.

    With `resume`, an answer from a tokenwire server goes on over a new connection when its own drops.
    `options` are those of `httpx2.Client`, with the SDKs' defaults.
    """
    _require_hook(httpx2.Client)
    return _Client(parse_markup, resume, **_SDK_DEFAULTS | options)


def async_http_client(*, parse_markup: bool = False, resume: bool = False, **options: Any) -> httpx2.AsyncClient:
    """The same for `openai.AsyncOpenAI` or `anthropic.AsyncAnthropic`, with the options of `httpx2.AsyncClient`."""
    _require_hook(httpx2.AsyncClient)
    return _AsyncClient(parse_markup, resume, **_SDK_DEFAULTS | options)


def _require_hook(client: type) -> None:
    """Refuse an httpx2 without the private method that is overridden below. Repair would silently be off."""
    if not hasattr(client, "_transport_for_url"):
        raise RuntimeError(
            f"This tokenwire cannot add repair to a client of httpx2 {httpx2.__version__}. Upgrade tokenwire, or give "
            "your own client transport=tokenwire.RepairTransport() or tokenwire.AsyncRepairTransport()."
        )


# Passing `transport=` would switch off the environment's proxies, so these wrap the transport that the client picks.
class _Client(httpx2.Client):
    def __init__(self, parse_markup: bool, resume: bool, **options: Any) -> None:
        super().__init__(**options)
        self._parse_markup, self._resume = parse_markup, resume
        self._grace_times: GraceTimes = {}

    def _transport_for_url(self, url: httpx2.URL) -> httpx2.BaseTransport:
        inner = super()._transport_for_url(url)
        inner = ResumingTransport(inner, self._grace_times) if self._resume else inner
        return RepairTransport(inner, parse_markup=self._parse_markup)


class _AsyncClient(httpx2.AsyncClient):
    def __init__(self, parse_markup: bool, resume: bool, **options: Any) -> None:
        super().__init__(**options)
        self._parse_markup, self._resume = parse_markup, resume
        self._grace_times: GraceTimes = {}

    def _transport_for_url(self, url: httpx2.URL) -> httpx2.AsyncBaseTransport:
        inner = super()._transport_for_url(url)
        inner = AsyncResumingTransport(inner, self._grace_times) if self._resume else inner
        return AsyncRepairTransport(inner, parse_markup=self._parse_markup)


class _Stream(httpx2.SyncByteStream):
    def __init__(self, response: httpx2.Response, repairer: Repairer) -> None:
        self._response = response
        self._repairer = repairer

    def __iter__(self) -> Iterator[bytes]:
        cause = None
        try:
            for piece in self._response.iter_bytes():
                yield self._repairer.feed(piece)
        except httpx2.RequestError as error:
            cause = _cause(error)
        yield self._repairer.end(cause)

    def close(self) -> None:
        completion.log_findings(self._repairer.findings)
        self._response.close()


class _AsyncStream(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, repairer: Repairer) -> None:
        self._response = response
        self._repairer = repairer

    async def __aiter__(self) -> AsyncIterator[bytes]:
        cause = None
        try:
            async with aclosing(self._response.aiter_bytes()) as pieces:
                async for piece in pieces:
                    yield self._repairer.feed(piece)
        except httpx2.RequestError as error:
            cause = _cause(error)
        yield self._repairer.end(cause)

    async def aclose(self) -> None:
        completion.log_findings(self._repairer.findings)
        await self._response.aclose()


def _api_of(request: httpx2.Request) -> ApiName | None:
    return API_OF_ROUTE.get(request.url.path.rstrip("/").rpartition("/")[2]) if request.method == "POST" else None


def _generates(api: ApiName, asked: Json | None) -> bool:
    """Whether the answer is one to repair. OpenAI's threads and other services also have routes with these names."""
    fields = asked or {}
    if api == "messages":
        return "messages" in fields and ("model" in fields or "max_tokens" in fields)
    return api == "chat" or (
        any(name in fields for name in _OF_A_RESPONSE) and not completion.in_background(api, asked)
    )


def _cause(error: httpx2.RequestError) -> str:
    if isinstance(error, CannotResume):
        return f"The server's answer broke off before its end. {error}"
    return f"The server's answer broke off before its end ({type(error).__name__})."


def _streamed(original: httpx2.Response, stream: _Stream | _AsyncStream) -> httpx2.Response:
    headers = _headers(original, b"text/event-stream; charset=utf-8")
    return httpx2.Response(200, headers=headers, stream=stream, extensions=original.extensions)


def _whole(original: httpx2.Response, status: int, body: bytes) -> httpx2.Response:
    headers = [*_headers(original, b"application/json"), (b"content-length", b"%d" % len(body))]
    extensions = {name: value for name, value in original.extensions.items() if name != "reason_phrase"}
    # As a stream, because the client sets `elapsed` when it closes one.
    return httpx2.Response(status, headers=headers, stream=httpx2.ByteStream(body), extensions=extensions)


def _headers(original: httpx2.Response, content_type: bytes) -> list[tuple[bytes, bytes]]:
    headers = [(name.lower(), value) for name, value in original.headers.raw]
    return [*without(headers, ABOUT_THE_BODY | {b"transfer-encoding"}), (b"content-type", content_type)]
