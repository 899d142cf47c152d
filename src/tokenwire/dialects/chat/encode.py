"""Events as a chat completion, streamed or whole."""

from collections.abc import Sequence

from tokenwire.core import events
from tokenwire.core.answer import Choice
from tokenwire.dialects.base import Json
from tokenwire.dialects.chunks import ChunkEncoder


def _token(token: bytes, logprob: float | None) -> Json:
    return {"token": token.decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(token)}


def _entry(index: int, delta: Json, logprobs: Json | None = None, reason: str | None = None) -> Json:
    return {"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": reason}


class ChatEncoder(ChunkEncoder):
    id_prefix = "chatcmpl-"
    chunk_object = "chat.completion.chunk"
    whole_object = "chat.completion"

    def _streamed_choices(self, batch: list[events.Event]) -> list[Json]:
        entries = []
        for event in batch:
            match event:
                case events.PartDelta():
                    entries.append(_entry(event.choice, {"content": event.text}, self._logprobs(event.logprobs)))
                case events.Started():
                    # All choices open at once: some SDKs stop when the ones they have seen have ended.
                    opening = {"role": "assistant", "content": "", "refusal": None}
                    entries += [_entry(index, opening, self._logprobs(())) for index in range(self._request.n)]
                case events.ChoiceFinished():
                    entries.append(_entry(event.choice, {}, reason=event.reason))
        return entries

    def _whole_choice(self, choice: Choice) -> Json:
        message = {"role": "assistant", "content": choice.text(), "refusal": None}
        return {"message": message, "logprobs": self._logprobs(choice.logprobs)}

    def _logprobs(self, tokens: Sequence[events.TokenLogprob]) -> Json | None:
        if self._request.top_logprobs is None:
            return None
        content = [
            {
                **_token(entry.token, entry.logprob),
                "top_logprobs": [_token(*top) for top in entry.alternatives],
            }
            for entry in tokens
        ]
        return {"content": content, "refusal": None}
