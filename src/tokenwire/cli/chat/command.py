"""The command's options, and which of them go with which kind of model."""

import math

import click
from click.core import ParameterSource

from tokenwire.cli.check import URL_START, key_option, secrets_of
from tokenwire.core.errors import SetupError

_FOR_URLS = ("model", "api_key", "timeout")
_FOR_LOCAL_MODELS = ("threads", "context")
_INTERRUPTED = 130


def _a_number(_context: click.Context, _option: click.Parameter, value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise click.BadParameter("it is not a number.")
    return value


@click.command()
@click.argument("target", metavar="MODEL|URL")
@click.option("--system", metavar="TEXT", help="The system prompt.")
@click.option(
    "--temperature",
    type=click.FloatRange(0, 2),
    callback=_a_number,
    help="How random the answer is.  [default: the model's own]",
)
@click.option("--max-tokens", type=click.IntRange(1, 2**31), metavar="N", help="The longest answer.  [default: none]")
@click.option("--model", help="The model at URL.  [default: the first in /models]")
@key_option
@click.option(
    "--timeout",
    type=click.FloatRange(0, 10**6, min_open=True),
    callback=_a_number,
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="How long URL may stay silent.",
)
@click.option("--threads", type=click.IntRange(1, 512), help="CPU threads for MODEL.  [default: the physical cores]")
@click.option("--context", type=click.IntRange(16, 2**24), help="Tokens that MODEL holds.  [default: what fits]")
def chat(
    target: str,
    system: str | None,
    temperature: float | None,
    max_tokens: int | None,
    model: str | None,
    api_key: str | None,
    timeout: float,
    threads: int | None,
    context: int | None,
) -> None:
    """Chat with a local model, or with a compatible server.

    MODEL is as for `serve`. URL is the base that a client would use, such as http://127.0.0.1:11434/v1. Piped input
    is one prompt: the answer alone goes to standard output, and the exit status is 0 when it is whole, 1 when it
    failed or was refused, and 3 when it was cut by length.
    """
    import asyncio

    from tokenwire.cli.chat import keyboard, partner
    from tokenwire.cli.chat.screen import Screen
    from tokenwire.cli.chat.talk import ChatSession
    from tokenwire.local.store.reference import is_hub_address
    from tokenwire.probe.report import printable
    from tokenwire.server.service import Lifespan
    from tokenwire.upstream.address import parse_address

    address = parse_address(target, api_key) if URL_START.match(target) and not is_hub_address(target) else None
    _refuse_misplaced(_FOR_LOCAL_MODELS if address else _FOR_URLS, "a local model" if address else "a URL")
    secrets = [*secrets_of(api_key), *address.secrets] if address else []
    screen, life = Screen(secrets), Lifespan()
    screen.show_logged_errors()
    with asyncio.Runner() as runner:
        try:
            prompt = keyboard.piped_prompt()
            if address:
                other = runner.run(partner.remote(address, model, timeout, life))
            else:
                other = partner.local(target, threads, context, life, runner)
            talk = ChatSession(other, screen, system, temperature, max_tokens, interactive=prompt is None)
            if prompt is not None:
                raise SystemExit(runner.run(talk.say(prompt)))
            keyboard.converse(talk, screen, runner)
        except SetupError as error:
            raise SetupError(printable(str(error), secrets)) from None
        except KeyboardInterrupt:
            raise SystemExit(_INTERRUPTED) from None
        finally:
            runner.run(life.close())


def _refuse_misplaced(names: tuple[str, ...], kind: str) -> None:
    source = click.get_current_context().get_parameter_source
    for name in names:
        if source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} goes with {kind}.")
