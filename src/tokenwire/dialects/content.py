"""The content of a message, in the spelling of any of the three APIs.

Clients replay histories that other servers wrote, and a refusal of an old message would come back on every later
turn. So only the question being asked is read strictly. Elsewhere text is kept, and a note stands for the rest.
"""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tokenwire.core.errors import unsupported
from tokenwire.core.history import omitted
from tokenwire.core.json import Json
from tokenwire.core.log import warn_once
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import AudioPart, ContentPart, FilePart, ImagePart, MediaPart, TextPart
from tokenwire.dialects.body import convert

TEXT_TYPES = ("text", "input_text", "output_text")
_VENDOR_FIELDS = ("cache_control",)
_ENCODED_TYPES = re.compile("image|audio|video|encrypted")
_FILE_FIELDS = {"source", "file", "file_id", "file_url", "file_data"}
_LONGEST_UNKNOWN_BLOCK = 4096
_FERNET = "gAAAA"  # How OpenAI's encrypted text starts.


class Location(NamedTuple):
    """Where a request holds a value."""

    param: str
    strict: bool = False
    """The value belongs to the question being asked, so a fault in it is refused."""
    in_last_results: bool = False
    """The value is in one of the tool results that end the conversation."""

    def at(self, path: str) -> "Location":
        return Location(self.param + path, self.strict, self.in_last_results)


class _TextBlock(Struct):
    text: str


def as_text(value: Any) -> str:
    """A string as it is, null as nothing, and any other value as JSON."""
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def string(fields: Json, name: str) -> str | None:
    """The field, if it is a string with something in it."""
    return value if isinstance(value := fields.get(name), str) and value else None


def picked(fields: Json, names: tuple[str, ...]) -> Json:
    return {name: fields[name] for name in names if fields.get(name) is not None}


def each_block(content: Any, place: Location) -> Iterator[tuple[str, Json, Location]]:
    """Each block's type, the block, and its place. A value that is no block, such as a tool's data, becomes text."""
    if place.strict:
        convert(content, str | list[str | Json], place.param)  # type: ignore[arg-type]
    listed = isinstance(content, list)
    for index, block in enumerate(content if listed else [content]):
        checkpoint()
        if block is None:
            continue
        inner = place.at(f"[{index}]") if listed else place
        if isinstance(block, dict) and (kind := string(block, "type")) and (listed or kind in TEXT_TYPES):
            yield kind, block, inner
        elif isinstance(block, dict) and (place.strict or (listed and "text" in block)):
            yield "text", block, inner
        else:
            yield "text", {"text": as_text(block)}, inner


def read_parts(content: Any, place: Location) -> list[ContentPart]:
    return [part for block in each_block(content, place) for part in read_block(*block)]


def read_block(kind: str, block: Json, place: Location) -> list[ContentPart]:
    """The parts that one block stands for."""
    extra = picked(block, _VENDOR_FIELDS)
    if kind in TEXT_TYPES:
        text = convert(block, _TextBlock, place.param).text if place.strict else as_text(block.get("text"))
        return [TextPart(text, extra)]
    if media := _media(block):
        if place.in_last_results and isinstance(media, ImagePart):
            media = replace(media, result_param=place.param)
        return [*_captions(block), replace(media, param=place.param if place.strict else None, extra=extra)]
    match block:
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:
            return [*_captions(block), TextPart(text, extra)]
        case {"type": "document", "source": {"type": "content", "content": content}}:
            return [*_captions(block), *read_parts(content, place.at(".source.content"))]
        case {"type": "search_result", "title": str(title), "source": str(source), "content": content}:
            _report_citations(block)
            return [TextPart(f"{title}\n{source}"), *read_parts(content, place.at(".content"))]
        case {"type": "tool_reference", "tool_name": str(name)}:
            return [TextPart(f"The tool {name} is available.")]
        case {"type": "refusal", "refusal": str(text)} | {"text": str(text)}:
            return [TextPart(text)]
        # Codex puts a sub-agent's task here, in plain text unless the model that wrote it is OpenAI's.
        case {"type": "encrypted_content", "encrypted_content": str(text)} if not text.startswith(_FERNET):
            return [TextPart(text)]
    if place.strict:
        problem = f"'{place.param}' is of type {kind[:40]!r}, and cannot be read as it is."
        raise unsupported(place.param, f"{problem} Send text, an image by URL or in base64, or a file in base64.")
    return [TextPart(text)] if (text := _unknown_as_text(kind, block)) else [*_captions(block), omitted(kind)]


def _unknown_as_text(kind: str, block: Json) -> str:
    """The text in a block of an unknown type, or nothing."""
    if text := string(block, "content") or string(block, "output"):
        return text
    if len(block) == 1 or _ENCODED_TYPES.search(kind) or block.keys() & _FILE_FIELDS:
        return ""
    # A tool's rows of data may have a `type` too. Anything large is more likely an encoding than text.
    if len(text := as_text(block)) > _LONGEST_UNKNOWN_BLOCK:
        return ""
    warn_once("Passing content of the unknown type %a to the model as JSON", kind)
    return text


def _media(block: Json) -> ImagePart | FilePart | AudioPart | None:
    match block:
        case {"type": "image_url", "image_url": {"url": str(url)} as image} if url:
            return ImagePart(url, string(image, "detail"))
        case {"type": "image_url" | "input_image", "image_url": str(url) | {"url": str(url)}} if url:
            return ImagePart(url, string(block, "detail"))
        case {"type": "image", "source": {"type": "url", "url": str(url)}} if url:
            return ImagePart(url)
        case {"type": "image" | "document", "source": {"media_type": str(media_type), "data": str(data)} as source} if (
            data and source.get("type") == "base64"
        ):
            url = f"data:{media_type};base64,{data}"
            return ImagePart(url) if block["type"] == "image" else FilePart(url, "document.pdf")
        case {"type": "file", "file": dict(file)} | ({"type": "input_file"} as file):
            found = FilePart(string(file, "file_data"), string(file, "filename"), string(file, "file_id"))
            return found if found.data or found.id else None
        case {"type": "input_audio", "input_audio": {"data": str(data), "format": str(encoding)}}:
            return AudioPart(data, encoding)
    return None


def _captions(document: Json) -> list[TextPart]:
    """The text that goes before a document."""
    _report_citations(document)
    return [TextPart(text) for name in ("title", "context") if (text := string(document, name))]


def _report_citations(block: Json) -> None:
    if isinstance(citations := block.get("citations"), dict) and citations.get("enabled"):
        report_dropped("field", "citations")


def report_dropped(what: str, name: str) -> None:
    warn_once("Leaving out the %s %a, which has no equivalent here", what, name)


def joined(parts: list[ContentPart], separator: str) -> str | list[ContentPart]:
    """A message's content, with each run of texts as one."""
    content: list[ContentPart] = []
    for is_media, run in groupby(parts, lambda part: isinstance(part, MediaPart)):
        if is_media:
            content += run
            continue
        texts = [part for part in run if isinstance(part, TextPart)]
        if text := separator.join(part.text for part in texts):
            content.append(TextPart(text, {name: value for part in texts for name, value in part.extra.items()}))
    match content:
        case []:
            return ""
        case [TextPart() as only] if not only.extra:
            return only.text
    return content
