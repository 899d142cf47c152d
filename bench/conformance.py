"""`tokenwire check` on real servers, directly and through the proxy, as Markdown."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

import click

from bench import peers
from bench.errors import BenchError
from bench.processes import Server
from bench.servers import OURS, PEER, Settings, proxied, pull, running

Report = dict[str, Any]
TITLES = {"chat": "Chat", "responses": "Responses", "messages": "Messages"}


class Contender(NamedTuple):
    start: Callable[[Settings], AbstractContextManager[Server]]
    version: Callable[[], str]


class Result(NamedTuple):
    """One API of one server."""

    name: str
    version: str
    api: str
    direct: Report
    proxied: Report


def check(server: Server, *flags: str) -> Report:
    command = [sys.executable, "-m", "tokenwire", "check", server.url, "--model", server.model, "--format=json", *flags]
    keyless = {name: value for name, value in os.environ.items() if name != "TOKENWIRE_UPSTREAM_KEY"}
    result = subprocess.run(command, capture_output=True, text=True, env=keyless)
    if not result.stdout:
        raise BenchError(f"could not check {server.name}: {result.stderr.strip()}")
    report: Report = json.loads(result.stdout)
    return report


def by_api(report: Report) -> dict[str, Report]:
    """The findings and probes of each API that was probed."""
    return {
        api: {
            "findings": [found for found in report["findings"] if api in map(_api_of, found["probes"])],
            "probes": [probe for probe in report["probes"] if _api_of(probe["name"]) == api],
        }
        for api in TITLES
        if any(probe["name"] == ("shape" if api == "chat" else f"{api}-shape") for probe in report["probes"])
    }


def _api_of(probe: str) -> str:
    prefix = probe.partition("-")[0]
    return prefix if prefix in TITLES else "chat"


def measure(name: str, release: str, server: Server) -> list[Result]:
    """Check a server, then a proxy that is told of the APIs which that found."""
    direct = by_api(check(server))
    with proxied(server, f"--speaks={','.join(direct)}") as proxy:
        repaired = by_api(check(proxy))
    if missing := direct.keys() - repaired.keys():
        raise BenchError(f"the proxy did not answer {name}'s {', '.join(sorted(missing))}")
    return [Result(name, release, api, report, repaired[api]) for api, report in direct.items()]


def render(results: list[Result]) -> str:
    totals = [
        ["Server", "Version", "API", "Errors", "Warnings", "Errors, proxied", "Warnings, proxied", "Probes skipped"]
    ]
    for name, release, api, direct, repaired in results:
        counts = [_count(report, severity) for report in (direct, repaired) for severity in ("error", "warning")]
        skipped = [probe["name"].removeprefix(f"{api}-") for probe in direct["probes"] if probe["status"] == "skipped"]
        totals.append([name, release, TITLES[api], *counts, ", ".join(skipped)])
    tables = [totals, *(_rules(title, [each for each in results if each.api == api]) for api, title in TITLES.items())]
    return "\n\n".join(_table(rows) for rows in tables if len(rows) > 1)


def _rules(title: str, results: list[Result]) -> list[list[str]]:
    findings = [found for result in results for found in result.direct["findings"] + result.proxied["findings"]]
    rows = [[f"{title} rule", "Severity", *(result.name for result in results)]]
    for severity, rule in sorted({(found["severity"], found["rule"]) for found in findings}):
        rows.append([f"`{rule}`", severity, *(_fate(rule, result) for result in results)])
    return rows


def _count(report: Report, severity: str) -> str:
    return str(sum(found["severity"] == severity for found in report["findings"]))


def _fate(rule: str, result: Result) -> str:
    before, after = (any(found["rule"] == rule for found in run["findings"]) for run in (result.direct, result.proxied))
    if before:
        return "remains" if after else "repaired"
    return "proxied only" if after else ""


def _table(rows: list[list[str]]) -> str:
    heading, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([heading, "|---" * len(rows[0]) + "|", *body])


@click.command(context_settings={"show_default": True})
@click.option("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="As for `tokenwire pull`.")
@click.option("--ollama", default="ollama", help="Ollama's program.")
@click.option(
    "--only",
    type=click.Choice([OURS, PEER, peers.OLLAMA, peers.LLAMA_CPP_SERVER], case_sensitive=False),
    multiple=True,
    help="Check this server only. May be repeated.",
)
@click.option("--verbose", is_flag=True, help="Print each JSON report to stderr.")
def main(model: str, ollama: str, only: tuple[str, ...], verbose: bool) -> None:
    """Check each server, one at a time. The tables go to stdout, and progress to stderr."""
    servers = {
        OURS: Contender(partial(running, OURS), lambda: version("tokenwire")),
        PEER: Contender(partial(running, PEER), lambda: f"xllamacpp {version('xllamacpp')}"),
        peers.OLLAMA: Contender(partial(peers.ollama, program=ollama), lambda: peers.ollama_version(ollama)),
        peers.LLAMA_CPP_SERVER: Contender(peers.llama_cpp_server, lambda: version("llama-cpp-python")),
    }
    results = []
    try:
        # First, so that a missing program is reported before minutes of work.
        versions = {name: servers[name].version() for name in only or servers}
        settings = Settings(pull(model), threads=1, context=2048, slots=2)
        for name, release in versions.items():
            click.echo(f"Checking {name}", err=True)
            with servers[name].start(settings) as server:
                results += (measured := measure(name, release, server))
            if verbose:
                click.echo(json.dumps([result._asdict() for result in measured], indent=2), err=True)
    except BenchError as error:
        raise click.ClickException(str(error)) from None
    click.echo(render(results))


if __name__ == "__main__":
    main()
