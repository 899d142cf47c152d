"""When to ask the draft model, and for how many tokens."""

from itertools import count, zip_longest
from operator import attrgetter, methodcaller

from tokenwire.local.engine.speculation.draft_model import CHUNK, DraftModel
from tokenwire.local.engine.speculation.drafter import Drafter
from tokenwire.local.engine.speculation.widths import Option, StepOptions

# A draft model that is no further behind than this catches up as part of its first guess.
_NEARLY_CAUGHT_UP = 8
# Catching up may take this many times what the model would have saved meanwhile. A short answer then loses little.
_INVESTMENT = 3


class ModelPolicy:
    def __init__(self, model: DraftModel) -> None:
        self.model = model
        self._credit = 0.0
        """The seconds that catching up may take now."""

    def improve(self, drafters: dict[int, Drafter], options: StepOptions, best: Option) -> Option:
        """Add the model's guesses to the drafts of these slots while that promises to beat `best`."""
        guess_seconds = self.model.seconds(len(drafters))

        def hoped_for(made: int) -> list[Option]:
            return options.weigh([_hoped_chances(drafter, made) for drafter in drafters.values()], made, guess_seconds)

        hope = max(hoped_for(0), key=attrgetter("rate"))
        if hope.rate <= best.rate or not self._catch_up(drafters, best.seconds * (1 - best.rate / hope.rate)):
            return best
        # Guesses that have been made cost nothing more, so from here on only the gain at the hoped rate counts.
        gain = methodcaller("gain", hope.rate)
        for made in count(1):
            guesses = self.model.guess(list(drafters), first=made == 1)
            for drafter, (token, confidence) in zip(drafters.values(), guesses, strict=True):
                drafter.add_model_guess(token, confidence)
            best = max(options.weigh([drafter.draft.chances for drafter in drafters.values()]), key=gain)
            if max(map(gain, hoped_for(made))) <= gain(best):
                break
        return best

    def _catch_up(self, drafters: dict[int, Drafter], missed_seconds: float) -> bool:
        """Say whether the model is ready to guess. If it is not, read one chunk once that has been earned."""
        behind = {slot: self.model.follow(slot, drafter.tokens) for slot, drafter in drafters.items()}
        slot = max(behind, key=behind.__getitem__)
        if behind[slot] <= _NEARLY_CAUGHT_UP:
            return True
        self._credit += _INVESTMENT * missed_seconds
        if self._credit < (seconds := self.model.seconds(min(behind[slot], CHUNK))):
            return False
        self._credit = min(self._credit - seconds, seconds)
        behind[slot] -= self.model.read(slot)
        return max(behind.values()) <= _NEARLY_CAUGHT_UP


def _hoped_chances(drafter: Drafter, made: int) -> list[float]:
    """A draft's chances if the model went on from the guesses that it has made to the draft's limit."""
    known, unmade = drafter.draft.chances, [drafter.model_chance] * (drafter.limit - made)
    return known[:made] + [max(pair) for pair in zip_longest(known[made:], unmade, fillvalue=0.0)]
