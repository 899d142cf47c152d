"""Showing an answer as it comes. Its text goes to standard output, and all else to standard error."""

import io
import logging
import os
import re
import sys
from collections.abc import Sequence

import click

from tokenwire.core.events import PartKind
from tokenwire.core.log import log
from tokenwire.probe.report import printable
from tokenwire.wire.values import excerpt

# What a terminal would obey, but for tab and newline, and the marks that reorder a line. Emoji need their joiners.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LINE_END = re.compile("\r\n?")
_LABELS = {"reasoning": "[thinking] ", "refusal": "[refusal] ", "tool_call": "[tool call, not run] "}


class Screen(logging.Handler):
    def __init__(self, secrets: Sequence[str]) -> None:
        super().__init__(logging.ERROR)
        self._secrets = secrets
        self._kind: PartKind = "text"
        self._after_cr = False
        self._in_mid_line = {"out": False, "err": False}
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")

    def show_logged_errors(self) -> None:
        """Show the log's errors, which alone say why a model crashed. Its warnings repeat what the chat says."""
        log.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.note(record.getMessage())

    def begin(self, kind: PartKind, name: str = "") -> None:
        self._end_line("err")
        # In a file, a line break that the model did not write would change the answer.
        if sys.stdout.isatty():
            self._end_line("out")
        self._kind, self._after_cr = kind, False
        self.write(_LABELS.get(kind, "") + (f"{excerpt(name)} " if name else ""))

    def write(self, text: str) -> None:
        if not text:
            return
        shown = _LINE_END.sub("\n", text.removeprefix("\n") if self._after_cr else text)
        self._after_cr = text.endswith("\r")
        if not (shown := _CONTROL.sub(lambda control: excerpt(control[0]), shown)):
            return
        aside = self._kind != "text"
        self._in_mid_line["err" if aside else "out"] = not shown.endswith("\n")
        # Each write resets its style, so an interruption cannot leave the terminal dim.
        dim = self._kind == "reasoning" and not os.environ.get("NO_COLOR")
        click.echo(click.style(shown, dim=True) if dim else shown, nl=False, err=aside)

    def note(self, message: str) -> None:
        """Show a line of our own, which may quote a server."""
        self.end()
        click.echo(f"[{printable(message, self._secrets)}]", err=True)

    def end(self) -> None:
        self._end_line("out")
        self._end_line("err")

    def _end_line(self, stream: str) -> None:
        if self._in_mid_line[stream]:
            self._in_mid_line[stream] = False
            click.echo(err=stream == "err")
