"""The exception that reading a failed stream raises."""

from typing import Any


class StreamError(Exception):
    """A stream failed or was cut short.

    `error` is OpenAI's error object, with `message`, `type`, `param` and `code`. `partial` is the answer as far
    as it came, in the shape of a whole one.
    """

    def __init__(self, error: dict[str, Any], partial: dict[str, Any]) -> None:
        super().__init__(error, partial)
        self.error = error
        self.partial = partial

    def __str__(self) -> str:
        return str(self.error["message"])
