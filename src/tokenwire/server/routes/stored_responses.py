"""Reading, cancelling and deleting a stored response. Each route gives None for one that the store does not have."""

import re
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tokenwire.core.errors import ApiError, unsupported
from tokenwire.core.json import Json
from tokenwire.core.response import Whole, json_response
from tokenwire.dialects.body import convert, invalid
from tokenwire.server.background import Background
from tokenwire.server.http.router import Call, Opening
from tokenwire.server.response_store import ResponseStore

Found = Whole | Opening | None
Lookup = Callable[[Call, ResponseStore, str], Awaitable[Found]]


class _Page(Struct):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None


async def retrieve(background: Background, call: Call, store: ResponseStore, response_id: str) -> Found:
    streamed = call.http.query_params.get("stream", "").lower() == "true"
    if streamed and (events := background.events(call, response_id)):
        return events.read(_starting_after(call) + 1)
    if (run := background.running(call, response_id)) and (progress := await run.progress()):
        return progress
    if (response := await store.response(response_id)) is None:
        return None
    if streamed and not response["background"]:
        raise unsupported("stream", "Only a background response can be streamed again.")
    if streamed:
        message = f"This response is {response['status']}, and its events are not kept here. Ask without 'stream'."
        raise ApiError(message, status=410, param="stream", code="stream_events_dropped")
    return await call.body.offload(lambda: json_response(response))


def _starting_after(call: Call) -> int:
    if not re.fullmatch("-1|[0-9]{1,15}", given := call.http.query_params.get("starting_after", "-1")):
        raise invalid("starting_after", "it must be an event's sequence number")
    return int(given)


async def cancel(background: Background, call: Call, store: ResponseStore, response_id: str) -> Found:
    """One that has ended is returned as it is."""
    if run := background.running(call, response_id):
        await run.cancel()
    if (response := await store.response(response_id)) is None:
        return None
    if not response["background"]:
        raise ApiError("Only a background response can be cancelled.", code="not_a_background_response")
    if response["status"] == "in_progress":
        raise ApiError("Another server process runs this response.", status=409, code="response_runs_elsewhere")
    return await call.body.offload(lambda: json_response(response))


async def delete(background: Background, call: Call, store: ResponseStore, response_id: str) -> Found:
    if run := background.running(call, response_id):
        await run.cancel()
    if events := background.events(call, response_id):
        events.forget()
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
