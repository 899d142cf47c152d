"""What a pull tells the user. All of it goes to stderr, since stdout is for the model's path."""

import sys

from rich.console import Console
from rich.progress import Progress


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def progress_bar() -> Progress:
    return Progress(console=Console(stderr=True), redirect_stdout=False)
