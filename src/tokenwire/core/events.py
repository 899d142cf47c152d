"""What a backend yields. Streamed and whole answers are both made from these alone.

A generation is `Started`, then for each choice its parts and `ChoiceFinished`, then `Usage`. Choices
interleave; the parts of one choice do not. `Failed` may end it at any point.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.core.request import SignedReasoning

PartKind = Literal["text", "reasoning", "refusal", "tool_call"]
FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


class TokenLogprob(Struct, frozen=True):
    token: bytes
    logprob: float | None
    """None for the first token of an echoed prompt, which nothing predicts."""
    alternatives: Sequence[tuple[bytes, float]]
    offset: int
    """Where the token starts, in characters from the start of a raw prompt."""


class Started(Struct, frozen=True):
    prompt_tokens: int


class PartStarted(Struct, frozen=True):
    choice: int
    kind: PartKind
    call_id: str = ""
    name: str = ""


class PartDelta(Struct, frozen=True):
    choice: int
    text: str
    logprobs: Sequence[TokenLogprob] = ()


class PartEnded(Struct, frozen=True):
    choice: int
    signed: SignedReasoning | None = None
    """Of a reasoning part, which may then have no text."""


class CallExtra(Struct, frozen=True):
    """The vendor fields that came with a tool call, which its upstream wants back in later turns.

    They come at the choice's end, since an upstream may send them after the call itself.
    """

    call_id: str
    name: str
    on_call: Json
    on_message: Json
    """Those of the message that made the call. Only its first call has them."""
    signed: Sequence[SignedReasoning] = ()
    """That message's, and likewise only on its first call."""


class ChoiceFinished(Struct, frozen=True):
    choice: int
    reason: FinishReason
    stop: str | None = None
    """The stop string that matched."""
    call_extras: Sequence[CallExtra] = ()


class PredictionUsage(Struct, frozen=True):
    """How many tokens of a request's prediction came up in the answer, and how many did not."""

    accepted: int
    rejected: int


class Usage(Struct, frozen=True):
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    prediction: PredictionUsage | None = None
    continued_by: Sequence[str] = ()
    """The models that took the answer over, in turn, after the one that began it had failed."""

    @property
    def remarks(self) -> Json:
        """The fields that every API's last chunk gains."""
        return {"continued_by": list(self.continued_by)} if self.continued_by else {}


class Failed(Struct, frozen=True):
    error: ApiError
    call_extras: Sequence[CallExtra] = ()
    """A client may run the calls that ended before the failure, and send them back."""


Event = Started | PartStarted | PartDelta | PartEnded | ChoiceFinished | Usage | Failed
