"""From a block reader and its fold to an entry in the table of APIs."""

from collections.abc import Callable, Mapping
from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.blocks.reader import BlockReader
from tokenwire.wire.blocks.reporter import Reporter
from tokenwire.wire.blocks.sinks import BlockFold, Discard, Writer
from tokenwire.wire.frame import Api, ApiName, Options, Output
from tokenwire.wire.framing.framer import Ending, Framer
from tokenwire.wire.rules import RuleTable
from tokenwire.wire.updates import Update
from tokenwire.wire.values import TooLarge, copied


class _Accumulation:
    def __init__(self, reader: type[BlockReader], fold: type[BlockFold], options: Options) -> None:
        self._reporter = Reporter()
        self._fold = fold(self._reporter)
        self._reader = reader(self._fold, options)

    def add(self, event: Mapping[str, Any]) -> list[Update]:
        reader = self._reader
        if not reader.ended:
            reader.findings.position = (reader.findings.position or 0) + 1
            try:
                reader.document(copied(event), first=reader.findings.position == 1)
            except TooLarge as limit:
                reader.give_up(rules.EVENT_TOO_LARGE, f"The stream has {limit}.")
            if reader.holding:
                reader.release()  # The caller learns of a later error from the exception.
                self._reporter.finish_text()
        return self._take()

    def end(self, *, done: bool = False) -> list[Update]:
        self._reader.end(Ending.UNMARKED)
        return self._take()

    def snapshot(self) -> Json:
        return self._fold.snapshot()

    def _take(self) -> list[Update]:
        self._fold.raise_failure()
        return self._reporter.take()


def block_api(
    name: ApiName,
    title: str,
    table: RuleTable,
    reader: type[BlockReader],
    fold: type[BlockFold],
    *,
    recognises: Callable[[Json], bool],
    adds_tokens: Callable[[Json], bool],
) -> Api:
    """`adds_tokens` says whether an exact event adds to the answer, for failover and the first token's time."""

    def writing(framer: Framer, options: Options, output: Output) -> BlockReader:
        return reader(Writer(output, adds_tokens), options, framer)

    def folding(framer: Framer, options: Options) -> tuple[BlockReader, BlockFold]:
        answer = fold()
        return reader(answer, options, framer), answer

    def checking(framer: Framer, options: Options) -> BlockReader:
        return reader(Discard(), options, framer)

    return Api(
        name, title, table, recognises, writing, folding, checking, lambda options: _Accumulation(reader, fold, options)
    )
