"""Repaired answers inside the official SDK, with no proxy."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any

from tokenwire.upstream import completion
from tokenwire.upstream.headers import ABOUT_THE_BODY, without
from tokenwire.wire.repair import Repairer

try:
    import httpx2
except ModuleNotFoundError as error:
    raise ImportError(
        "tokenwire's HTTP clients need httpx2, which current releases of the openai package bring. "
        "Run: pip install --upgrade openai",
        name="httpx2",
    ) from error

# The SDK applies these only to a client that it makes itself.
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
_SDK_DEFAULTS: dict[str, Any] = {
    "timeout": httpx2.Timeout(600, connect=5),
    "limits": _LIMITS,
    "follow_redirects": True,
}


class RepairTransport(httpx2.BaseTransport):
    """Repairs the chat and legacy completions that pass through `inner`."""

    def __init__(self, inner: httpx2.BaseTransport | None = None) -> None:
        self._inner = inner or httpx2.HTTPTransport(limits=_LIMITS)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if not _is_completion(request):
            return self._inner.handle_request(request)
        asked = completion.read_request(request.read())
        response = self._inner.handle_request(request)
        if response.status_code != 200:
            return response
        if completion.wants_stream(asked, response.headers.get("content-type", "")):
            return _streamed(response, _Stream(response, completion.live_repairer(asked)))
        with closing(response):
            return _whole(response, *completion.repaired(response.read(), asked))

    def close(self) -> None:
        self._inner.close()


class AsyncRepairTransport(httpx2.AsyncBaseTransport):
    """Repairs the chat and legacy completions that pass through `inner`."""

    def __init__(self, inner: httpx2.AsyncBaseTransport | None = None) -> None:
        self._inner = inner or httpx2.AsyncHTTPTransport(limits=_LIMITS)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not _is_completion(request):
            return await self._inner.handle_async_request(request)
        asked = completion.read_request(await request.aread())
        response = await self._inner.handle_async_request(request)
        if response.status_code != 200:
            return response
        if completion.wants_stream(asked, response.headers.get("content-type", "")):
            return _streamed(response, _AsyncStream(response, completion.live_repairer(asked)))
        async with aclosing(response):
            return _whole(response, *completion.repaired(await response.aread(), asked))

    async def aclose(self) -> None:
        await self._inner.aclose()


def http_client(**options: Any) -> httpx2.Client:
    """For `openai.OpenAI(http_client=...)`. `options` are those of `httpx2.Client`, with the SDK's defaults."""
    _require_hook(httpx2.Client)
    return _Client(**_SDK_DEFAULTS | options)


def async_http_client(**options: Any) -> httpx2.AsyncClient:
    """For `openai.AsyncOpenAI(http_client=...)`. `options` are those of `httpx2.AsyncClient`, likewise."""
    _require_hook(httpx2.AsyncClient)
    return _AsyncClient(**_SDK_DEFAULTS | options)


def _require_hook(client: type) -> None:
    """Refuse an httpx2 without the private method that is overridden below. Repair would silently be off."""
    if not hasattr(client, "_transport_for_url"):
        raise RuntimeError(
            f"This tokenwire cannot add repair to a client of httpx2 {httpx2.__version__}. Upgrade tokenwire, or give "
            "your own client transport=tokenwire.RepairTransport() or tokenwire.AsyncRepairTransport()."
        )


# Passing `transport=` would switch off the environment's proxies, so these wrap the transport that the client picks.
class _Client(httpx2.Client):
    def _transport_for_url(self, url: httpx2.URL) -> httpx2.BaseTransport:
        return RepairTransport(super()._transport_for_url(url))


class _AsyncClient(httpx2.AsyncClient):
    def _transport_for_url(self, url: httpx2.URL) -> httpx2.AsyncBaseTransport:
        return AsyncRepairTransport(super()._transport_for_url(url))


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


def _is_completion(request: httpx2.Request) -> bool:
    return request.method == "POST" and request.url.path.rstrip("/").endswith("/completions")


def _cause(error: httpx2.RequestError) -> str:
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
