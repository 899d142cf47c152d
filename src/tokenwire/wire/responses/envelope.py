"""The response object that the first and last events carry."""

import time
from collections.abc import Mapping
from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire.responses import rules
from tokenwire.wire.responses.outbox import Outbox
from tokenwire.wire.responses.shapes import name_of, repair_usage
from tokenwire.wire.values import integer

# Reading a capture twice gives one result, so its missing `created_at` cannot be the moment of each reading.
_LOADED_AT = int(time.time())
_FAILED = ("failed", "cancelled", "canceled", "error")
_OF_THE_END = ("usage", "native_usage", "error", "incomplete_details", "completed_at")


def outcome(event: Json) -> str:
    """How a last event says that the response ended. Where its type and its fields disagree, the worse one counts."""
    response = event["response"] if isinstance(event.get("response"), dict) else event
    status, error, details = response.get("status"), response.get("error"), response.get("incomplete_details")
    has_error = any(error.values()) if isinstance(error, dict) else error
    if event["type"] == "response.failed" or status in _FAILED or has_error:
        return "failed"
    has_reason = isinstance(details, dict) and details.get("reason")
    return (
        "incomplete" if event["type"] == "response.incomplete" or status == "incomplete" or has_reason else "completed"
    )


class Envelope:
    """Holds each response object to the first one's id, and makes those that are missing."""

    def __init__(self, request: Mapping[str, Any] | None, out: Outbox, *, live: bool) -> None:
        self.latest: Json = {}
        self._id = ""
        self._made_up = False
        self._out = out
        self._defaults: Json = {
            "created_at": int(time.time()) if live else _LOADED_AT,
            "model": name_of((request or {}).get("model")) or "unknown",
        }

    def is_another(self, response: Any) -> bool:
        return isinstance(response, dict) and not self._made_up and name_of(response.get("id")) not in ("", self._id)

    def made(self, status: str, given: Any = None) -> Json:
        """A response with no output, from the latest one or else from what `given` has."""
        known = self.latest or (given if isinstance(given, dict) else {})
        self._learn(known)
        kept = {key: value for key, value in known.items() if key not in _OF_THE_END}
        own = {"id": self._id, "object": "response", **self._defaults, "status": status, "output": []}
        return kept | own | {"error": None, "incomplete_details": None, "usage": None}

    def repair(self, event: Json, status: str) -> Json:
        """Put an event's response right, but for its output, and return it."""
        out = self._out
        if not isinstance(event.get("response"), dict):
            listed = {key: event[key] for key in ("output", *_OF_THE_END) if key in event}
            out.put(rules.RESPONSE_FIELD, event, "response", self.made(status) | listed)
        response: Json = event["response"]
        self._learn(response)
        given = name_of(response.get("id"))
        if self._made_up and given not in ("", self._id):
            # The server knows the response only by this id, so a later request may need it.
            response["native_id"], response["id"] = given, self._id
            out.findings.edits += 1
        out.put(rules.RESPONSE_ID, response, "id", self._id)
        out.put(rules.RESPONSE_FIELD, response, "object", "response")
        for key, value in self._defaults.items():
            out.put(rules.RESPONSE_FIELD, response, key, value)
        ended = status not in ("queued", "in_progress")
        out.put(
            rules.STATUS_WRONG if ended and "status" in response else rules.RESPONSE_FIELD, response, "status", status
        )
        if response.get("usage") is None and event.get("usage"):
            out.put(rules.RESPONSE_USAGE, response, "usage", event["usage"])
        repair_usage(response, out)
        self.latest = response
        return response

    def _learn(self, response: Json) -> None:
        if not self._id:
            self._made_up = not name_of(response.get("id"))
            self._id = name_of(response.get("id")) or self._out.made_id("resp_")
        created = response.get("created_at", response.get("created"))
        if (number := integer(created)) is not None:
            self._defaults["created_at"] = created if type(created) is float else number
        if isinstance(model := response.get("model"), str):
            self._defaults["model"] = model
