"""Following a page of the manual as its reader would, block by block.

A `sh` or `python` block is run, and a `text` block after it is what it must print, where `...` stands for anything. A
block is saved as a file if the sentence before it ends in "as `NAME`:". A server runs until the page starts another.
"""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tests.support.process import COMMAND, STARTER, eventually, running

CHECKOUT = Path(__file__).parents[2]
GUIDES = CHECKOUT / "docs" / "guides"

_BLOCK = re.compile(r"(?:as `([\w.]+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_SERVER = re.compile(r"tokenwire (serve|proxy|replay) ")
# tests/test_install.py covers the installs, and tests/clients/agents runs the agents with the guide's settings.
_RUN_ELSEWHERE = re.compile(r"python3 -m venv |pip install |\S+ codex$|claude ")
_LARGE_MODEL = re.compile(r"HuggingFaceTB/SmolLM2-1\.7B-Instruct|unsloth/[\w.-]+")
_SMALL_ENGINE = "--threads", 1, "--context", 1024, "--parallel", 1


class Block(NamedTuple):
    file: str
    language: str
    text: str


def blocks(page):
    return [Block(*found) for found in _BLOCK.findall(page.read_text(encoding="utf-8"))]


def block_with(words, page):
    """The text of the page's one block that has these words."""
    (text,) = (block.text for block in blocks(page) if words in block.text)
    return text


def shows(printed, expected):
    """Whether each expected line is a line of `printed`, in order. The width of a space does not count."""
    lines = iter(" ".join(line.split()) for line in printed.splitlines())
    patterns = (
        ".*".join(re.escape(" ".join(part.split())) for part in line.split("...")) for line in expected.splitlines()
    )
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns)


class Reader(ExitStack):
    """Works in `folder`, with the starter for any large model, free ports, and `upstream` at Ollama's address."""

    def __init__(self, folder, upstream=None):
        super().__init__()
        self.folder = folder
        self.server = None
        self.printed = []
        """What each command or program printed, apart from the servers."""
        self._upstream = upstream
        self._environment = {**os.environ, "PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"}
        self._environment.pop("TOKENWIRE_UPSTREAM_KEY", None)
        self._last_output = str

    def follow(self, page):
        for block in blocks(page):
            self.take(*block)

    def take(self, file, language, text):
        if file:
            (self.folder / file).write_text(self.localized(text))
        elif language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                self.type(line)
        elif language == "python":
            self._run(sys.executable, "-c", self.localized(text))
        elif language == "text":
            self._expect(self.localized(text))

    def localized(self, text):
        text = _LARGE_MODEL.sub(STARTER, text)
        text = re.sub(r"http://127\.0\.0\.1:11434/v1", lambda _: self._upstream, text)
        return re.sub(r"http://127\.0\.0\.1:8080", lambda _: self.server.root, text)

    def type(self, line):
        line = self.localized(line.partition("  #")[0])
        if _RUN_ELSEWHERE.match(line):
            return
        if started := _SERVER.match(line):
            self._start(line, _SMALL_ENGINE if started[1] == "serve" else ())
        elif line.startswith("export "):
            listed = self._run("bash", "-c", f"{line} && env -0")
            self._environment = dict(pair.split("=", 1) for pair in listed.split("\0") if pair)
        else:
            # `check` exits with 1 when it finds a fault, which is what a guide runs it for.
            self._run("bash", "-c", line, statuses=(0, 1) if line.startswith("tokenwire check ") else (0,))

    def _start(self, line, options):
        self.close()
        shell, output = ("bash", "-c", f'exec {line} "$@" > >(tee .printed)', "bash"), self.folder / ".printed"
        started = running("--host", "127.0.0.1", *options, program=shell, cwd=self.folder, env=self._environment)
        self.server, self._last_output = self.enter_context(started), output.read_text

    def _run(self, *command, statuses=(0,)):
        done = subprocess.run(
            command, cwd=self.folder, env=self._environment, capture_output=True, text=True, timeout=200
        )
        assert done.returncode in statuses, f"{command[-1]}\n{done.stdout}{done.stderr}"
        self.printed.append(done.stdout)
        self._last_output = lambda: done.stdout
        return done.stdout

    def _expect(self, expected):
        try:
            eventually(lambda: shows(self._last_output(), expected), patience=10)
        except AssertionError:
            raise AssertionError(f"The page shows:\n{expected}\nThe command printed:\n{self._last_output()}") from None
