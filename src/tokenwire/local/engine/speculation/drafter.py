"""The guesses for one sequence, and how likely each is to be right."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from itertools import accumulate
from operator import mul
from typing import Literal, NamedTuple

from tokenwire.local.engine.speculation.acceptance import Acceptance, Evidence
from tokenwire.local.lookup import Lookup

_Text = Literal["lookup", "prediction"]

_RECENT_GUESSES = 48
_HOPELESS = 0.03
# From each length of a match on, the share of guesses that is taken to be right until it is measured.
_MATCH_LENGTHS = (0, 2, 3, 4, 6, 10, 16, 32)
_MATCH_PRIORS = (0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.96)
_CONFIDENCE_LEVELS = 8
_ANY_MODEL_GUESS = Evidence("model", 0.7)


class Draft(NamedTuple):
    tokens: list[int]
    chances: list[float]
    """For each token, the chance that it is accepted if those before it are."""


def expected_tokens(chances: Iterable[float]) -> list[float]:
    """What a step yields on average with none of these guesses, with the first, with two, and so on."""
    return list(accumulate(accumulate(chances, mul), initial=1.0))


def _match_evidence(source: _Text, length: int) -> Evidence:
    return Evidence(source, _MATCH_PRIORS[bisect_right(_MATCH_LENGTHS, length) - 1])


class Drafter:
    def __init__(self, tokens: list[int], prompt_length: int, prediction: list[int], server_rates: Acceptance) -> None:
        """`tokens` is the sequence's own list, which grows."""
        self.tokens = tokens
        self.draft = Draft([], [])
        self.limit = 0
        """The most tokens that this step's draft may have."""
        self._seen = prompt_length
        prompt = tokens[:prompt_length]
        self._lookups: dict[_Text, Lookup] = {"lookup": Lookup(prompt)}
        if prediction:
            self._lookups["prediction"] = Lookup(prompt, prediction)
        self._rates = Acceptance(_RECENT_GUESSES, server_rates)
        # It has no parent: nothing is learnt of a model that is never asked, so each request gives it a new chance.
        self._model_rate = Acceptance(_RECENT_GUESSES)
        self._model_guesses: deque[tuple[int, Evidence]] = deque()

    @property
    def model_chance(self) -> float:
        """The chance of a guess that the draft model has yet to make."""
        return self._model_rate.of(_ANY_MODEL_GUESS)

    def look_up(self, limit: int) -> None:
        """Begin a step's draft with the most promising tokens from the sequence itself or its prediction."""
        self._score_guesses()
        drafts = (self._draft_from(source, limit) for source in self._lookups)
        self.draft, self.limit = max(drafts, key=lambda draft: expected_tokens(draft.chances)[-1]), limit

    def add_model_guess(self, token: int, confidence: float) -> None:
        """Put the draft model's next guess into the draft. What lookup had beyond it stays while the two agree."""
        index, (tokens, chances) = len(self._model_guesses), self.draft
        agreed = tokens[index : index + 1] == [token]
        level = (min(int(confidence * _CONFIDENCE_LEVELS), _CONFIDENCE_LEVELS - 1) + 0.5) / _CONFIDENCE_LEVELS
        evidence = Evidence("model and lookup", (1 + level) / 2) if agreed else Evidence("model", level)
        self._model_guesses.append((token, evidence))
        if not agreed:
            del tokens[index:], chances[index:]
        tokens[index : index + 1], chances[index : index + 1] = [token], [self._rates.of(evidence)]

    def _draft_from(self, source: _Text, limit: int) -> Draft:
        lookup, reached = self._lookups[source], 1.0
        chances: list[float] = []
        while len(chances) < limit and reached > _HOPELESS:
            chances.append(self._rates.of(_match_evidence(source, lookup.match + len(chances))))
            reached *= chances[-1]
        tokens = lookup.guess(len(chances))
        return Draft(tokens, chances[: len(tokens)])

    def _score_guesses(self) -> None:
        """Score every guess against the tokens that have come since, whether it was fed to the model or not."""
        if not self._model_guesses:
            self._model_rate.fade()
        for token in self.tokens[self._seen :]:
            for source, lookup in self._lookups.items():
                match, guessed = lookup.match, lookup.accept(token)
                if match:
                    self._rates.record(_match_evidence(source, match), guessed)
            if self._model_guesses:
                guess, evidence = self._model_guesses.popleft()
                self._rates.record(evidence, guess == token)
                self._model_rate.record(_ANY_MODEL_GUESS, guess == token)
                if guess != token:
                    self._model_guesses.clear()
        self._seen = len(self.tokens)
        self._model_guesses.clear()
