"""Where one model's text ends and the next one's begins. No I/O."""

from tokenwire.core.errors import ApiError
from tokenwire.core.text import common_length

# A shorter match with the answer's start may be chance.
_SURE_REPEAT = 12
_SHORTEST_ECHO = 3


class NotContinued(ApiError):
    def __init__(self) -> None:
        super().__init__("The model began a new answer.", code="not_continued")


class Seam:
    """Takes out of a model's first text what the caller has already.

    That is the white space which the prefill had to leave off, and the prefill itself, which some servers echo.
    """

    def __init__(self, text: str = "", prefill: str = "", *, may_echo: bool = False) -> None:
        self.overlap = text[len(prefill) :]
        """The white space that the model may yet write again."""
        self._echo = prefill if may_echo and not _may_repeat_its_start(prefill.lstrip()) else ""
        self._echoed = 0

    def add(self, text: str) -> str:
        """What is new in the next delta. Raises `NotContinued` if the model starts again in other words."""
        if self._echo:
            if not self._echoed and text[:1].strip():
                self._echo = self._echo.lstrip()
            same = common_length(self._echo[self._echoed : self._echoed + len(text)], text)
            self._echoed, text = self._echoed + same, text[same:]
            if not text:
                return ""
            text = self._end_echo() + text
        return self._without_overlap(text)

    def end(self) -> str:
        """What was held back as the possible start of an echo."""
        return self._without_overlap(self._end_echo())

    def _end_echo(self) -> str:
        echo, self._echo = self._echo, ""
        if self._echoed >= len(echo):
            return ""
        if self._echoed >= _SURE_REPEAT:
            raise NotContinued
        return echo[: self._echoed]

    def _without_overlap(self, text: str) -> str:
        if not self.overlap:
            return text
        same = common_length(self.overlap, text)
        self.overlap = self.overlap[same:] if same == len(text) else ""
        return text[same:]


def _may_repeat_its_start(text: str) -> bool:
    """Whether the text's own start could follow it directly: it has followed the last character before, or is tiny."""
    if len(text) < _SURE_REPEAT and sum(map(str.isalpha, text)) < _SHORTEST_ECHO:
        return True
    return text[-1] + text[: min(len(text) // 2, _SURE_REPEAT)] in text
