"""The limit on a translated answer. Its encoder keeps all of it, and Responses writes it four more times at its end."""

from typing import NamedTuple

from tokenwire.core.errors import ApiError


class Limit(NamedTuple):
    most: int
    unit: str


# Each is about what fits in 200 MB.
TEXT_BYTES = Limit(8 * 2**20, "bytes of text and arguments")
DELTAS = Limit(2_000_000, "deltas")
PARTS = Limit(10_000, "parts")
ARGUMENT_VALUES = Limit(500_000, "values in arguments")
LOGPROBS = Limit(200_000, "logprobs")
VENDOR_BYTES = Limit(48 * 2**20, "bytes of vendor fields")
VENDOR_VALUES = Limit(3_000_000, "values in vendor fields")


class AnswerTooLarge(ApiError):
    def __init__(self, limit: Limit) -> None:
        message = f"The upstream's answer is too large to translate. The limit is {limit.most:,} {limit.unit}."
        super().__init__(message, status=502, code="answer_too_large")


class AnswerBudget:
    """One allowance for all the limits: an answer with half the most text has room for half the most logprobs."""

    def __init__(self) -> None:
        self._shares = dict[Limit, float]()
        self._left = 1.0

    def spend(self, limit: Limit, amount: int = 1) -> None:
        share = amount / limit.most
        self._shares[limit] = self._shares.get(limit, 0.0) + share
        self._left -= share
        if self._left < 0:
            raise AnswerTooLarge(max(self._shares, key=self._shares.__getitem__))
