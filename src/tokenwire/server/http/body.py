"""A request's body, parsed once.

The parse is tolerant, because a relay leaves it to the upstream to refuse a body. `strict_fields` adds the checks
that a body must pass where tokenwire reads it itself.
"""

import json
import math
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from tokenwire.core.budget import Reservation, parsed_size
from tokenwire.core.errors import ApiError
from tokenwire.core.json import MAX_NESTING, SURROGATE, Json, count_values
from tokenwire.core.offload import between_objects, checkpoint, offload
from tokenwire.server.http.exchange import MAX_BODY_BYTES, check_size

MAX_VALUES = 1_000_000

T = TypeVar("T")
_MODEL_PART = rb'\r\n(?i:content-disposition): *form-data; *name="?model"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n(.*)\r\n'


class UnreadableBody(ApiError):
    """A body is no JSON object, or is past a limit."""

    def __init__(self, problem: str, status: int = 400, code: str | None = "invalid_json") -> None:
        super().__init__(f"The request body {problem}.", status=status, code=code)
        self.reason = (problem, status, code)


class Body:
    def __init__(self, data: bytes, content_type: str, memory: Reservation) -> None:
        self.data = data
        self.fields: Json | None = None
        """The JSON object that it holds, once `parse` has found one."""
        self.memory = memory
        self._content_type = content_type
        self._unreadable = UnreadableBody("must be a JSON object").reason
        self._form_model: re.Match[bytes] | None = None

    @property
    def weight(self) -> int:
        """The size for `offload` of work that grows with the request."""
        return self.memory.size // 4

    async def offload(self, work: Callable[[], T]) -> T:
        return await offload(work, self.weight)

    async def parse(self) -> None:
        """Read the JSON object or the form. What is neither is an error only once its fields are required."""
        try:
            await offload(self._parse, len(self.data))
        except UnreadableBody as problem:
            # Not the exception, whose traceback would keep the decoded text.
            self._unreadable = problem.reason

    def _parse(self) -> None:
        # A boundary has at most 70 characters, and compiling a huge one would hold up the event loop.
        if form := re.match(r'multipart/form-data;.*boundary="?([^";]{1,200})', self._content_type, re.IGNORECASE):
            self._form_model = re.search(b"--" + re.escape(form[1].encode("latin-1")) + _MODEL_PART, self.data)
        else:
            self.fields = read_object(self.data, self.memory.grow)

    @property
    def model(self) -> Any:
        """What the JSON object or the form gives as its model."""
        return self._form_model[1].decode(errors="replace") if self._form_model else (self.fields or {}).get("model")

    def require_fields(self) -> Json:
        if self.fields is None:
            raise UnreadableBody(*self._unreadable)
        return self.fields

    async def strict_fields(self, max_bytes: int = MAX_BODY_BYTES) -> Json:
        """The fields, with no half characters, infinite numbers or deep nesting."""
        check_size(len(self.data), max_bytes)
        fields = self.require_fields()
        # One emoji makes the whole decoded text four times as wide, but only the string that holds it stays so.
        self.memory.shrink_to(len(self.data) + await self.offload(lambda: make_strict(fields)))
        return fields

    async def edited(self, changes: Json) -> bytes:
        """The bytes with these fields set. Of a form, only the model can be changed."""
        if (found := self._form_model) and "model" in changes:
            return self.data[: found.start(1)] + str(changes["model"]).encode() + self.data[found.end(1) :]
        if not changes or self.fields is None:
            return self.data
        fields = self.fields | changes
        return await self.offload(lambda: _encode(fields))

    def drop_fields(self) -> None:
        """Free the parsed form: a conversation is large, and a stream is long."""
        if self.fields:
            self.fields.clear()
        self.memory.shrink_to(len(self.data))


def read_object(data: bytes, reserve: Callable[[int], None]) -> Json:
    """Parse a JSON object. `reserve` is first told how much memory that will take."""
    try:
        text = data.decode(json.detect_encoding(data), "surrogatepass")
        if (values := count_values(text, MAX_VALUES)) > MAX_VALUES:
            raise UnreadableBody(f"holds more than {MAX_VALUES:,} JSON values", status=413, code="request_too_large")
        reserve(parsed_size(sys.getsizeof(text), values))
        # Not msgspec: JavaScript clients that cut a string inside an emoji send half a surrogate pair.
        body = json.loads(text, object_hook=between_objects)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise UnreadableBody(f"is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise UnreadableBody("must be a JSON object")
    return body


def make_strict(holder: Json | list[Any], room: int = MAX_NESTING) -> int:
    """Replace half characters in place, and refuse infinite numbers and deep nesting. Returns the memory needed."""
    if not room:
        raise _too_deep()
    checkpoint()
    if isinstance(holder, dict) and not all(map(str.isascii, holder)):
        renamed = {SURROGATE.sub("\ufffd", key): value for key, value in holder.items()}
        holder.clear()
        holder.update(renamed)
    place: Any
    text_bytes, inner = (sum(map(len, holder)) if isinstance(holder, dict) else 0), 0
    for place, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, str):
            text_bytes += len(value) if value.isascii() else sys.getsizeof(value)
            if not value.isascii():
                holder[place] = SURROGATE.sub("\ufffd", value)
        elif isinstance(value, dict | list):
            inner += make_strict(value, room - 1)
        elif isinstance(value, float) and not math.isfinite(value):
            raise UnreadableBody(f"is not valid JSON: {value} is not a finite number")
    return inner + parsed_size(text_bytes, len(holder))


def _too_deep() -> UnreadableBody:
    return UnreadableBody(f"is nested more than {MAX_NESTING} levels deep", code=None)


def _encode(fields: Json) -> bytes:
    try:
        # Text stays as compact as it came. Only half a surrogate pair needs its escape.
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
    except RecursionError:
        raise _too_deep() from None
