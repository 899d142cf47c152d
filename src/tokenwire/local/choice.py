"""One choice: a worker's outputs in, events out."""

from tokenwire.core import events
from tokenwire.core.request import Prompts, Request
from tokenwire.local.engine.messages import Output, Score
from tokenwire.local.llama import Vocabulary
from tokenwire.local.prompt import Prompt
from tokenwire.local.text import Detokenizer, Piece, StopFilter


class ChoiceWriter:
    def __init__(self, index: int, request: Request, prompt: Prompt, vocabulary: Vocabulary) -> None:
        self.finished = False
        self.generated = 0
        self.reused = 0
        self._index = index
        self._request = request
        self._prompt = prompt
        self._vocabulary = vocabulary
        self._started = False
        self._detokenizer = Detokenizer(vocabulary.pieces, vocabulary.control, len(prompt.text))
        self._stops = StopFilter(request.stop + (() if request.sampling.ignore_eos else prompt.end_markers))

    def add(self, output: Output) -> list[events.Event]:
        batch = [] if self._started else self._start(output)
        for position, token in enumerate(output.tokens):
            if self._stops.matched is None:
                self.generated += 1
                score = output.scores[position] if output.scores else None
                batch += self._deltas(self._detokenizer.add(token, score))
        if output.finished and self._stops.matched is None:
            batch += self._deltas(self._detokenizer.flush())
        if output.finished or self._stops.matched is not None:
            batch += self._finish(output.at_limit)
        return batch

    def _start(self, output: Output) -> list[events.Event]:
        self._started = True
        self.reused = output.reused
        batch: list[events.Event] = [events.PartStarted(self._index, "text")]
        if isinstance(self._request.input, Prompts) and self._request.input.echo:
            batch.append(events.PartDelta(self._index, self._prompt.text, self._echoed(output.prompt_scores)))
        return batch

    def _echoed(self, scores: list[Score]) -> list[events.TokenLogprob]:
        if self._request.top_logprobs is None:
            return []
        vocabulary, tokens = self._vocabulary, self._prompt.tokens
        # A BOS that we added is no part of the echoed text.
        added_bos = tokens[0] == vocabulary.bos and not self._prompt.text.startswith(vocabulary.spelling(tokens[0]))
        # Nor is the space that a SentencePiece tokenizer puts first.
        start = b"".join(vocabulary.pieces[token] for token in tokens[added_bos : added_bos + 1])
        added_space = start.startswith(b" ") and not self._prompt.text.startswith(start.decode(errors="ignore"))
        detokenizer = Detokenizer(vocabulary.pieces, frozenset(), -added_space)
        pieces = []
        if not added_bos:
            pieces.append(Piece("", [events.TokenLogprob(vocabulary.pieces[tokens[0]], None, (), 0)]))
            detokenizer.add(tokens[0], None)
        for token, score in zip(tokens[1:], scores, strict=True):
            pieces += detokenizer.add(token, score)
        return [entry for piece in pieces + detokenizer.flush() for entry in piece.logprobs]

    def _deltas(self, pieces: list[Piece]) -> list[events.Event]:
        return [events.PartDelta(self._index, *free) for piece in pieces for free in self._stops.add(piece)]

    def _finish(self, at_limit: bool) -> list[events.Event]:
        self.finished = True
        matched = self._stops.matched
        reason: events.FinishReason = "length" if at_limit and matched is None else "stop"
        return [
            *(events.PartDelta(self._index, *piece) for piece in self._stops.flush()),
            events.PartEnded(self._index),
            events.ChoiceFinished(self._index, reason, matched if matched in self._request.stop else None),
        ]
