"""What can answer a call: a local model, or an upstream that either has the caller's API or is translated for."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from tokenwire.core.backend import Backend, Status
from tokenwire.core.json import Json
from tokenwire.core.response import Response
from tokenwire.dialects.defaults import Defaults
from tokenwire.server.http.exchange import MAX_BODY_BYTES, MAX_IMAGE_BODY_BYTES, MAX_RELAYED_BYTES
from tokenwire.server.http.router import Call, NoRoute, Opening, route_of
from tokenwire.upstream import relay
from tokenwire.upstream.client import Outgoing, Upstream
from tokenwire.upstream.completion import Repair
from tokenwire.upstream.headers import for_translation, with_bearer_token
from tokenwire.upstream.translation.backend import UpstreamBackend
from tokenwire.upstream.translation.cache import TranslationCache
from tokenwire.wire.frame import ApiName

ANY_MODEL = "*"
"""The name of an upstream that takes every request that no other model does."""

Api = ApiName | Literal["other"]

_LEFT_AS_TYPED = "%/?:@!$&'()*+,;=[]"


class Operation(NamedTuple):
    """What a route asks of a model."""

    api: Api
    serve: Callable[[Call, Json, Backend], Opening] | None = None
    """Answers the request's fields with a backend. Without it, only an upstream can answer."""
    upstream_path: str | None = None
    """Where an upstream has it, whichever path the caller took. Without it, only a path under /v1 is relayed."""
    takes_images: bool = False
    generates: bool = False
    """Its answer is a completion, a response or a message, which a relay repairs."""
    scores: bool = False
    """Its answer is embeddings or a ranking."""

    @property
    def runs_model(self) -> bool:
        return self.generates or self.scores


@dataclass(frozen=True)
class LocalTarget:
    name: str
    backend: Backend
    status: Callable[[], Status]
    defaults: Defaults = field(default_factory=Defaults)

    takes_prefill = True

    def relays(self, api: Api) -> bool:
        return False

    def max_body(self, operation: Operation) -> int:
        return MAX_IMAGE_BODY_BYTES if operation.takes_images and self.status().reads_images else MAX_BODY_BYTES

    def open(self, call: Call, operation: Operation) -> Opening:
        defaults = self.defaults
        if operation.api == "responses":
            # A response repeats its settings, so it must be told of those that the backend would fill in.
            unset = {name: value for name, value in self.status().sampling.items() if getattr(defaults, name) is None}
            defaults = replace(defaults, **unset)
        return _served(call, operation, self.backend, defaults, self.max_body(operation))

    served = open


@dataclass(frozen=True)
class UpstreamTarget:
    name: str
    upstream: Upstream
    model: str | None
    """What the upstream calls it. None leaves the caller's name as it is."""
    speaks: Sequence[str]
    """The APIs that the upstream has. Any other is translated to the first."""
    defaults: Defaults
    repair: Repair
    prefill_api: str | None = None
    """The API in which it continues a last assistant message, if it is known to."""
    cache: TranslationCache = field(default_factory=TranslationCache)

    @property
    def takes_prefill(self) -> bool:
        return self.prefill_api is not None

    def relays(self, api: Api) -> bool:
        """Whether a request in this API goes upstream as it is, and not translated."""
        return api in ("other", *self.speaks)

    def max_body(self, operation: Operation) -> int:
        return MAX_RELAYED_BYTES if self.relays(operation.api) else MAX_BODY_BYTES

    def open(self, call: Call, operation: Operation) -> Opening:
        if self.relays(operation.api) or not operation.serve:
            return self._relayed(call, operation)
        return self.served(call, operation)

    def served(self, call: Call, operation: Operation) -> Opening:
        """Answer through events, even in an API that could be relayed."""
        if operation.api in self.speaks:
            fields = call.body.require_fields()
            backend = self.translating(
                call, operation.api, fields | self.defaults.missing_from(fields, call.route.path)
            )
        else:
            backend = self.translating(call, self.speaks[0], None)
        return _served(call, operation, backend, self.defaults, MAX_BODY_BYTES)

    def translating(self, call: Call, api: str, fields: Json | None) -> UpstreamBackend:
        """`fields` are the caller's, if it spoke `api` too."""
        return UpstreamBackend(
            self.upstream,
            self.cache,
            self.model or str(call.body.model or ""),
            call.http.scope["headers"],
            api=api,
            parse_markup=self.repair.parse_markup,
            body_size=call.body.weight,
            fields=fields,
        )

    def _relayed(self, call: Call, operation: Operation) -> Opening:
        body, outgoing = call.body, self._outgoing(call, operation)
        changes = self.defaults.missing_from(body.fields or {}, call.route.path)
        if self.model and body.model != self.model and (body.model or operation.serve):
            changes["model"] = self.model
        if operation.generates and operation.api != "other":
            return relay.complete(self.upstream, outgoing, body, changes, self.repair._replace(api=operation.api))
        return relay.pass_through(self.upstream, outgoing, body, changes)

    def _outgoing(self, call: Call, operation: Operation) -> Outgoing:
        scope, api = call.http.scope, operation.api
        path, query = (quote(scope[part], safe=_LEFT_AS_TYPED) for part in ("raw_path", "query_string"))
        path = operation.upstream_path or route_of({**scope, "path": path})
        if (at_root := not path.startswith("/v1/")) and not operation.upstream_path:
            raise NoRoute
        # Anthropic's clients also list models and upload files, and say who they are with this header.
        headers = scope["headers"]
        anthropic = "messages" in self.speaks and (api == "messages" or "anthropic-version" in call.http.headers)
        # Each vendor's clients can read the other's list of models, but must ask for it in that one's way.
        if not anthropic and path.startswith("/v1/models"):
            if list(self.speaks) == ["messages"]:
                headers, anthropic = for_translation(headers, anthropic=True), True
            elif "anthropic-version" in call.http.headers:
                headers = with_bearer_token(headers)
        return Outgoing(scope["method"], path.removeprefix("/v1"), query, headers, anthropic=anthropic, at_root=at_root)


Target = LocalTarget | UpstreamTarget


@asynccontextmanager
async def _served(
    call: Call, operation: Operation, backend: Backend, defaults: Defaults, max_body: int
) -> AsyncIterator[Response]:
    if not operation.serve:
        raise NoRoute
    fields = await call.body.strict_fields(max_body)
    async with operation.serve(call, fields | defaults.missing_from(fields, call.route.path), backend) as response:
        yield response
