"""What happened to one request, for its log line and the metrics."""

import logging
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from time import monotonic

from tokenwire.core.events import Usage

log = logging.getLogger("tokenwire")

GapMeter = Callable[[float], None]


class Record:
    def __init__(self, on_first_token: Callable[["Record"], GapMeter] | None = None) -> None:
        self.started = monotonic()
        self.rules: Counter[tuple[str, bool]] = Counter()
        """By name, and whether the fault was repaired."""
        self.warnings: list[str] = []
        self.passed_over: list[str] = []
        """The models of an alias that failed before this one."""
        self._on_first_token = on_first_token
        self.restart("")

    def restart(self, model: str) -> None:
        self.model = model
        self.first_token: float | None = None
        self.usage: Usage | None = None
        self.error: str | None = None
        """A code, and never a message: that may quote the caller's prompt."""
        self._last_token = 0.0
        self._gap: GapMeter | None = None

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
    """Outside a served request, one that nobody reads."""
    return CURRENT.get() or Record()


def warn(message: str) -> None:
    """For the request's log line, if there is a request. The message must hold nothing of the caller's."""
    if record := CURRENT.get():
        record.warnings.append(message)
    else:
        log.warning("%s", message)
