"""The models that one request has yet to try, and what its attempts tell their breakers."""

import re
from collections.abc import Callable, Mapping, Sequence

from tokenwire.core.errors import SHUTTING_DOWN, ApiError
from tokenwire.core.record import current
from tokenwire.server.breaker import Breaker
from tokenwire.server.targets import Target, UpstreamTarget
from tokenwire.upstream.translation.failures import UpstreamError

# These say something of the model. Any other refusal is about the request, and the next model would repeat it.
_MODELS_FAULT = frozenset({401, 402, 403, 404, 408, 429})
# OpenAI's and Groq's 429, and OpenRouter's 402, for a request that is too large for the account. Smaller ones pass.
_ONE_REQUESTS_SIZE = re.compile("request too large|fewer max_tokens", re.IGNORECASE)


def calls_for_another(error: ApiError) -> bool:
    """Whether another model might answer the request that met this error."""
    status = error.status
    return (status >= 500 or 300 <= status < 400 or status in _MODELS_FAULT) and error.code != SHUTTING_DOWN


def is_outage(error: ApiError, target: Target) -> bool:
    """Whether the error is the model's own, and other callers' requests would meet it too.

    A 403, a 404 and a 501 may be about one prompt, one id or one route. A local queue that is full says so at once.
    """
    if not isinstance(target, UpstreamTarget):
        return error.code == "model_unavailable" or (error.status == 500 and error.code is None)
    # This server's own limits are met on the way to an upstream too.
    if not (isinstance(error, UpstreamError) or (error.code or "").startswith("upstream_")):
        return False
    if _ONE_REQUESTS_SIZE.search(error.message):
        return False
    if error.status in (401, 402):
        # A caller's key is never forwarded. Where this server has none either, a vendor's own header may hold one.
        return target.upstream.address.authorization is not None
    return error.status in (408, 429) or (error.status >= 500 and error.status != 501)


class Attempt:
    """One request's try of one model, as a context manager. Its first failure is the one that counts."""

    def __init__(self, target: Target, breaker: Breaker | None) -> None:
        self.target = target
        self.reports = breaker is not None
        self._admitted = (breaker, breaker.admit()) if breaker else None
        self._answered = False

    def __enter__(self) -> "Attempt":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.end(error if isinstance(error, ApiError) else None)

    def answered(self) -> None:
        if self._admitted and not self._answered:
            breaker, ticket = self._admitted
            breaker.answered(ticket)
            self._answered = True

    def end(self, error: ApiError | None) -> None:
        if self._admitted:
            (breaker, ticket), self._admitted = self._admitted, None
            if error and is_outage(error, self.target):
                breaker.failed(ticket, error.retry_after or 0)
            else:
                breaker.ended(ticket, answered=self._answered)


class Lineup:
    """Hands out each target once, in order, except that one whose breaker skips it waits until no other is left."""

    def __init__(self, targets: Sequence[Target], breakers: Mapping[str, Breaker], *, reports: bool) -> None:
        """`reports`: the request makes a model work, and so shows whether it can."""
        self.left = list(targets)
        self.committed = False
        """The caller is being sent a response, so no other can take its place."""
        self._breakers = breakers
        self._reports = reports

    def take(self, wanted: Callable[[Target], bool] | None = None) -> Attempt | None:
        """Begin an attempt on the next of the `wanted` targets. It is chosen only now, as it may be a trial."""
        if not (candidates := list(filter(wanted, self.left))):
            return None
        place = next((place for place, target in enumerate(candidates) if not self._skips(target)), 0)
        if place:
            record = current()
            record.skipped += [each.name for each in candidates[:place] if each.name not in record.skipped]
        target = candidates[place]
        self.left = [other for other in self.left if other is not target]
        return Attempt(target, self._breakers.get(target.name) if self._reports else None)

    def _skips(self, target: Target) -> bool:
        return target.name in self._breakers and self._breakers[target.name].skips
