"""Characters whose UTF-16 surrogates, or UTF-8 bytes, came in different chunks."""

import codecs
import re

from tokenwire.core.json import SURROGATE
from tokenwire.wire import rules
from tokenwire.wire.findings import Findings
from tokenwire.wire.values import whole_characters

# The framer reads each byte that is not UTF-8 as one of these, unless a high half shows it to be a low half.
_LOOSE_BYTES = re.compile("(?<![\ud800-\udbff])[\udc80-\udcff]+")
_UNFINISHED = re.compile(f"(?:[\ud800-\udbff]|{_LOOSE_BYTES.pattern})\\Z")


class SurrogateBuffer:
    """Holds a field's unfinished last character until that field's next text."""

    def __init__(self, findings: Findings) -> None:
        self.held: dict[str, str] = {}
        self._findings = findings

    def join(self, field: str, text: str) -> str:
        if not text or not (field in self.held or (not text.isascii() and SURROGATE.search(text))):
            return text
        self._findings.edit(rules.SURROGATE_SPLIT, text[-20:])
        text = _LOOSE_BYTES.sub(_decode_run, self.held.pop(field, "") + text)
        if unfinished := _UNFINISHED.search(text, max(len(text) - 3, 0)):
            text, self.held[field] = text[: unfinished.start()], unfinished[0]
        return whole_characters(text)


def _decode_run(run: re.Match[str]) -> str:
    data = run[0].encode(errors="surrogateescape")
    text, used = codecs.utf_8_decode(data, "replace", run.end() < len(run.string))
    return text + data[used:].decode(errors="surrogateescape")
