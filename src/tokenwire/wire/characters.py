"""Characters whose UTF-16 halves came in different chunks."""

from tokenwire.wire import rules
from tokenwire.wire.findings import Findings
from tokenwire.wire.values import SURROGATE, whole_characters


class Halves:
    """Holds a field's trailing high surrogate until that field's next text."""

    def __init__(self, findings: Findings) -> None:
        self.held: dict[str, str] = {}
        self._findings = findings

    def join(self, field: str, text: str) -> str:
        if not text or not (field in self.held or (not text.isascii() and SURROGATE.search(text))):
            return text
        self._findings.edit(rules.SURROGATE_SPLIT, text[-20:])
        text = self.held.pop(field, "") + text
        if "\ud800" <= text[-1] <= "\udbff":
            text, self.held[field] = text[:-1], text[-1]
        return whole_characters(text)
