"""Repaired chunks as the bytes of an exact stream."""

from tokenwire import sse
from tokenwire.core.json import Json
from tokenwire.wire.chat.reading import adds_tokens
from tokenwire.wire.chat.runs import TextConsumer, TextPosition
from tokenwire.wire.frame import Output
from tokenwire.wire.values import dumps


class Writer:
    def __init__(self, output: Output) -> None:
        self._output = output

    def chunk(self, chunk: Json, raw: bytes | None) -> None:
        self._output.events.append(sse.encode_event(raw or dumps(chunk)))
        self._output.without_tokens += not any(map(adds_tokens, chunk.get("choices") or ()))

    def run(self, place: TextPosition) -> TextConsumer:
        append = self._output.events.append
        return lambda _, data: append(sse.encode_event(data))

    def comment(self, line: bytes) -> None:
        self._output.comment(line)

    def close(self, failure: Json | None, raw: bytes | None) -> None:
        output = self._output
        if failure:
            output.error = failure["error"]
        output.events.append(sse.encode_event(output.edit_failure(raw or dumps(failure))) if failure else sse.DONE)
        output.without_tokens += 1
