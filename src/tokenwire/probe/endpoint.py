"""The endpoint under test. Its replies keep what a client library hides: chunk boundaries and arrival times."""

import asyncio
import json
import re
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tokenwire.core.errors import ApiError, SetupError
from tokenwire.sse import DONE
from tokenwire.upstream.client import Outgoing, Reply, Upstream
from tokenwire.wire.failures import error_object
from tokenwire.wire.values import TooLarge, copied, excerpt

_HEADERS = [(b"user-agent", b"tokenwire"), (b"accept", b"*/*")]
_ANTHROPIC_VERSION = (b"anthropic-version", b"2023-06-01")
MAX_REPLY_BYTES = 8 * 2**20
_LAST_EVENT = re.compile(rb'"type": ?"(response\.(completed|incomplete|failed)|message_stop)"')
# Some gateways send an error after the last event, and others leave the connection open.
_LINGER_S = 1.0


class TurnedAway(SetupError):
    """A redirect, a 401 or a closed connection, which may hold for one route alone."""


class Read(NamedTuple):
    end: int
    """The length of the body so far."""
    seconds: float
    """Since the request was sent."""
    ends_chunk: bool


@dataclass
class RecordedReply:
    """A whole reply, and how it arrived."""

    status: int
    content_type: str
    chunked: bool
    """Whether the body's HTTP chunks show how the server wrote it."""
    body: bytes = b""
    reads: list[Read] = field(default_factory=list)
    dropped: bool = False

    def json(self) -> Any:
        return parsed(self.body)

    def describe(self) -> str:
        """The status and the server's own words."""
        value = self.json() or self.body.decode(errors="replace").strip()
        return f"HTTP {self.status}: {excerpt(error_object(value)['message'], 160)}" if value else f"HTTP {self.status}"


def parsed(data: bytes | str) -> Any:
    """The JSON value in `data`, or None if it is not JSON."""
    try:
        return copied(json.loads(data))
    except (ValueError, RecursionError, TooLarge):
        return None


class Endpoint:
    """Sends requests and records their replies. A failure that would spoil every request is a `SetupError`."""

    def __init__(self, upstream: Upstream, timeout_s: float) -> None:
        self.address = upstream.address
        self._upstream = upstream
        self._timeout_s = timeout_s

    async def send(
        self, route: str, body: bytes | None = None, *, messages: bool = False, key_header: bool = False
    ) -> RecordedReply:
        """Send a POST, or a GET when there is no body.

        `messages` adds Anthropic's version header, and `key_header` sends the key as `x-api-key`.
        """
        url, started = f"{self.address}{route}", time.monotonic()
        headers = [*_HEADERS, _ANTHROPIC_VERSION] if messages else _HEADERS
        if body is None:
            outgoing = Outgoing("GET", route, headers=headers, anthropic=key_header)
        else:
            headers = [*headers, (b"content-type", b"application/json")]
            outgoing = Outgoing("POST", route, headers=headers, body=body, anthropic=key_header)
        too_slow = SetupError(f"{url} did not finish within {self._timeout_s:g} s. Raise --timeout.")
        try:
            async with asyncio.timeout(self._timeout_s), self._upstream.request(outgoing) as response:
                if 300 <= response.status < 400:
                    target = excerpt(dict(response.headers).get(b"location", b"nowhere"), 2000)
                    raise TurnedAway(f"{url} redirects to {target}. Redirects are not followed: give the final URL.")
                reply = await _record(response, started)
        except TimeoutError:
            raise too_slow from None
        except ApiError as error:
            failure = TurnedAway if error.code == "upstream_error" else SetupError
            raise too_slow if error.status == 504 else failure(f"No answer from {url}. {error.message}") from None
        for secret in map(str.encode, self.address.secrets):
            # Before any excerpt is cut from the body, which could leave half of an echoed key. Offsets stay.
            reply.body = reply.body.replace(secret, b"*" * len(secret))
        # Skipping the probes that were shut out would pass a server that was never checked.
        if reply.status in (401, 402, 429):
            keyless = reply.status == 401 and not self.address.authorization
            hint = " Give --api-key, or set TOKENWIRE_UPSTREAM_KEY." if keyless else ""
            failure = TurnedAway if reply.status == 401 else SetupError
            raise failure(f"{url} answered {reply.describe().rstrip('.')}.{hint}")
        return reply


async def _record(response: Reply, started: float) -> RecordedReply:
    reply = RecordedReply(response.status, response.content_type, response.chunked)
    body, event_start = bytearray(), 0
    try:
        async with asyncio.timeout(None) as linger:
            async for data, ends_chunk in response.http_chunks():
                body += data
                reply.reads.append(Read(len(body), time.monotonic() - started, ends_chunk))
                if len(body) > MAX_REPLY_BYTES:
                    raise SetupError(f"The server sent over {MAX_REPLY_BYTES >> 20} MiB for a request of a few tokens.")
                if body.endswith(DONE):  # Clients stop here too, and some servers leave the connection open.
                    break
                if body.endswith((b"\n\n", b"\r\n\r\n")):
                    if linger.when() is None and _LAST_EVENT.search(body, event_start):
                        linger.reschedule(asyncio.get_running_loop().time() + _LINGER_S)
                    event_start = len(body)
    except TimeoutError:
        pass
    except ApiError:
        reply.dropped = True
    reply.body = bytes(body)
    return reply
