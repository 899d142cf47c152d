"""The API's routes. `serve` and `proxy` have the same table, over different catalogs."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from tokenwire.core.errors import ApiError
from tokenwire.core.record import current
from tokenwire.core.response import Response, Whole, json_response
from tokenwire.dialects import completions
from tokenwire.dialects.base import Options
from tokenwire.dialects.chat import parse as chat
from tokenwire.dialects.messages import parse as messages
from tokenwire.server.background import Background
from tokenwire.server.catalog import Catalog
from tokenwire.server.failover import first_to_answer
from tokenwire.server.http.exchange import MAX_BODY_BYTES, MAX_RELAYED_BYTES, check_size
from tokenwire.server.http.router import Call, Handler, Route, route_of, whole
from tokenwire.server.kept import KeptStreams
from tokenwire.server.routes import embeddings, generate, rerank, responses, stored_responses, tokenizing
from tokenwire.server.routes.streams import Resuming
from tokenwire.server.targets import Api, Operation


def api_routes(catalog: Catalog, options: Options) -> list[Route]:
    def model_route(path: str, operation: Operation) -> Route:
        limit = max(target.max_body(operation) for target in catalog.targets.values())
        return Route("POST", path, partial(_to_named_model, catalog, operation), limit)

    def stored(look_up: Callable[..., Awaitable[stored_responses.Found]]) -> Handler:
        return _stored(catalog, options, partial(look_up, background))

    kept = KeptStreams()
    background = Background(kept, has_fallback=lambda call: len(catalog.resolve(call.body.model)) > 1)
    of_conversations = {
        "/v1/chat/completions": Operation("chat", partial(generate.serve, chat.parse, options), generates=True),
        "/v1/responses": Operation("responses", partial(responses.create, options, background), generates=True),
        "/v1/responses/input_tokens": Operation("responses", partial(whole(responses.count_tokens), options)),
        "/v1/messages": Operation("messages", partial(generate.serve, messages.parse, options), generates=True),
        "/v1/messages/count_tokens": Operation("messages", whole(generate.count_message_tokens)),
        "/apply-template": Operation("other", partial(whole(tokenizing.apply_template), options), "/apply-template"),
    }
    operations = {
        **{path: operation._replace(takes_images=True) for path, operation in of_conversations.items()},
        "/v1/completions": Operation("chat", partial(generate.serve, completions.parse, options), generates=True),
        "/v1/embeddings": Operation("other", whole(embeddings.embed), scores=True),
        **dict.fromkeys(rerank.PATHS, Operation("other", whole(rerank.rerank), "/v1/rerank", scores=True)),
        "/tokenize": Operation("other", whole(tokenizing.tokenize), "/tokenize"),
        "/detokenize": Operation("other", whole(tokenizing.detokenize), "/detokenize"),
    }
    routes = [model_route(path, operation) for path, operation in operations.items()]
    if catalog.continuing or not all(target.relays("responses") for target in catalog.targets.values()):
        routes += [
            Route("GET", "/v1/responses/{id}", stored(stored_responses.retrieve)),
            Route("DELETE", "/v1/responses/{id}", stored(stored_responses.delete)),
            Route("POST", "/v1/responses/{id}/cancel", stored(stored_responses.cancel), MAX_BODY_BYTES),
            Route("GET", "/v1/responses/{id}/input_items", _stored(catalog, options, stored_responses.input_items)),
            Route("POST", "/v1/responses/compact", partial(_compact, catalog), MAX_RELAYED_BYTES),
        ]
    if catalog.names:
        routes += [Route("GET", path, partial(_models, catalog)) for path in ("/v1/models", "/v1/models/{name:path}")]
    if catalog.upstreams:
        routes.append(Route(None, "/v1/{path:path}", partial(_to_an_upstream, catalog), MAX_RELAYED_BYTES))
    return Resuming(kept, options.resume_grace).routes(routes)


async def _parse(call: Call) -> None:
    await call.body.parse()
    if (record := current()).keeps_prompt and (fields := call.body.fields):
        await call.body.offload(lambda: record.keep_prompt(fields))


@asynccontextmanager
async def _to_named_model(catalog: Catalog, operation: Operation, call: Call) -> AsyncIterator[Response]:
    await _parse(call)
    name = None
    if not catalog.is_plain_proxy:
        if call.body.fields is None:
            check_size(len(call.body.data), MAX_BODY_BYTES)  # It names no upstream, so the larger limit is not for it.
        name = call.body.require_fields().get("model")
    if not isinstance(name, str | None):
        raise ApiError("Invalid 'model': it must be a string.", param="model", code="invalid_type")
    targets, continues = catalog.resolve(name), name in catalog.continuing
    async with first_to_answer(targets, call, operation, catalog.breakers, continues=continues) as response:
        yield response


@asynccontextmanager
async def _to_an_upstream(catalog: Catalog, call: Call) -> AsyncIterator[Response]:
    """Pass a request through that tokenwire has no route of its own for."""
    await _parse(call)
    apis: dict[str, Api] = {"responses": "responses", "messages": "messages"}
    resource, _, rest = route_of(call.http.scope).removeprefix("/v1/").partition("/")
    api = apis.get(resource, "other")
    # A model's name on any other method would open the upstream's files and jobs to every caller.
    name = call.body.model if call.http.method == "POST" else None
    targets = catalog.upstreams_for(name, about_a_response=api == "responses" and bool(rest))
    async with first_to_answer(targets, call, Operation(api)) as response:
        yield response


@asynccontextmanager
async def _models(catalog: Catalog, call: Call) -> AsyncIterator[Response]:
    name = call.http.path_params.get("name")
    if name and name not in catalog.names and catalog.wildcard:
        async with catalog.wildcard.open(call, Operation("other")) as response:
            yield response
    else:
        yield json_response(catalog.describe(name) if name else catalog.listing())


@asynccontextmanager
async def _compact(catalog: Catalog, call: Call) -> AsyncIterator[Response]:
    await _parse(call)
    targets = catalog.upstreams_for(call.body.model, about_a_response=True)
    natives = [target for target in targets if target.relays("responses")]
    if not natives:
        raise ApiError("This server does not compact conversations.", status=404, code="unknown_url")
    async with first_to_answer(natives, call, Operation("responses")) as response:
        yield response


def _stored(catalog: Catalog, options: Options, look_up: stored_responses.Lookup) -> Handler:
    """A response that is not in the store may be one of an upstream that has the Responses API itself."""
    natives = [target for target in catalog.upstreams if target.relays("responses")]

    @asynccontextmanager
    async def handler(call: Call) -> AsyncIterator[Response]:
        response_id, store = call.http.path_params["id"], responses.store_of(call, options)
        found = await look_up(call, store, response_id) if store else None
        if isinstance(found, Whole):
            yield found
        elif found:
            async with found as response:
                yield response
        elif natives:
            async with first_to_answer(natives, call, Operation("responses")) as response:
                yield response
        else:
            raise ApiError(f"Response with id {response_id[:80]!r} not found.", status=404, code="response_not_found")

    return handler
