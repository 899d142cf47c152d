"""What happened to one request, for its log line and the metrics."""

import json
import re
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from time import monotonic

from tokenwire.core.capture import Capture
from tokenwire.core.errors import ApiError
from tokenwire.core.events import Usage
from tokenwire.core.json import Json
from tokenwire.core.log import log

_PROMPT_FIELDS = ("system", "instructions", "messages", "input", "prompt", "content", "documents", "texts", "query")
_LOGGED_PROMPT = 4096

GapMeter = Callable[[float], None]


class Record:
    def __init__(
        self, on_first_token: Callable[["Record"], GapMeter] | None = None, *, keeps_prompt: bool = False
    ) -> None:
        self.started = monotonic()
        self.keeps_prompt = keeps_prompt
        self.prompt: str | None = None
        self.rules: Counter[tuple[str, bool]] = Counter()
        """By name, and whether the fault was repaired."""
        self.warnings: list[str] = []
        self.passed_over: list[str] = []
        """The models of an alias that failed before this one."""
        self.recovered = 0
        """How often it went on in a new worker, after its model's process had died."""
        self.skipped: list[str] = []
        """Those that it put last, because they had just failed."""
        self.continued_from: list[str] = []
        """Those that failed in mid-answer, and whose text the next one continued."""
        self.stream: str | None = None
        """A digest of its stream key, which all requests for one stream share."""
        self.resumed_after: int | None = None
        """The count of events from which it took up an earlier request's stream."""
        self.capture: Capture | None = None
        """The exchange's bytes, if it is being recorded."""
        self._on_first_token = on_first_token
        self.restart("")

    def restart(self, model: str) -> None:
        """Begin an attempt on `model`, and forget what an earlier attempt left."""
        self.model = model
        self.first_token: float | None = None
        self.usage: Usage | None = None
        self.error: str | None = None
        """A code, and never a message: that may quote the caller's prompt."""
        self._last_token = 0.0
        self._gap: GapMeter | None = None

    def keep_prompt(self, request: Json) -> None:
        """Keep the end of a request's prompt, where a conversation's news is."""
        if said := {name: request[name] for name in _PROMPT_FIELDS if name in request}:
            self.prompt = json.dumps(said, ensure_ascii=False)[-_LOGGED_PROMPT:]

    def fail(self, error: ApiError) -> None:
        """Note the error's code, if it is a plain one. An upstream's own might hold anything."""
        plain = isinstance(error.code, str) and re.fullmatch(r"[a-z_]{1,40}", error.code)
        self.error = plain[0] if plain else "server_error" if error.status >= 500 else "invalid_request"

    def token(self) -> None:
        """One or more tokens are ready for the client."""
        now = monotonic()
        if self._gap:
            self._gap(now - self._last_token)
        elif self._on_first_token:
            self.first_token = now - self.started
            self._gap = self._on_first_token(self)
        self._last_token = now


CURRENT: ContextVar[Record | None] = ContextVar("record", default=None)


def current() -> Record:
    """The running request's record. Outside a request it is one that nobody reads."""
    return CURRENT.get() or Record()


def warn(message: str) -> None:
    """Add a warning to the request's log line, if there is a request. The message must hold nothing of the caller's."""
    if record := CURRENT.get():
        record.warnings.append(message)
    else:
        log.warning("%s", message)
