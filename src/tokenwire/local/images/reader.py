"""Checking and measuring a conversation's images, in the server's process."""

import hashlib
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from msgspec import msgpack
from msgspec.structs import replace

from tokenwire.core.errors import ApiError, ContextOverflow
from tokenwire.core.log import warn_once
from tokenwire.core.offload import SizeClasses, offload
from tokenwire.core.request import ContentPart, Conversation, ImagePart, TextPart
from tokenwire.local.chat.images import NumberedImage
from tokenwire.local.images.files import BadImage, file_of, open_image, pixels_of
from tokenwire.local.images.layout import Layout, PromptImage, Shape

MAX_IMAGES = 1000
_REMEMBERED = 4096
# By pixels. Each thread holds one image's at a time, however many a request has.
_DECODING_THREADS = SizeClasses(2**20, 2**23)

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
Measurer = Callable[[Shape], Awaitable[Layout]]


class _Recent(Generic[Key, Value]):
    """Remembers the results that were asked for last."""

    def __init__(self) -> None:
        self._values: dict[Key, Value] = {}

    async def get(self, key: Key, compute: Callable[[], Awaitable[Value]]) -> Value:
        self._values[key] = value = self._values.pop(key) if key in self._values else await compute()
        if len(self._values) > _REMEMBERED:
            del self._values[next(iter(self._values))]
        return value


class _Decoded(NamedTuple):
    shape: Shape
    digest: bytes


class ImageReader:
    """Reads images for one model. A conversation sends all of them again each turn, so it remembers what it found."""

    def __init__(self) -> None:
        self._decoded = _Recent[tuple[bytes, bool], _Decoded | str]()
        """By a file's digest and the detail. A string says what is wrong with the file."""
        self._layouts = _Recent[Shape, Layout]()

    async def read(
        self, conversation: Conversation, measure: Measurer, check_length: Callable[[int, float], None]
    ) -> tuple[Conversation, list[PromptImage]]:
        """The conversation with a number in place of each image, and the images.

        After each one, `check_length` gets the tokens so far and the share of the images that is read. It may raise.
        """
        found = await offload(partial(_image_parts, conversation), 16 * len(conversation.messages))
        messages = list(conversation.messages)
        contents: dict[int, list[ContentPart]] = {}
        images: list[PromptImage] = []
        length = 0
        for done, (index, place, part) in enumerate(found, 1):
            if index not in contents:
                contents[index] = list(messages[index].parts)
                messages[index] = replace(messages[index], content=contents[index])
            try:
                images.append(await self._image(part, measure))
            except BadImage as problem:
                contents[index][place] = _note_or_refusal(part, problem)
            else:
                contents[index][place] = NumberedImage(number=len(images) - 1, param=part.param)
                length += images[-1].length
                check_length(length, done / len(found))
        return replace(conversation, messages=messages), images

    async def _image(self, part: ImagePart, measure: Measurer) -> PromptImage:
        low_detail = (part.detail or "").strip().lower() == "low"
        file, file_digest = await offload(partial(_unpack, part.url), len(part.url))
        decoded = await self._decoded.get((file_digest, low_detail), partial(_decode, file, low_detail))
        if isinstance(decoded, str):
            raise BadImage(decoded)
        layout = await self._layouts.get(decoded.shape, partial(measure, decoded.shape))
        return PromptImage(file, decoded.shape, decoded.digest, layout)


def _image_parts(conversation: Conversation) -> list[tuple[int, int, ImagePart]]:
    """Each image, behind the index of its message and its index there."""
    found = [
        (index, place, part)
        for index, message in enumerate(conversation.messages)
        if message.has_media
        for place, part in enumerate(message.parts)
        if isinstance(part, ImagePart)
    ]
    if len(found) > MAX_IMAGES:
        problem = f"The conversation has {len(found)} images, and a local model takes {MAX_IMAGES}."
        raise ContextOverflow(f"{problem} Shorten it.", limit=0, prompt_tokens=0, param="messages")
    return found


def _unpack(url: str) -> tuple[bytes, bytes]:
    file = file_of(url)
    return file, hashlib.sha256(file).digest()


async def _decode(file: bytes, low_detail: bool) -> _Decoded | str:
    def decode() -> _Decoded:
        pixels = pixels_of(file, low_detail=low_detail)
        shape = Shape(*pixels.size, low_detail)
        digest = hashlib.sha256(msgpack.encode(shape))
        digest.update(pixels.tobytes())
        return _Decoded(shape, digest.digest())

    try:
        width, height = await offload(lambda: open_image(file).size, len(file))
        return await _DECODING_THREADS.run(decode, max(width * height, len(file)))
    except BadImage as problem:
        return str(problem)


def _note_or_refusal(part: ImagePart, problem: BadImage) -> TextPart:
    """Refuse an image in the newest input. An older one would be refused on every turn, so the model reads a note."""
    if param := part.param or part.result_param:
        raise ApiError(f"The image in '{param}' cannot be read: {problem}.", param=param, code="invalid_image")
    cause = str(problem).partition(". ")[0]
    warn_once("Leaving out an image of an earlier turn: %s", cause)
    return TextPart(f"[image omitted: {cause}]")
