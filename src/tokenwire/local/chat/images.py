"""Keeping the places of images while a conversation becomes the text of a prompt."""

import re
from collections.abc import Iterator
from itertools import groupby

from tokenwire.core.json import Json
from tokenwire.core.request import ContentPart, ImagePart, TextPart

# A lone surrogate, so no request can hold it. It stands around an image's number.
_MARK = "\udffc"
_MARKED = re.compile(f"{_MARK}(\\d+){_MARK}")


class NumberedImage(ImagePart, frozen=True, kw_only=True):
    """An image that the model will read, by its place in a list that goes with the conversation."""

    url: str = ""
    number: int


def marked_text(parts: list[ContentPart]) -> str:
    """A message's texts, with a mark in place of each numbered image."""
    pieces = []
    for is_text, run in groupby(parts, lambda part: isinstance(part, TextPart)):
        if is_text:
            pieces.append("\n\n".join(part.text for part in run if isinstance(part, TextPart)))
        else:
            pieces += [_mark(part.number) for part in run if isinstance(part, NumberedImage)]
    return "".join(pieces)


def has_images(text: str) -> bool:
    return _MARK in text


def before_images(text: str) -> str:
    return text.partition(_MARK)[0]


def split_at_images(text: str) -> Iterator[str | int]:
    """The stretches of a marked text, and between them the numbers of its images."""
    for index, piece in enumerate(_MARKED.split(text)):
        if index % 2:
            yield int(piece)
        elif piece:
            yield piece.replace(_MARK, "")  # A template may have cut a text in the middle of a mark.


def as_parts(text: str) -> list[Json]:
    """A marked text as the typed parts that a vision model's template takes."""
    return [
        {"type": "text", "text": piece} if isinstance(piece, str) else {"type": "image"}
        for piece in split_at_images(text)
    ]


def mark_placeholders(prompt: str, placeholder: str, contents: list[str]) -> str | None:
    """Mark the images of `contents` where a template wrote its placeholder, or None if it wrote too few or too many."""
    marks = [match[0] for content in contents for match in _MARKED.finditer(content)]
    pieces = prompt.split(placeholder)
    if len(pieces) != len(marks) + 1:
        return None
    return "".join(piece + mark for piece, mark in zip(pieces, [*marks, ""], strict=True))


def with_placeholders(prompt: str, placeholder: str) -> str:
    """A marked prompt for a person to read. Where the template has no placeholder, it gets llama-server's."""
    return _MARKED.sub(lambda _: placeholder or "<__media__>", prompt)


def _mark(number: int) -> str:
    return f"{_MARK}{number}{_MARK}"
