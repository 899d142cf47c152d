"""A circuit breaker: a model that has just failed is skipped for a cooldown, and then tried by one request.

    closed ── a failure ──▶ open ── the cooldown ends ──▶ half open: the next request is the trial
      ▲                      ▲                                │
      │                      └── it fails: twice as long ─────┤
      └───────────────────────── it gets an answer ───────────┘

Requests overlap, so each holds a `Ticket`. Those that were under way when the breaker opened bring old news, and
a hundred of them that time out together are one failure.
"""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from tokenwire.core.log import log

LONGEST_COOLDOWN_SECONDS = 300.0


@dataclass(eq=False)
class Ticket:
    """One request's use of the model."""

    openings: int
    """How often the breaker had opened when the request began."""
    out_of_turn: bool
    """It went to the model although that was being skipped, so its failure is no news."""


class Breaker:
    def __init__(self, name: str, cooldown: float, clock: Callable[[], float] = monotonic) -> None:
        """`cooldown` is the first one, in seconds."""
        self._name = name
        self._shortest = cooldown
        self._longest = max(cooldown, LONGEST_COOLDOWN_SECONDS)
        self._clock = clock
        self._cooldown = 0.0
        self._open_until: float | None = None
        self._openings = 0
        self._trial: Ticket | None = None

    @property
    def is_open(self) -> bool:
        """Whether the model has failed, and has not answered since."""
        return self._open_until is not None

    @property
    def seconds_left(self) -> float:
        return 0.0 if self._open_until is None else max(self._open_until - self._clock(), 0.0)

    @property
    def skips(self) -> bool:
        """Whether a request that has a choice should go elsewhere."""
        return self._trial is not None or self.seconds_left > 0

    def admit(self) -> Ticket:
        """Let a request through, skipped or not. It must end with `failed` or `ended`."""
        ticket = Ticket(self._openings, out_of_turn=self.skips)
        if self.is_open and not self.skips:
            self._trial = ticket
        return ticket

    def answered(self, ticket: Ticket) -> None:
        """The answer has begun. The next cooldown still grows, in case the model keeps dying in mid-answer."""
        if ticket.openings == self._openings:
            if self.is_open:
                log.info("%s answers again.", self._name)
            self._open_until, self._trial, ticket.out_of_turn = None, None, False

    def failed(self, ticket: Ticket, retry_after: float = 0) -> None:
        now, asked = self._clock(), min(retry_after, self._longest)
        if ticket.openings == self._openings and not ticket.out_of_turn:
            self._cooldown = min(max(2 * self._cooldown, self._shortest), self._longest)
            seconds = max(self._cooldown, asked)
            self._open_until, self._trial = now + seconds, None
            self._openings += 1
            log.warning("%s has failed, so aliases skip it for %g seconds.", self._name, seconds)
        elif self._open_until is not None:
            self._open_until = max(self._open_until, now + asked)

    def ended(self, ticket: Ticket, *, answered: bool) -> None:
        """The request is over, and the model has not failed it. A trial that showed nothing passes to the next."""
        if self._trial is ticket:
            self._trial = None
        if answered and ticket.openings == self._openings:
            self._cooldown = 0.0
