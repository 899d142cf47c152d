"""`tokenwire accumulate` and `tokenwire repair`, and reading the captures that they and `check` take."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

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


class Opened(NamedTuple):
    pieces: Iterable[bytes]
    request: dict[str, Any] | None
    api: "ApiName | None"
    live: bool = False
    """It is a server's own answer to a request for a stream."""


@contextmanager
def open_capture(name: str, request_file: Path | None, api: "ApiName | None") -> Iterator[Opened]:
    """A file, standard input, or a recording's folder."""
    if name != "-" and Path(name).is_dir():
        yield _open_recorded(Path(name), request_file, api)
        return
    request = read_request(request_file)
    try:
        file = sys.stdin.buffer if name == "-" else Path(name).open("rb")  # noqa: SIM115
    except OSError as error:
        raise SetupError(f"Cannot read {name}: {error.strerror}.") from None
    with file:
        yield Opened(file, request, api)


def _open_recorded(folder: Path, request_file: Path | None, api: "ApiName | None") -> Opened:
    """The upstream's answer, or else the client's. It comes as reads, so no fault is put down to an editor."""
    from tokenwire.recording.reading import is_recording, open_recording
    from tokenwire.upstream import completion
    from tokenwire.wire.apis import API_OF_ROUTE

    if not is_recording(folder):
        raise SetupError(f"Cannot read {folder}: it is a folder. Give a file, or the folder of one recorded exchange.")
    recording = open_recording(folder)
    side = recording.exchange.upstream or recording.exchange
    if not (side.response and side.response.body):
        raise SetupError(f"{folder} holds no answer: see its exchange.json.")
    asked = completion.read_request(recording.read(side.request.body))
    live = side.response.status == 200 and completion.wants_stream(asked, side.response.headers.get("content-type", ""))
    pieces = [piece for _, piece in recording.reads(side.response.body)]
    api = api or API_OF_ROUTE.get(side.request.path.rstrip("/").rpartition("/")[2])
    return Opened(pieces, read_request(request_file) if request_file else asked, api, live)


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

    try:
        with open_capture(file, request_file, api) as capture:
            _print(read(capture.pieces, capture.request, api=capture.api, parse_markup=parse_markup))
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

    with open_capture(file, request_file, api) as capture:
        repairer = Repairer(capture.request, api=capture.api, parse_markup=parse_markup)
        for events in repair_with(repairer, capture.pieces):
            click.echo(events, nl=False)
    if repairer.error:
        raise _failed(repairer.error)
