"""The soak's command line."""

import asyncio
import signal
import sys
from functools import partial
from pathlib import Path

import click
import psutil

from bench.errors import BenchError
from bench.servers import pull
from bench.soak.report import render
from bench.soak.run import Plan, soak

# The known answers are this model's.
STARTER = "HuggingFaceTB/SmolLM2-135M-Instruct"
# One core is left for the servers, the upstream and the clients, because the model's threads spin.
THREADS = max(1, min(4, (psutil.cpu_count(logical=False) or 1) - 1))


@click.command(context_settings={"show_default": True})
@click.option("--seed", type=int, default=Plan.seed, help="It decides the requests and the faults.")
@click.option("--rounds", type=click.IntRange(min=1), default=Plan.rounds, help="In each of the three phases.")
@click.option("--threads", type=click.IntRange(min=1), default=THREADS, help="The model's.")
@click.option("--deadline", type=click.IntRange(min=1), default=Plan.deadline, help="Seconds until the soak fails.")
def main(seed: int, rounds: int, threads: int, deadline: int) -> None:
    """Soak tokenwire in mixed requests and faults. The tables go to stdout, and progress to stderr."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped too.
    command = str(Path(sys.executable).with_name("tokenwire"))
    plan = Plan([command], pull(STARTER), threads, seed, rounds, deadline=deadline)
    result = asyncio.run(soak(plan, partial(click.echo, err=True)))
    click.echo(render(result, plan))
    sys.exit(bool(result.ledger.violations))


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        raise SystemExit(f"Error: {error}") from None
