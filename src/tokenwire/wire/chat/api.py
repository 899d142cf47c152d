"""Chat and legacy completions, as an entry in the table of APIs."""

from tokenwire.core.json import Json
from tokenwire.wire.chat.accumulator import Accumulator
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.chat.fold import Fold
from tokenwire.wire.chat.folding import Folding
from tokenwire.wire.chat.lints import Linter
from tokenwire.wire.chat.reader import Reader
from tokenwire.wire.chat.writer import Writer
from tokenwire.wire.frame import Api, Options, Output
from tokenwire.wire.framing.framer import Framer
from tokenwire.wire.rules import RULES


def _recognises(value: Json) -> bool:
    return "choices" in value or str(value.get("object")).startswith(("chat.completion", "text_completion"))


def _writing(framer: Framer, options: Options, output: Output) -> Reader:
    writer, asked = Writer(output), Asked.of(options)
    return Reader(writer, asked, framer=framer, live=options.live, usage_on_finish=options.usage_on_finish, runs=writer)


def _folding(framer: Framer, options: Options) -> tuple[Reader, Fold]:
    folding = Folding(options, framer=framer)
    return folding.reader, folding.fold


def _checking(framer: Framer, options: Options) -> Reader:
    asked = Asked.of(options)
    return Reader(Linter(asked, framer.findings), asked, framer=framer, live=options.live)


CHAT = Api("chat", "chat completions", RULES, _recognises, _writing, _folding, _checking, Accumulator)
