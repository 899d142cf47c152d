"""Telling choice indexes from token counters, in a stream whose request is unknown."""

from typing import Any

from tokenwire.wire.chat.delta import has_payload
from tokenwire.wire.values import integer

# Rising indexes that are still taken for choices: with a 0 among them, and without.
_MOST_CHOICES = 128
_MOST_WITHOUT_ZERO = 8


class Numbering:
    """Decides what `index` counts. Some servers count tokens there, which looks like `n>1` until one comes back."""

    def __init__(self) -> None:
        self.single: bool | None = None
        """Whether all indexes mean one choice. None until it matters and is known."""
        self._seen: list[int] = []
        self._entries = 0
        self._finished: set[int] = set()

    @property
    def in_doubt(self) -> bool:
        return self.single is None and self._seen not in ([], [0])

    def observe(self, choices: Any) -> None:
        for choice in choices if isinstance(choices, list) else ():
            if not isinstance(choice, dict) or self.single is not None:
                continue
            index, delta = integer(choice.get("index")) or 0, choice.get("delta")
            adds = has_payload(delta) if isinstance(delta, dict) else bool(choice.get("text"))
            if choice.get("finish_reason"):
                self._finished.add(index)
            is_new = index not in self._seen
            opens_bare = is_new and not adds and isinstance(delta, dict) and delta.get("role") and not self._finished
            comes_back = adds and self._seen and (index < self._seen[-1] or (not is_new and len(self._seen) > 1))
            if len(choices) > 1 or comes_back or (opens_bare and self._seen):
                self.single = False
            elif is_new:
                self._seen.append(index)
            self._entries += 1
            if len(self._seen) > _MOST_CHOICES or (0 not in self._seen and self._entries > _MOST_WITHOUT_ZERO):
                self.decide()

    def decide(self) -> None:
        """Decide on the evidence so far."""
        if self.single is None:
            # Real choices each finish. So does every chunk of a few servers, but those do not also count tokens.
            self.single = len(self._finished) < 2 and not (
                len(self._seen) == 2 and 0 in self._seen and not self._finished
            )
