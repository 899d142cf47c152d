"""Finding control tokens in a prompt, and keeping users' text from spelling one."""

import re
from collections.abc import Iterator
from itertools import groupby

# A lone surrogate: requests are cleaned of those, so it can only be ours.
GUARD = "\udfff"


def _any_of(words: list[str]) -> str:
    """A pattern for the longest of the sorted words. It is a trie, since some models have thousands."""
    branches = [
        re.escape(first) + _any_of([word[1:] for word in group])
        for first, group in groupby(filter(None, words), key=lambda word: word[0])
    ]
    if branches and not words[0]:
        branches.append("")
    return "".join(branches) if len(branches) < 2 else f"(?:{'|'.join(branches)})"


class Markers:
    def __init__(self, tokens: dict[str, int]) -> None:
        self.tokens = tokens
        pattern = _any_of(sorted(filter(None, tokens))) or "(?!)"
        self._marker = re.compile(pattern)
        self._first_character = re.compile(f"(?={pattern}).", re.DOTALL)

    def escape(self, text: str) -> str:
        """Break each spelt marker with a guard, which survives templates and which `split` removes."""
        return self._first_character.sub(rf"\g<0>{GUARD}", text) if self._marker.search(text) else text

    def leading(self, text: str) -> int | None:
        match = self._marker.match(text)
        return self.tokens[match[0]] if match else None

    def split(self, text: str) -> Iterator[tuple[int | None, str, int | None]]:
        """Each stretch of plain text, between the control tokens on either side of it."""
        before, start = None, 0
        for match in self._marker.finditer(text):
            after = self.tokens[match[0]]
            yield before, text[start : match.start()].replace(GUARD, ""), after
            before, start = after, match.end()
        yield before, text[start:].replace(GUARD, ""), None
