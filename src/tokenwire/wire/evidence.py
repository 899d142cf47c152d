"""Telling a stream's API from its first values."""

from collections.abc import Mapping
from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire.apis import APIS, named
from tokenwire.wire.budget import memory_for
from tokenwire.wire.failures import inner_failure, is_failure
from tokenwire.wire.foreign import kind_of_value
from tokenwire.wire.frame import Api
from tokenwire.wire.framing.keep_alives import is_keep_alive
from tokenwire.wire.values import excerpt

MOST_VALUES = 256
_MOST_BYTES = 8 * 2**20
_ONLY_IN_CHAT = ("prompt", "n", "stream_options", "response_format", "logprobs", "seed", "stop")


class Evidence:
    """Takes values until one tells the API, fails the stream, or is one too many that tells nothing."""

    def __init__(self, api: str | None, request: Mapping[str, Any] | None) -> None:
        self.decided = False
        self.seems: str | None = None
        """What the stream seems to be, if it is of a known kind that cannot be read."""
        self._named = named(api)
        self._told: Api | None = None
        asks_responses = isinstance(request, Mapping) and "input" in request and "messages" not in request
        self._likely = APIS["responses" if asks_responses else "chat"]
        self._asks_chat = isinstance(request, Mapping) and (
            "max_tokens" not in request or not request.keys().isdisjoint(_ONLY_IN_CHAT)
        )
        self._unknown: str | None = None
        self._values = self._bytes = 0

    @property
    def api(self) -> Api:
        """The API to read the stream as, on the evidence so far."""
        return self._named or self._told or self._likely

    def refusal(self, *, cut: bool = False) -> str | None:
        """Why the stream cannot be read, if it cannot. One that was `cut` may not have come to the point yet."""
        if self._told and self._told is not self.api:
            return f"This is a stream of {self._told.title}, and not of {self.api.title}."
        if self._told or not (self.seems or (self._unknown and not cut)):
            return None
        readable = self._named.title if self._named else "chat completions, Responses or Messages"
        if self.seems:
            return f"This seems to be {self.seems}. It is not a stream of {readable}."
        return f"There is no event of {readable} in this input, which seems to be other JSON: {self._unknown}"

    def name(self, kind: str) -> None:
        """Take an event's type alone, which is all there is to go by if the stream is cut inside that event."""
        self._likely = next((api for api in APIS.values() if api.recognises({"type": kind})), self._likely)

    def add(self, value: Any, name: str | None = None) -> None:
        """Take an event's value, with the name in its `event:` line."""
        if not isinstance(value, dict):
            if not is_keep_alive(value):
                self.decided = True  # No API has such an event, and the reader says so.
            return
        if value.get("type") == "error" and "choices" not in value:
            self.error(value)
            return
        event = {"type": name, **value} if name else value
        self._told = next((api for api in APIS.values() if api.recognises(event)), None)
        if self._told:
            self.decided = True
        elif is_keep_alive(event):
            if name == "ping" == value.get("type"):
                self._likely = APIS["messages"]
        elif kind := kind_of_value(value):
            self.seems = self.seems or kind
            self._count(value)
        elif is_failure(value) or inner_failure(value, []):
            self.error(value)
            if not self._named and isinstance(value.get("type"), str) and "error" not in value:
                self._count(value)  # Chat takes any `message` for a failure, but the others have events of their own.
        else:
            self._unknown = self._unknown or excerpt(value)
            self._count(value)

    def error(self, value: Any) -> None:
        """Take a failure, which ends the stream. Each API has its own shape of one."""
        self.decided, self._unknown = True, None
        if isinstance(value, dict) and value.get("type") == "error":
            if "sequence_number" in value or value.keys() >= {"code", "message", "param"}:
                self._likely = APIS["responses"]
            elif "error" in value and self._likely.name == "chat" and not self._asks_chat:
                self._likely = APIS["messages"]

    def _count(self, value: Json) -> None:
        self._values, self._bytes = self._values + 1, self._bytes + memory_for(value)
        self.decided = self._values >= MOST_VALUES or self._bytes > _MOST_BYTES
