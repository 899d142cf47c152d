"""`tokenwire accumulate` and `tokenwire repair`, and reading the captures that they and `check` take."""

import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from tokenwire.core.errors import SetupError

if TYPE_CHECKING:
    from tokenwire.wire.frame import ApiName

request_option = click.option(
    "--request",
    "request_file",
    type=click.Path(path_type=Path),
    help="A file of the request's JSON, which says what was asked: n, tools, include_usage.",
)


api_option = click.option(
    "--api",
    type=click.Choice(["chat", "responses", "messages"]),
    help="The stream's API. By default the stream itself tells.",
)
markup_option = click.option(
    "--parse-markup",
    is_flag=True,
    help="Turn thoughts and calls in a chat stream's text into reasoning and real calls. Calls need --request.",
)
# What JSON leaves raw and a terminal acts on: DEL, the C1 controls, line separators, and the controls of direction.
_CONTROLS = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def open_capture(name: str) -> BinaryIO:
    try:
        return sys.stdin.buffer if name == "-" else Path(name).open("rb")
    except OSError as error:
        raise SetupError(f"Cannot read {name}: {error.strerror}.") from None


def locate(name: str, request_file: Path | None) -> tuple[str, Path | None]:
    """A capture's file and its request's. A recording stands for its upstream's answer, or else for the client's."""
    if name == "-" or not Path(name).is_dir():
        return name, request_file
    from tokenwire.recording.reading import is_recording, open_recording

    if not is_recording(Path(name)):
        raise SetupError(f"Cannot read {name}: it is a folder. Give a file, or the folder of one recorded exchange.")
    recording = open_recording(Path(name))
    side = recording.exchange.upstream or recording.exchange
    if not (side.response and side.response.body):
        raise SetupError(f"{name} holds no answer: see its exchange.json.")
    if request_file is None and (asked := side.request.body) and asked.file.endswith(".json") and not asked.truncated:
        request_file = recording.path(asked)
    return str(recording.path(side.response.body)), request_file


def read_request(path: Path | None) -> dict[str, Any] | None:
    if path is None:
        return None
    try:
        request = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"The request in {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"The request in {path} is not valid JSON: {error}") from None
    if not isinstance(request, dict):
        raise SetupError(f"The request in {path} must be a JSON object.")
    return request


def _print(answer: dict[str, Any]) -> None:
    from msgspec.json import format as indented

    from tokenwire.wire.values import dumps

    text = indented(dumps(answer)).decode()
    click.echo(_CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text).encode())


def _failed(error: dict[str, Any]) -> SetupError:
    from tokenwire.wire.values import excerpt

    return SetupError(f"The stream failed: {excerpt(error['message'], 500)}")


@click.command()
@click.argument("file")
@request_option
@api_option
@markup_option
def accumulate(file: str, request_file: Path | None, api: "ApiName | None", parse_markup: bool) -> None:
    """Print a captured stream's answer as JSON.

    FILE is a capture, a recorded exchange's folder, or - for standard input.
    A failed stream prints what it had, and exits 1.
    """
    from tokenwire.wire.api import accumulate as read
    from tokenwire.wire.errors import StreamError

    file, request_file = locate(file, request_file)
    try:
        with open_capture(file) as capture:
            _print(read(capture, read_request(request_file), api=api, parse_markup=parse_markup))
    except StreamError as failure:
        _print({**failure.partial, "error": failure.error})
        raise _failed(failure.error) from None


@click.command()
@click.argument("file")
@request_option
@api_option
@markup_option
def repair(file: str, request_file: Path | None, api: "ApiName | None", parse_markup: bool) -> None:
    """Print a captured stream as it should have been.

    FILE is a capture, a recorded exchange's folder, or - for standard input.
    A failed stream ends in an error event, and exits 1.
    """
    from tokenwire.wire.api import repair_with
    from tokenwire.wire.repair import Repairer

    file, request_file = locate(file, request_file)
    repairer = Repairer(read_request(request_file), api=api, parse_markup=parse_markup)
    with open_capture(file) as capture:
        for events in repair_with(repairer, capture):
            click.echo(events, nl=False)
    if repairer.error:
        raise _failed(repairer.error)
