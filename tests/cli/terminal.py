"""The installed command in a pseudo-terminal, where Ctrl-C is a key."""

import os
import pty
import select
import subprocess
import sys
from contextlib import contextmanager, suppress

from tests.support.process import COMMAND, eventually

CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"
PROMPT = ">>> "
# Only a controlling terminal sends signals, and `preexec_fn` is not safe beside threads.
_TAKE_THE_TERMINAL = (
    "import os, signal, sys; os.login_tty(0); signal.signal(signal.SIGINT, signal.SIG_DFL); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)


class Terminal:
    def __init__(self, process, master):
        self.process, self._master = process, master
        self._received, self._seen = b"", 0

    @property
    def shown(self):
        with suppress(OSError):  # The command has ended.
            while select.select([self._master], [], [], 0)[0] and (data := os.read(self._master, 2**16)):
                self._received += data
        return self._received.decode(errors="replace").replace("\r\n", "\n")

    def type(self, keys):
        os.write(self._master, keys.encode(errors="surrogateescape"))

    def until(self, text):
        """All that is new, up to the end of `text`."""
        try:
            eventually(lambda: text in self.shown[self._seen :])
        except AssertionError:
            raise AssertionError(f"{text!r} never came: {self.shown!r}") from None
        start, self._seen = self._seen, self.shown.index(text, self._seen) + len(text)
        return self.shown[start : self._seen]

    def say(self, line):
        self.type(line + "\r")
        self.until("\n")
        return self.until(PROMPT)


@contextmanager
def chatting(*arguments):
    master, slave = pty.openpty()
    command = [sys.executable, "-c", _TAKE_THE_TERMINAL, COMMAND, "chat", *map(str, arguments)]
    environment = {**os.environ, "TERM": "xterm", "INPUTRC": os.devnull, "NO_COLOR": "", "LC_ALL": "C.UTF-8"}
    with subprocess.Popen(command, stdin=slave, env=environment) as process:
        os.close(slave)
        try:
            terminal = Terminal(process, master)
            terminal.until(PROMPT)
            yield terminal
            assert "Traceback" not in terminal.shown
        finally:
            process.kill()
            os.close(master)
