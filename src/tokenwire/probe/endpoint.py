"""HTTP to the endpoint under test, keeping what a client library hides: chunk boundaries and arrival times."""

import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import aiohttp

from tokenwire.core.errors import SetupError
from tokenwire.sse import DONE
from tokenwire.upstream.address import Address
from tokenwire.upstream.client import UNREACHABLE, why_unreachable
from tokenwire.wire.failures import error_object
from tokenwire.wire.values import TooLarge, copied, excerpt

MAX_REPLY_BYTES = 8 * 2**20


class Read(NamedTuple):
    end: int
    """The length of the body so far."""
    seconds: float
    """Since the request was sent."""
    ends_chunk: bool


@dataclass
class Reply:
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
    """None for what is not JSON."""
    try:
        return copied(json.loads(data))
    except (ValueError, RecursionError, TooLarge):
        return None


@dataclass(frozen=True)
class Endpoint:
    address: Address
    http: aiohttp.ClientSession

    async def send(self, route: str, body: bytes | None = None) -> Reply:
        """A POST, or a GET when there is no body."""
        url, started = f"{self.address}{route}", time.monotonic()
        method, headers = ("GET", {}) if body is None else ("POST", {"Content-Type": "application/json"})
        if self.address.authorization:  # Not in the session's headers, which aiohttp also sends to a proxy.
            headers["Authorization"] = self.address.authorization
        try:
            async with self.http.request(
                method,
                self.address.url(route),
                data=body,
                headers=headers,
                allow_redirects=False,
                proxy=self.address.proxy,
            ) as response:
                if 300 <= response.status < 400:
                    target = excerpt(response.headers.get("Location", "nowhere"), 2000)
                    raise SetupError(f"{url} redirects to {target}. Redirects are not followed: give the final URL.")
                reply = await _read(response, started)
        except TimeoutError:
            raise SetupError(f"{url} did not finish within {self.http.timeout.total:g} s. Raise --timeout.") from None
        except UNREACHABLE as error:
            raise SetupError(f"Cannot reach {url}{why_unreachable(self.address, error)}.") from None
        except aiohttp.ClientError as error:
            raise SetupError(f"No answer from {url}: {excerpt(str(error), 2000)}") from None
        for secret in map(str.encode, self.address.secrets):
            # Before any excerpt is cut from the body, which could leave half of an echoed key. Offsets stay.
            reply.body = reply.body.replace(secret, b"*" * len(secret))
        # Skipping the probes that were shut out would pass a server that was never checked.
        if reply.status in (401, 402, 429):
            keyless = reply.status == 401 and not self.address.authorization
            hint = " Give --api-key, or set TOKENWIRE_UPSTREAM_KEY." * keyless
            raise SetupError(f"{url} answered {reply.describe().rstrip('.')}.{hint}")
        return reply


async def _read(response: aiohttp.ClientResponse, started: float) -> Reply:
    chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
    reply = Reply(response.status, response.content_type, chunked and "Content-Encoding" not in response.headers)
    body = bytearray()
    try:
        async for data, ends_chunk in response.content.iter_chunks():
            body += data
            reply.reads.append(Read(len(body), time.monotonic() - started, ends_chunk))
            if len(body) > MAX_REPLY_BYTES:
                raise SetupError(f"The server sent over {MAX_REPLY_BYTES >> 20} MiB for a request of a few tokens.")
            if body.endswith(DONE):  # Clients stop here too, and some servers leave the connection open.
                break
    except (aiohttp.ClientPayloadError, aiohttp.ClientOSError):
        reply.dropped = True
    reply.body = bytes(body)
    return reply


@asynccontextmanager
async def connect(address: Address, timeout_s: float) -> AsyncIterator[Endpoint]:
    async with aiohttp.ClientSession(
        # Some servers drop a reused connection after a stream.
        connector=aiohttp.TCPConnector(force_close=True),
        timeout=aiohttp.ClientTimeout(total=timeout_s),
        headers={"Accept-Encoding": "identity"},
    ) as http:
        yield Endpoint(address, http)
