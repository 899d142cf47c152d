"""Blocks of text, images and documents, wherever a request holds them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from tokenwire.core.errors import unsupported
from tokenwire.core.json import Json
from tokenwire.dialects.body import convert, invalid
from tokenwire.dialects.messages.dropped import report_dropped

Blocks = str | list[Any]


class _Typed(Struct):
    type: str


class _Text(Struct):
    text: str


class _Source(Struct):
    type: Literal["base64", "url", "text", "content", "file"]
    media_type: str | None = None
    data: str | None = None
    url: str | None = None
    content: Blocks | None = None


class _Citations(Struct):
    enabled: bool | None = None


class _Media(Struct):
    source: _Source
    title: str | None = None
    context: str | None = None
    citations: _Citations | None = None


class _SearchResult(Struct):
    source: str
    title: str
    content: Blocks
    citations: _Citations | None = None


class _ToolReference(Struct):
    tool_name: str


def each_block(blocks: Blocks, param: str) -> Iterator[tuple[str, Json, str]]:
    """Each block's type, the block, and where the request holds it."""
    if isinstance(blocks, str):
        yield "text", {"text": blocks}, param
        return
    for index, block in enumerate(blocks):
        place = f"{param}[{index}]"
        yield convert(block, _Typed, place).type, block, place


@dataclass
class Content:
    texts: list[str] = field(default_factory=list)
    attachments: list[Json] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, self.texts))

    def add_all(self, blocks: Blocks, param: str) -> None:
        for kind, block, place in each_block(blocks, param):
            self.add(kind, block, place)

    def add(self, kind: str, block: Json, param: str) -> None:
        match kind:
            case "text":
                self.texts.append(convert(block, _Text, param).text)
            case "image":
                url = _image_url(convert(block, _Media, param).source, f"{param}.source")
                self.attachments.append({"type": "image_url", "image_url": {"url": url}})
            case "document":
                self._add_document(convert(block, _Media, param), f"{param}.source")
            case "search_result":
                result = convert(block, _SearchResult, param)
                _report_citations(result.citations)
                self.texts.append(f"{result.title}\n{result.source}")
                self.add_all(result.content, f"{param}.content")
            case "tool_reference":
                self.texts.append(f"The tool {convert(block, _ToolReference, param).tool_name} is available.")
            case _:
                raise unsupported(param, f"'{param}' is a block of type {kind[:40]!r}, which cannot be read there.")

    def _add_document(self, document: _Media, param: str) -> None:
        source = document.source
        _report_citations(document.citations)
        self.texts += [document.title or "", document.context or ""]
        if source.type == "text":
            self.texts.append(convert(source.data, str, f"{param}.data"))
        elif source.type == "content" and source.content is not None:
            self.add_all(source.content, f"{param}.content")
        elif source.type == "base64":
            file = {"filename": "document.pdf", "file_data": _data_url(source, param)}
            self.attachments.append({"type": "file", "file": file})
        else:
            raise unsupported(param, f"'{param}' must hold the document itself, as text, content or base64.")


def _report_citations(citations: _Citations | None) -> None:
    if citations and citations.enabled:
        report_dropped("field", "citations")


def _image_url(source: _Source, param: str) -> str:
    if source.type == "url":
        return convert(source.url, str, f"{param}.url")
    if source.type != "base64":
        raise unsupported(param, f"'{param}' must give the image as base64 or by its URL.")
    return _data_url(source, param)


def _data_url(source: _Source, param: str) -> str:
    if not (source.media_type and source.data):
        raise invalid(param, "a base64 source needs 'media_type' and 'data'")
    return f"data:{source.media_type};base64,{source.data}"
