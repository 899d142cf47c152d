"""`tokenwire check`."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tokenwire.cli.captures import api_option, markup_option, open_capture, request_option
from tokenwire.cli.rules import require_known
from tokenwire.core.errors import SetupError

if TYPE_CHECKING:
    from tokenwire.probe.report import Outcome
    from tokenwire.wire.frame import ApiName

# A bare name is a file, so that a mistyped `capture.sse` is never looked up as a host and sent the key.
URL_START = re.compile(r"\w+://|([\w.-]+|\[[\da-f:]+\]):\d+(/|$)", re.IGNORECASE)
# A shorter key is a placeholder such as "x", and masking it would garble every word.
_SHORTEST_KEY = 4

key_option = click.option(
    "--api-key", envvar="TOKENWIRE_UPSTREAM_KEY", show_envvar=True, help="The key for URL. It goes nowhere else."
)


def secrets_of(api_key: str | None) -> list[str]:
    return [key] if len(key := (api_key or "").strip()) >= _SHORTEST_KEY else []


class CouldNotRun(click.ClickException):
    exit_code = 2  # 1 means that the check ran, and found errors.


@click.command()
@click.argument("target", metavar="FILE|-|URL")
@request_option
@api_option
@markup_option
@click.option("--model", help="The model to probe.  [default: the first in /models]")
@key_option
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "json", "junit"]),
    default="text",
    show_default=True,
    help="The report's format.",
)
@click.option("--ignore", metavar="RULE", multiple=True, help="Leave a rule out of the report. May be repeated.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="How long each request to URL may take.",
)
def check(
    target: str,
    request_file: Path | None,
    api: ApiName | None,
    parse_markup: bool,
    model: str | None,
    api_key: str | None,
    format_name: str,
    ignore: tuple[str, ...],
    timeout: float,
) -> None:
    """Lint a captured stream, or probe a live endpoint.

    FILE may also be a recorded exchange's folder.

    URL is the base that a client would use, such as http://127.0.0.1:11434/v1. Every API that it has is probed,
    unless --api names one. Exits with 0 when there are no errors, 1 when there are, and 2 when it could not run.
    """
    from tokenwire.probe import report
    from tokenwire.probe.formats import FORMATS

    secrets = secrets_of(api_key)
    stopped, absent = None, []
    try:
        require_known(ignore, "--ignore")
        if URL_START.match(target):
            if request_file:
                raise SetupError("--request goes with a capture. A URL is probed with requests of check's own.")
            if parse_markup:
                raise SetupError("--parse-markup goes with a capture. To probe with it, check a proxy that has it.")
            from tokenwire.probe.apis import APIS
            from tokenwire.probe.run import probe
            from tokenwire.upstream.address import parse_address

            address = parse_address(target, api_key, anthropic=api == "messages")
            secrets += address.secrets
            target = str(address)
            run = probe(address, model, timeout, [api] if api else list(APIS), api or address.api)
            model, outcomes, stopped = run.model, run.outcomes, run.stopped
            absent = [name for name, refusal in run.refusals.items() if refusal.absent]
        elif model:
            raise SetupError(f"--model goes with a URL, and {target} is a file name: it has no scheme and no port.")
        else:
            outcomes = [_lint(target, request_file, api, parse_markup)]
    except SetupError as error:
        raise CouldNotRun(report.printable(str(error), secrets)) from None
    except KeyboardInterrupt:
        raise CouldNotRun("Interrupted.") from None
    result = report.build(target, model, outcomes, ignore, secrets)
    result = replace(result, absent=absent, stopped=stopped and report.printable(stopped, secrets))
    click.echo(FORMATS[format_name](result))
    if result.stopped:
        raise CouldNotRun(result.stopped)
    raise SystemExit(1 if result.count("error") else 0)


def _lint(name: str, request_file: Path | None, api_name: ApiName | None, parse_markup: bool) -> Outcome:
    from tokenwire.probe.report import Outcome
    from tokenwire.wire import api, rules

    with open_capture(name, request_file, api_name) as (pieces, request, api_name, live):
        findings = api.check(pieces, request, live=live, api=api_name, parse_markup=parse_markup)
    for finding in findings:
        if finding.rule == rules.UNREADABLE.name:
            raise SetupError(f"{'The input' if name == '-' else name} is not {finding.expected}: {finding.actual}")
    return Outcome(None, findings)
