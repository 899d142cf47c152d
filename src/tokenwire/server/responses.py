"""The routes of the Responses API."""

import asyncio
from typing import Annotated, Literal

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Scope

from tokenwire.core.errors import ApiError, unsupported
from tokenwire.core.home import home
from tokenwire.core.json import Json
from tokenwire.dialects.base import Call, Encoder, Options
from tokenwire.dialects.body import convert, invalid, read_object
from tokenwire.dialects.responses.encode import ResponseEncoder
from tokenwire.dialects.responses.parse import Recalled, parse, references
from tokenwire.server.catalog import Models
from tokenwire.server.generate import GenerateEndpoint
from tokenwire.server.http.exchange import json_response, read_body
from tokenwire.server.response_store import ResponseStore
from tokenwire.upstream.headers import credentials


class _Page(Struct):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None


def _not_found(response_id: str) -> ApiError:
    return ApiError(f"Response with id {response_id[:80]!r} not found.", status=404, code="response_not_found")


def _owner(scope: Scope) -> str:
    """Every credential counts: an upstream may know its callers by Basic authentication, or by a second header."""
    keys = {key.strip() for key in credentials(scope["headers"])} - {b""}
    return b"\n".join(sorted(keys)).decode("latin-1")


def _store(options: Options, scope: Scope) -> ResponseStore | None:
    days = options.keep_responses
    return ResponseStore(home() / "responses.sqlite3", days, _owner(scope)) if days > 0 else None


def _parse(fields: Json, options: Options, store: ResponseStore | None) -> Call:
    previous, ids = references(fields)
    recalled = store and Recalled(store.conversation(previous) if previous else None, store.items(ids) if ids else {})
    return parse(fields, options, recalled)


class ResponsesEndpoint(GenerateEndpoint):
    async def _read(self, body: bytes, scope: Scope) -> Call:
        def read() -> Call:
            fields, store = read_object(body), _store(self._options, scope)
            call = _parse(fields, self._options, store)
            if store and fields.get("store") is not False:
                store.check()
            return call

        return await asyncio.to_thread(read)

    async def _finishing(self, encoder: Encoder, scope: Scope) -> None:
        assert isinstance(encoder, ResponseEncoder)
        if encoder.response["store"] and (store := _store(self._options, scope)):
            await asyncio.to_thread(store.save, encoder.response, encoder.asked.earlier, encoder.asked.inputs)

    async def count(self, request: Request) -> Response:
        body, store = await read_body(request), _store(self._options, request.scope)
        call = await asyncio.to_thread(lambda: _parse(read_object(body), self._options, store))
        tokens = await self._models.find(call.request.model, request.scope).count_tokens(call.request)
        return json_response({"object": "response.input_tokens", "input_tokens": tokens})


class _Stored:
    def __init__(self, options: Options) -> None:
        self._options = options

    async def response(self, request: Request) -> Response:
        response_id, store = request.path_params["id"], _store(self._options, request.scope)
        if request.query_params.get("stream", "").lower() == "true":
            raise unsupported("stream", "Only background responses can be streamed again, and there are none here.")
        if store is None:
            raise _not_found(response_id)
        if request.method == "DELETE":
            if await asyncio.to_thread(store.delete, response_id):
                return json_response({"id": response_id, "object": "response.deleted", "deleted": True})
        elif response := await asyncio.to_thread(store.response, response_id):
            return json_response(response)
        raise _not_found(response_id)

    async def input_items(self, request: Request) -> Response:
        response_id, store = request.path_params["id"], _store(self._options, request.scope)
        query = request.query_params
        limit = query.get("limit", "20")
        page = convert({**query, "limit": int(limit) if limit.isdecimal() and len(limit) < 9 else limit}, _Page, "")
        items = await asyncio.to_thread(store.conversation, response_id, with_output=False) if store else None
        if items is None:
            raise _not_found(response_id)
        return json_response(_listing(items, page))


def _listing(items: list[Json], page: _Page) -> Json:
    if page.order == "desc":
        items = items[::-1]
    if page.after:
        ids = [item["id"] for item in items]
        if page.after not in ids:
            raise invalid("after", "no input item has that id")
        items = items[ids.index(page.after) + 1 :]
    data = items[: page.limit]
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": len(items) > len(data)}


async def _compact(_: Request) -> Response:
    raise ApiError("This server does not compact conversations.", status=404, code="unknown_url")


def model_routes(models: Models, options: Options) -> list[Route]:
    endpoint = ResponsesEndpoint(parse, models, options)
    return [
        Route("/v1/responses", endpoint, methods=["POST"]),
        Route("/v1/responses/input_tokens", endpoint.count, methods=["POST"]),
    ]


def store_routes(options: Options) -> list[Route]:
    stored = _Stored(options)
    return [
        Route("/v1/responses/compact", _compact, methods=["POST"]),
        Route("/v1/responses/{id}", stored.response, methods=["GET", "DELETE"]),
        Route("/v1/responses/{id}/input_items", stored.input_items),
    ]


def routes(models: Models, options: Options) -> list[Route]:
    return [*model_routes(models, options), *store_routes(options)]
