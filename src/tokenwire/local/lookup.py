"""Guessing the next tokens from a text that holds the last ones."""

from array import array
from itertools import cycle, islice, takewhile

import numpy as np

# A longer match than this is no more likely to go on.
LONGEST_MATCH = 32


class Lookup:
    """Follows a growing sequence, and points behind the longest match of its end in a text."""

    def __init__(self, tokens: list[int], prediction: list[int] | None = None) -> None:
        """The text is the `prediction` of what follows `tokens`, or without one the sequence itself."""
        self.match = 0
        """How many tokens before the cursor are the sequence's last. With none, there is no guess."""
        self.cursor = 0
        if prediction is None:
            self._text = self._sequence = array("i", tokens)
            self._search()
        else:
            self._sequence = array("i", tokens[-1:])
            self._text = self._sequence + array("i", prediction)
            self.match = self.cursor = len(self._sequence)

    def guess(self, count: int) -> list[int]:
        """Up to `count` tokens that may come next."""
        ahead = self._text[self.cursor : self.cursor + count] if self.match else array("i")
        # A sequence that has caught up with its own match is repeating itself.
        tokens = islice(cycle(ahead), count) if self._text is self._sequence else ahead
        return list(takewhile(lambda token: token >= 0, tokens))  # No model writes an image's cells.

    def accept(self, token: int) -> bool:
        """Add a token to the sequence, and say whether it was the guess."""
        guessed = self.guess(1) == [token]
        self._sequence.append(token)
        if guessed:
            self.match, self.cursor = self.match + 1, self.cursor + 1
        else:
            self._search()
        return guessed

    def _search(self) -> None:
        sequence, text = self._sequence, np.frombuffer(self._text, np.intc)[:-1]
        ends, match = np.flatnonzero(text == sequence[-1]), 1
        while len(ends) and match < min(LONGEST_MATCH, len(sequence)):
            longer = ends[(ends >= match) & (text[np.maximum(ends - match, 0)] == sequence[-match - 1])]
            if not len(longer):
                break
            ends, match = longer, match + 1
        self.match = match if len(ends) else 0
        if self.match:
            # After an edit, the copy goes on just behind where it left off. Otherwise the latest match is the best.
            self.cursor = int(ends[min(int(ends.searchsorted(self.cursor - 1)), len(ends) - 1)]) + 1
