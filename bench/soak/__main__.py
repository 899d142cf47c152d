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
from bench.soak import bystander, heavy
from bench.soak.report import render, render_heavy
from bench.soak.run import Plan, soak

# The known answers are this model's.
STARTER = "HuggingFaceTB/SmolLM2-135M-Instruct"
# One core is left for the servers, the upstream and the clients, because the model's threads spin.
THREADS = max(1, min(4, (psutil.cpu_count(logical=False) or 1) - 1))


@click.command(context_settings={"show_default": True})
@click.option("--seed", type=int, default=Plan.seed, help="It decides the requests and the faults.")
@click.option("--rounds", type=click.IntRange(min=1), default=Plan.rounds, help="In each of the three phases.")
@click.option("--threads", type=click.IntRange(min=1), default=THREADS, help="The model's.")
@click.option("--deadline", type=click.IntRange(min=1), default=Plan.deadline, help="Seconds until the mix fails.")
@click.option(
    "--only",
    type=click.Choice(["mix", "heavy", *heavy.GROUPS]),
    help="Run only the mix, the heavy requests, or one group of them.",
)
def main(seed: int, rounds: int, threads: int, deadline: int, only: str | None) -> None:
    """Soak tokenwire in mixed requests and faults, then in heavy ones. Tables go to stdout, and progress to stderr."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped too.
    command, progress = str(Path(sys.executable).with_name("tokenwire")), partial(click.echo, err=True)
    plan, violations = Plan([command], pull(STARTER), threads, seed, rounds, deadline=deadline), []
    if only in (None, "mix"):
        mixed = asyncio.run(soak(plan, progress))
        click.echo(render(mixed, plan) + "\n")
        violations += mixed.ledger.violations
    if only != "mix":
        watched = bystander.Result()
        for group in [only] if only in heavy.GROUPS else heavy.GROUPS:
            scenes = heavy.scenes(group)
            asyncio.run(bystander.watch(watched, scenes, plan.program, plan.model_file, threads, bystander.Limits()))
            progress(f"Heavy requests, {group}: {len(watched.violations)} violations so far")
        click.echo(render_heavy(watched))
        violations += watched.violations
    sys.exit(bool(violations))


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        raise SystemExit(f"Error: {error}") from None
