"""The benchmark's command line."""

import click
import psutil

from bench.errors import BenchError
from bench.report import render
from bench.rounds import compare
from bench.servers import OURS, PEER, Settings, pull, running
from bench.workloads import WORKLOADS

POSITIVE = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.option("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="As for `tokenwire pull`.")
@click.option(
    "--only",
    type=click.Choice([workload.key for workload in WORKLOADS]),
    multiple=True,
    help="Run this row only. May be repeated.",
)
@click.option("--rounds", type=POSITIVE, default=5, help="Measured rounds per row, after a warm-up.")
@click.option("--threads", type=POSITIVE, default=psutil.cpu_count(logical=False) or 1, help="Per server.")
@click.option("--context", type=POSITIVE, default=2048, help="Tokens per slot.")
def main(model: str, only: tuple[str, ...], rounds: int, threads: int, context: int) -> None:
    """Compare tokenwire with llama-server. The table goes to stdout, and progress to stderr."""
    workloads = [workload for workload in WORKLOADS if not only or workload.key in only]
    try:
        settings = Settings(pull(model), threads, context)
        with running(OURS, settings) as ours, running(PEER, settings) as peer:
            comparisons = [compare(workload, ours, peer, rounds) for workload in workloads]
    except BenchError as error:
        raise click.ClickException(str(error)) from None
    click.echo(render(comparisons, settings, rounds))


if __name__ == "__main__":
    main()
