"""Reading and deleting a stored response. Each route gives None for one that the store does not have."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tokenwire.core.errors import unsupported
from tokenwire.core.json import Json
from tokenwire.core.response import Whole, json_response
from tokenwire.dialects.body import convert, invalid
from tokenwire.server.http.router import Call
from tokenwire.server.response_store import ResponseStore

Lookup = Callable[[Call, ResponseStore, str], Awaitable[Whole | None]]


class _Page(Struct):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None


async def retrieve(call: Call, store: ResponseStore, response_id: str) -> Whole | None:
    if (response := await store.response(response_id)) is None:
        return None
    if call.http.query_params.get("stream", "").lower() == "true":
        raise unsupported("stream", "Only background responses can be streamed again, and there are none here.")
    return await call.body.offload(lambda: json_response(response))


async def delete(call: Call, store: ResponseStore, response_id: str) -> Whole | None:
    if not await store.delete(response_id):
        return None
    return json_response({"id": response_id, "object": "response.deleted", "deleted": True})


async def input_items(call: Call, store: ResponseStore, response_id: str) -> Whole | None:
    query = call.http.query_params
    limit = query.get("limit", "20")
    page = convert({**query, "limit": int(limit) if limit.isdecimal() and len(limit) < 9 else limit}, _Page, "")
    if (items := await store.conversation(response_id, with_output=False)) is None:
        return None
    return await call.body.offload(lambda: json_response(_listing(items, page)))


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
