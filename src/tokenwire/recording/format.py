"""A recording: one folder for one exchange, with each body in a plain file and all else in `exchange.json`.

Times are seconds since the request arrived. A reader ignores fields that it does not know, so only a change of
meaning needs a new version.
"""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from tokenwire.core.capture import Ending, Outcome

VERSION = 1
MANIFEST = "exchange.json"

# A recording may come from anyone, so it names no file outside its own folder.
FileName = Annotated[str, Meta(pattern=r"\A\w[\w.-]{0,99}\Z")]
Seconds = Annotated[float, Meta(ge=0)]
Status = Annotated[int, Meta(ge=100, le=999)]


class Body(Struct, frozen=True, kw_only=True, omit_defaults=True):
    file: FileName
    size: int
    truncated: bool = False
    """The file holds only the body's start."""
    redacted: bool = False
    """Each byte of a secret in it has become an asterisk."""
    reads: list[tuple[Seconds, Annotated[int, Meta(ge=0)]]] = []
    """When each piece of an answer was read or written, and its size."""


class Request(Struct, frozen=True, kw_only=True):
    method: str
    path: str
    query: str = ""
    headers: dict[str, str] = {}
    body: Body | None = None


class Response(Struct, frozen=True, kw_only=True):
    status: Status
    at: Seconds = 0.0
    """When its headers came."""
    headers: dict[str, str] = {}
    body: Body | None = None
    ending: Ending = "complete"
    """It is "cut" if its sender broke off or fell silent, and "abandoned" if its reader left first."""


class Finding(Struct, frozen=True, kw_only=True):
    """One rule's faults in an upstream's answer. `event` and `actual` are those of the first."""

    rule: str
    severity: str
    event: int | None
    count: int
    repaired: bool
    expected: str
    actual: str


class Attempt(Struct, frozen=True, kw_only=True):
    """One request to an upstream."""

    model: str
    origin: str
    at: Seconds
    request: Request
    """Its path has /v1 in place of the base URL's own path."""
    response: Response | None = None
    error: str | None = None
    """Why no answer came, or why it was cut."""
    findings: list[Finding] = []


class Exchange(Struct, frozen=True, kw_only=True):
    """The content of `exchange.json`."""

    version: int = VERSION
    id: str
    """As in the log. A caller or an upstream may choose it, so it need not be unique."""
    started: Annotated[datetime, Meta(tz=True)]
    seconds: Seconds
    model: str = ""
    outcome: Outcome
    error: str | None = None
    fault: bool = False
    """It had an error or a repair."""
    owner: str = ""
    """Stands for the caller's key, and is empty without one."""
    private: bool = True
    """The key was checked or forwarded, and was no mere placeholder."""
    request: Request
    response: Response | None = None
    """What the client was sent, unless it left before that."""
    attempts: list[Attempt] = []
    prompt: Body | None = None
    """What a local model read."""

    @property
    def upstream(self) -> Attempt | None:
        """The last attempt, unless a local model answered after it."""
        return self.attempts[-1] if self.attempts and self.attempts[-1].model == self.model else None

    @property
    def bodies(self) -> list[Body]:
        sides = [self.request, self.response]
        for attempt in self.attempts:
            sides += attempt.request, attempt.response
        return [body for body in (*(side.body for side in sides if side), self.prompt) if body]
