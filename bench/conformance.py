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


class Contender(NamedTuple):
    start: Callable[[Settings], AbstractContextManager[Server]]
    version: Callable[[], str]


class Result(NamedTuple):
    name: str
    version: str
    direct: Report
    proxied: Report


def check(server: Server) -> Report:
    command = [sys.executable, "-m", "tokenwire", "check", server.url, "--model", server.model, "--format=json"]
    keyless = {name: value for name, value in os.environ.items() if name != "TOKENWIRE_UPSTREAM_KEY"}
    result = subprocess.run(command, capture_output=True, text=True, env=keyless)
    if not result.stdout:
        raise BenchError(f"could not check {server.name}: {result.stderr.strip()}")
    report: Report = json.loads(result.stdout)
    return report


def render(results: list[Result]) -> str:
    totals = [["Server", "Version", "Errors", "Warnings", "Errors, proxied", "Warnings, proxied", "Probes skipped"]]
    for name, release, direct, repaired in results:
        counts = [_count(report, severity) for report in (direct, repaired) for severity in ("error", "warning")]
        skipped = ", ".join(probe["name"] for probe in direct["probes"] if probe["status"] == "skipped")
        totals.append([name, release, *counts, skipped])
    findings = [found for result in results for found in result.direct["findings"] + result.proxied["findings"]]
    rules = [["Rule", "Severity", *(result.name for result in results)]]
    for severity, rule in sorted({(found["severity"], found["rule"]) for found in findings}):
        rules.append([f"`{rule}`", severity, *(_fate(rule, result) for result in results)])
    return f"{_table(totals)}\n\n{_table(rules)}"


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
            with servers[name].start(settings) as server, proxied(server) as proxy:
                results.append(Result(name, release, check(server), check(proxy)))
            if verbose:
                click.echo(json.dumps(results[-1]._asdict(), indent=2), err=True)
    except BenchError as error:
        raise click.ClickException(str(error)) from None
    click.echo(render(results))


if __name__ == "__main__":
    main()
