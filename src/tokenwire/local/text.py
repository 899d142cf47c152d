"""From tokens to text that is safe to send, in whole characters."""

import codecs
from collections.abc import Sequence

from tokenwire.core.events import TokenLogprob
from tokenwire.core.stops import TextPiece
from tokenwire.local.engine.messages import Score


class Detokenizer:
    def __init__(self, pieces: Sequence[bytes], silent: frozenset[int], offset: int = 0) -> None:
        """Turn tokens into whole characters. `silent` ones give no text, and logprobs count from `offset`."""
        self._pieces = pieces
        self._silent = silent
        self._offset = offset
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._logprobs: list[TokenLogprob] = []

    def add(self, token: int, score: Score | None) -> list[TextPiece]:
        pieces = self._pieces
        if score:
            alternatives = [(pieces[other], logprob) for other, logprob in score.alternatives]
            self._logprobs.append(TokenLogprob(pieces[token], score.logprob, alternatives, max(self._offset, 0)))
        text = "" if token in self._silent else self._decoder.decode(pieces[token])
        return [self._release(text)] if text else []

    def flush(self) -> list[TextPiece]:
        text = self._decoder.decode(b"", final=True)
        return [self._release(text)] if text or self._logprobs else []

    def _release(self, text: str) -> TextPiece:
        logprobs, self._logprobs = self._logprobs, []
        self._offset += len(text)
        return TextPiece(text, logprobs)
