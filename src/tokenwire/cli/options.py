"""The options that the serving commands share. Each but the key is also a key of the config's [server] table."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

if TYPE_CHECKING:
    from tokenwire.config.schema import Server

F = TypeVar("F", bound=Callable[..., Any])

_LISTENING = [
    click.option("--host", default="127.0.0.1", show_default=True, help="Address to listen on."),
    click.option(
        "--port", type=click.IntRange(0, 65535), default=8080, show_default=True, help="Port. 0 picks a free one."
    ),
    click.option(
        "--api-key",
        "keys",
        multiple=True,
        metavar="KEY",
        help="A key that clients must send. May be repeated.  [default: $TOKENWIRE_API_KEY]",
    ),
    click.option("--no-auth", is_flag=True, help="Listen beyond loopback without a key."),
    click.option("--cors", multiple=True, metavar="ORIGIN", help="Let web pages at ORIGIN in. May be repeated."),
]
_SERVER = [
    click.option(
        "--drain",
        default="30",
        show_default=True,
        metavar="SECONDS",
        help="How long open requests may go on after SIGTERM.",
    ),
    click.option("--log-prompts", is_flag=True, help="Put each request's prompt in its log line."),
    click.option(
        "--record", metavar="DIR", help="Save each exchange in DIR, to inspect or replay later. It stores prompts."
    ),
    click.option(
        "--record-only",
        type=click.Choice(["faults"], case_sensitive=False),
        help="Save only the exchanges that had an error or a repair.",
    ),
    click.option(
        "--record-limit",
        default="1GiB",
        show_default=True,
        metavar="SIZE",
        help="The most that recordings may take. The oldest are removed first.",
    ),
    click.option(
        "--usage-on-finish",
        is_flag=True,
        help="Put usage on the finishing chunk of streams that did not ask for it.",
    ),
    click.option(
        "--reasoning-field",
        type=click.Choice(["reasoning_content", "reasoning"]),
        help="Where chat completions carry thinking.  [default: reasoning_content, or where an upstream put it]",
    ),
    click.option(
        "--keep-responses",
        type=click.IntRange(0, 36500),
        default=30,
        show_default=True,
        metavar="DAYS",
        help="How long stored responses are kept. 0 stores none.",
    ),
    click.option(
        "--resume-grace",
        default="60",
        show_default=True,
        metavar="SECONDS",
        help="How long a stream with a key outlives its connection. 0 resumes none.",
    ),
]


def listening(command: F) -> F:
    """Add the options that say where to listen, and for whom."""
    return _with(_LISTENING, command)


def server(command: F) -> F:
    return _with([*_LISTENING, *_SERVER], command)


def _with(options: Sequence[Callable[[F], F]], command: F) -> F:
    for option in reversed(options):
        command = option(command)
    return command


def recording_note(settings: "Server") -> list[str]:
    """The banner's line about recording, if that is on."""
    kept = "exchanges with a fault" if settings.record_only else "every exchange"
    return [f"Recording {kept}, prompts included, in {settings.record}"] if settings.record else []


def typed(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that are on the command line. Only those override a config."""
    source = click.get_current_context().get_parameter_source
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in flags.items()
        if source(name) is ParameterSource.COMMANDLINE
    }
