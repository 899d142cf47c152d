"""The envelope that chat and legacy completions share: ids, usage, errors and the end of a stream."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from msgspec.json import encode

from tokenwire import sse
from tokenwire.core import events
from tokenwire.core.answer import Answer, Choice
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.core.request import Request
from tokenwire.dialects.base import Options


def error_body(error: ApiError) -> Json:
    kind = {429: "rate_limit_error"}.get(error.status, "invalid_request_error")
    return {
        "error": {
            "message": error.message,
            "type": "server_error" if error.status >= 500 else kind,
            "param": error.param,
            "code": error.code,
        }
    }


def logprob_entries(tokens: Sequence[events.TokenLogprob]) -> list[Json]:
    """Tokens' logprobs, as chat completions and responses write them."""
    return [
        {**_token(entry.token, entry.logprob), "top_logprobs": [_token(*top) for top in entry.alternatives]}
        for entry in tokens
    ]


def _token(token: bytes, logprob: float | None) -> Json:
    return {"token": token.decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(token)}


def _usage(usage: events.Usage) -> Json:
    details = {"reasoning_tokens": usage.reasoning_tokens}
    if prediction := usage.prediction:
        details |= {
            "accepted_prediction_tokens": prediction.accepted,
            "rejected_prediction_tokens": prediction.rejected,
        }
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": details,
    }


class ChunkEncoder(ABC):
    id_prefix: ClassVar[str]
    chunk_object: ClassVar[str]
    whole_object: ClassVar[str]

    def __init__(self, request: Request, options: Options, include_usage: bool, model: str) -> None:
        self._request = request
        self._options = options
        self._include_usage = include_usage
        self._head = {
            "id": self.id_prefix + secrets.token_hex(15),
            "object": self.chunk_object,
            "created": int(time.time()),
            "model": model,
        }

    @abstractmethod
    def _streamed_choices(self, batch: list[events.Event]) -> list[Json]:
        """One entry for each chunk to send."""

    @abstractmethod
    def _whole_choice(self, choice: Choice) -> Json: ...

    def stream(self, batch: list[events.Event]) -> bytes:
        tail = {"usage": None} if self._include_usage else {}
        chunks = [{**self._head, "choices": [choice], **tail} for choice in self._streamed_choices(batch)]
        end = b""
        match batch[-1]:
            case events.Usage() as usage:
                end = sse.DONE
                if self._include_usage:
                    chunks.append({**self._head, "choices": [], "usage": _usage(usage)})
                elif self._options.usage_on_finish:
                    chunks[-1]["usage"] = _usage(usage)
                if usage.remarks:
                    chunks[-1] |= usage.remarks
            case events.Failed(error):
                chunks.append(error_body(error))
        return b"".join([sse.encode_event(encode(chunk)) for chunk in chunks]) + end

    def ping(self) -> bytes:
        return sse.KEEP_ALIVE

    def whole(self, answer: Answer) -> Json:
        choices = [{"index": index, **self._whole_choice(choice)} for index, choice in sorted(answer.choices.items())]
        usage = {"usage": _usage(answer.usage)} if answer.usage else {}
        return {**self._head, "object": self.whole_object, "choices": choices, **usage}
