"""One choice: a worker's outputs in, events out."""

from bisect import bisect_left

from tokenwire.core import events
from tokenwire.core.request import Prompts, Request
from tokenwire.core.stops import TextPiece
from tokenwire.local.engine.messages import Output, Progress, Score
from tokenwire.local.llama import Vocabulary
from tokenwire.local.lookup import Lookup
from tokenwire.local.parts import PartWriter
from tokenwire.local.prompt import Prompt
from tokenwire.local.text import Detokenizer


class ChoiceWriter:
    def __init__(self, index: int, request: Request, prompt: Prompt, vocabulary: Vocabulary) -> None:
        self.finished = False
        self.reused = 0
        self._index = index
        self._request = request
        self._prompt = prompt
        self._vocabulary = vocabulary
        self._started = False
        self._detokenizer = Detokenizer(vocabulary.pieces, vocabulary.control - prompt.markers, len(prompt.text))
        stops = request.stop + (() if request.sampling.ignore_eos else prompt.end_markers)
        if prompt.turn and prompt.turn.json_answer:
            stops = ()  # Cut JSON would pass for a finished answer.
        self._parts = PartWriter(index, prompt.turn.parser(prompt.grammar) if prompt.turn else None, stops)
        self._tokens: list[int] = []
        self._draws = 0
        self._token_starts: list[int] = []
        self.predicted: set[int] = set()
        """The places in the prediction that guessed one of its tokens. No timing and no draft changes them."""
        self._prediction = Lookup(prompt.tokens, prompt.prediction) if prompt.prediction else None

    @property
    def generated(self) -> int:
        return len(self._token_starts)

    @property
    def progress(self) -> Progress:
        """Where another worker would go on. Tokens whose text is still held back count too."""
        return Progress(finished=True) if self.finished else Progress(self._tokens, self._draws)

    @property
    def reasoning_tokens(self) -> int:
        return bisect_left(self._token_starts, self._parts.thought_until)

    def add(self, output: Output) -> list[events.Event]:
        parts = self._parts
        if not self._started:
            self._start(output)
        self._tokens += output.tokens
        self._draws = output.draws
        for position, token in enumerate(output.tokens):
            if parts.stops.matched is None:
                self._token_starts.append(parts.length)
                if self._prediction and self._prediction.accept(token):
                    self.predicted.add(self._prediction.cursor)
                for piece in self._detokenizer.add(token, output.scores[position] if output.scores else None):
                    parts.add(piece)
        if not output.finished and parts.stops.matched is None:
            return parts.take()
        for piece in self._detokenizer.flush() if parts.stops.matched is None else ():
            parts.add(piece)
        parts.end()
        self.finished = True
        return [*parts.take(), self._finish(output.at_limit)]

    def _start(self, output: Output) -> None:
        self._started = True
        self.reused = output.reused
        if isinstance(self._request.input, Prompts) and self._request.input.echo:
            self._parts.echo(TextPiece(self._prompt.text, self._echoed(output.prompt_scores)))

    def _echoed(self, scores: list[Score]) -> list[events.TokenLogprob]:
        if self._request.top_logprobs is None:
            return []
        vocabulary, tokens = self._vocabulary, self._prompt.tokens
        # A BOS that we added is no part of the echoed text.
        added_bos = tokens[0] == vocabulary.bos and not self._prompt.text.startswith(vocabulary.spelling(tokens[0]))
        # Nor is the space that a SentencePiece tokenizer puts first.
        shown = tokens[1:] if added_bos else tokens
        start = vocabulary.pieces[shown[0]] if shown else b""
        added_space = start.startswith(b" ") and not self._prompt.text.startswith(start.decode(errors="ignore"))
        detokenizer = Detokenizer(vocabulary.pieces, frozenset(), -1 if added_space else 0)
        pieces = []
        if not added_bos:
            pieces.append(TextPiece("", [events.TokenLogprob(vocabulary.pieces[tokens[0]], None, (), 0)]))
            detokenizer.add(tokens[0], None)
        for token, score in zip(tokens[1:], scores, strict=True):
            pieces += detokenizer.add(token, score)
        return [entry for piece in pieces + detokenizer.flush() for entry in piece.logprobs]

    def _finish(self, at_limit: bool) -> events.ChoiceFinished:
        parts, matched = self._parts, self._parts.stops.matched
        reason: events.FinishReason = "tool_calls" if parts.calls else "stop"
        if parts.broken_call or (at_limit and matched is None):
            reason = "length"
        return events.ChoiceFinished(self._index, reason, matched if matched in self._request.stop else None)
