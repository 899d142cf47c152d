"""An id, a log line and its share of the metrics for every request."""

import json
import logging
import re
import secrets
from collections.abc import Awaitable, Collection
from time import monotonic

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokenwire.core.capture import Outcome
from tokenwire.core.log import log
from tokenwire.core.record import CURRENT, Record
from tokenwire.server.http.metrics import Metrics
from tokenwire.server.http.router import route_of
from tokenwire.upstream.completion import rules_in_words

# nginx's status for a client that left before the answer began.
_GONE = 499
_ID = re.compile(rb"[\w.:-]{1,128}")
_ID_HEADER = b"x-request-id"
_PLAIN = re.compile(r"[\w./:@+-]+", re.ASCII)


def _request_id(headers: list[tuple[bytes, bytes]]) -> bytes | None:
    return next((value for name, value in headers if name == _ID_HEADER and _ID.fullmatch(value)), None)


def is_api_route(model_routes: Collection[str], route: str) -> bool:
    return route.startswith("/v1/") or route.removesuffix("/") in model_routes


class _Exchange:
    """Watches what is sent, and puts the request's id on it."""

    def __init__(self, scope: Scope, send: Send) -> None:
        self.id = _request_id(scope["headers"]) or b"req_" + secrets.token_hex(12).encode()
        self.status = _GONE
        self.complete = False
        self._anthropic = "/v1/messages" in scope["path"]
        self._send = send

    def send(self, message: Message) -> Awaitable[None]:
        # No coroutine of its own: every token passes through here.
        if not message.get("more_body"):
            if message["type"] == "http.response.start":
                message = self._started(message)
            else:
                self.complete = True
        return self._send(message)

    def _started(self, message: Message) -> Message:
        headers, self.status = message.get("headers", []), message["status"]
        # An upstream's id is the one that its operators can look up.
        self.id = _request_id(headers) or self.id
        headers = [*(header for header in headers if header[0] != _ID_HEADER), (_ID_HEADER, self.id)]
        if self._anthropic and b"request-id" not in dict(headers):
            headers.append((b"request-id", self.id))
        return {**message, "headers": headers}


class Observer:
    def __init__(self, app: ASGIApp, metrics: Metrics, model_routes: Collection[str], *, log_prompts: bool) -> None:
        self._model_routes = model_routes
        self._app = app
        self._metrics = metrics
        self._log_prompts = log_prompts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, record = _Exchange(scope, send), Record(self._metrics.first_token, keeps_prompt=self._log_prompts)
        route = route_of(scope)
        is_api = is_api_route(self._model_routes, route)
        self._metrics.open.inc(is_api)
        token = CURRENT.set(record)
        try:
            await self._app(scope, receive, exchange.send)
        finally:
            CURRENT.reset(token)
            self._metrics.open.dec(is_api)
            outcome, seconds = _outcome(exchange, record), monotonic() - record.started
            if record.capture:
                record.capture.end(exchange.id.decode(), outcome)
            if is_api:
                self._metrics.finished(
                    record, _route_label(route, self._model_routes), exchange.status, outcome, seconds
                )
            # Health checks and scrapes would drown the rest.
            routine = scope["method"] in ("GET", "HEAD") and not is_api and exchange.status < 400
            level = logging.WARNING if record.warnings else logging.DEBUG if routine else logging.INFO
            if log.isEnabledFor(level):
                log.log(level, "%s", _line(scope, exchange, record, outcome, seconds))


def _outcome(exchange: _Exchange, record: Record) -> Outcome:
    if record.error or (exchange.status >= 400 and exchange.status != _GONE):
        return "error"
    return "ok" if exchange.complete and exchange.status != _GONE else "disconnected"


def _route_label(route: str, model_routes: Collection[str]) -> str:
    if route in model_routes:
        return route
    return next((f"{start}/*" for start in ("/v1/models", "/v1/responses") if route.startswith(start)), "other")


def _line(scope: Scope, exchange: _Exchange, record: Record, outcome: str, seconds: float) -> str:
    """The request's line, in logfmt. The query stays out, because some clients put a key there."""
    usage = record.usage
    fields = {
        "id": exchange.id.decode(),
        "client": (scope.get("client") or [None])[0],
        "method": scope["method"],
        "path": scope["path"][:200],
        "model": record.model[:200] or None,
        "status": exchange.status,
        "outcome": outcome,
        "error": record.error,
        "seconds": f"{seconds:.3f}",
        "first_token": record.first_token and f"{record.first_token:.3f}",
        "prompt_tokens": usage and usage.prompt_tokens,
        "cached_tokens": usage and usage.cached_tokens,
        "completion_tokens": usage and usage.completion_tokens,
        "skipped": ", ".join(record.skipped) or None,
        "continued_from": ", ".join(record.continued_from) or None,
        "passed_over": ", ".join(record.passed_over) or None,
        "recovered": record.recovered or None,
        "stream": record.stream,
        "resumed_after": record.resumed_after,
        "rules": rules_in_words(record.rules) or None,
        "warning": " ".join(record.warnings) or None,
        "prompt": record.prompt,
    }
    shown = {name: str(value) for name, value in fields.items() if value is not None}
    return " ".join(f"{name}={text if _PLAIN.fullmatch(text) else _quoted(text)}" for name, text in shown.items())


def _quoted(text: str) -> str:
    return json.dumps(text).replace("\x7f", "\\u007f")
