"""What the user types or pipes in."""

import asyncio
import io
import json
import re
import sys
from contextlib import suppress

import click

from tokenwire.cli.chat.screen import Screen
from tokenwire.cli.chat.talk import ChatSession
from tokenwire.core.errors import SetupError

MAX_PROMPT_BYTES = 16 * 2**20

_PROMPT = ">>> "
# One bare word, so that a message may still begin with a path.
_COMMAND = re.compile(r"/[a-z?]*", re.IGNORECASE)
_HELP = """\
/clear   Forget the conversation. The system prompt stays
/help    Show this
/exit    Leave, as Ctrl-D does
Ctrl-C   Stop an answer, or drop the line"""


def piped_prompt() -> str | None:
    """The text on standard input, or None if that is a terminal."""
    if sys.stdin.isatty():
        return None
    data = sys.stdin.buffer.read(MAX_PROMPT_BYTES + 1)
    if len(data) > MAX_PROMPT_BYTES:
        raise SetupError(f"The prompt is larger than {MAX_PROMPT_BYTES >> 20} MiB.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise SetupError("The prompt is not UTF-8 text. Save it as UTF-8.") from None
    if not text.strip():
        raise SetupError("The prompt is empty. Pipe one in, or run this in a terminal.")
    return text.replace("\r\n", "\n").rstrip("\n")


def converse(talk: ChatSession, screen: Screen, runner: asyncio.Runner) -> None:
    """Read and answer lines until the user leaves.

    The event loop runs only during an answer, where the runner turns Ctrl-C into a cancellation.
    """
    _allow_editing()
    screen.note(f"Talking to {talk.name}. /help lists the commands, and Ctrl-D leaves.")
    while True:
        try:
            line = _read_line()
            command = line.strip().lower() if _COMMAND.fullmatch(line.strip()) else None
            if command == "/exit":
                return
            if command == "/clear":
                talk.clear()
                screen.note("The conversation is empty.")
            elif command:
                if command != "/help":
                    screen.note(f"There is no command {command}.")
                click.echo(_HELP, err=True)
            elif line.strip():
                runner.run(talk.say(line))
                click.echo(err=True)
        except KeyboardInterrupt:
            click.echo(err=True)
        except EOFError:
            click.echo(err=True)
            return


def _allow_editing() -> None:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    with suppress(ImportError):  # Windows has none, and its console edits lines itself.
        import readline

        if "libedit" not in (readline.__doc__ or ""):
            # Pasted lines are then one message. Python turns this off.
            readline.parse_and_bind("set enable-bracketed-paste on")


def _read_line() -> str:
    if sys.stdout.isatty():
        return input(_PROMPT)
    click.echo(_PROMPT, nl=False, err=True)
    return input()
