"""The benchmark's command line."""

import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import psutil

from bench import accuracy_row, chart, engine_rows, growth_rows, library_rows, peers, proxy_rows, restart_row
from bench.engine_rows import LARGE_MODEL_ROWS, SMALL_MODEL_ROWS
from bench.errors import BenchError
from bench.report import render
from bench.rounds import Comparison, Fact
from bench.servers import Settings, pull
from tokenwire.server.http.listener import allow_many_connections

POSITIVE = click.IntRange(min=1)
KEYS = (
    *(*LARGE_MODEL_ROWS, "restart", "accuracy", *SMALL_MODEL_ROWS),
    *("proxy", "relay", "record", "load", "accumulate", "start", "tenfold", "memory"),
)


def _litellm_version(program: str) -> str:
    script = "from importlib.metadata import version; print(version('litellm'))"
    return subprocess.check_output([Path(program).with_name("python"), "-c", script], text=True).strip()


@click.command(context_settings={"show_default": True})
@click.option("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="As for `tokenwire pull`.")
@click.option("--draft", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="Its draft, which also runs alone.")
@click.option("--seed", type=POSITIVE, default=1, help="The number of the first round, which chooses the prompts.")
@click.option("--only", type=click.Choice(KEYS), multiple=True, help="Run this row only. May be repeated.")
@click.option("--rounds", type=POSITIVE, default=5, help="Measured rounds per row.")
@click.option(
    "--questions", type=click.IntRange(1, 100), default=20, help="From each of the four sets of tool questions."
)
@click.option("--tuning", is_flag=True, help="Take the tool questions that prompts may be tuned on.")
@click.option("--threads", type=POSITIVE, default=psutil.cpu_count(logical=False) or 1, help="Per server.")
@click.option("--context", type=click.IntRange(min=2048), default=2048, help="Tokens per slot.")
@click.option("--ollama", help="Ollama's program. Without it, Ollama is left out.")
@click.option("--litellm", default=".cache/litellm/bin/litellm", help="LiteLLM's program, in its own environment.")
@click.option("--chart", "svg", type=click.Path(dir_okay=False, path_type=Path), help="Where to draw the ratios.")
def main(
    model: str,
    draft: str,
    seed: int,
    only: tuple[str, ...],
    rounds: int,
    questions: int,
    tuning: bool,
    threads: int,
    context: int,
    ollama: str | None,
    litellm: str,
    svg: Path | None,
) -> None:
    """Compare tokenwire with its peers. The tables go to stdout, and progress to stderr."""
    allow_many_connections()
    keys, numbers = only or KEYS, range(seed, seed + rounds)
    small = Settings(pull(draft), threads, context)
    large = replace(small, model_file=pull(model), draft_file=small.model_file)
    versions = [f"Ollama {peers.ollama_version(ollama)}"] if ollama else []
    versions += [f"LiteLLM {_litellm_version(litellm)}"] if "proxy" in keys else []
    rows = {
        **{key: partial(engine_rows.run, row, large, numbers, ollama) for key, row in LARGE_MODEL_ROWS.items()},
        "restart": lambda: restart_row.run(replace(large, slots=1), numbers),
        "accuracy": lambda: accuracy_row.run(model, large, questions, tuning=tuning),
        **{key: partial(engine_rows.run, row, small, numbers, ollama) for key, row in SMALL_MODEL_ROWS.items()},
        "proxy": lambda: proxy_rows.cpu(rounds, litellm),
        "relay": lambda: proxy_rows.other_apis(rounds),
        "record": lambda: proxy_rows.recording(rounds),
        "load": lambda: [proxy_rows.load()],
        "accumulate": lambda: library_rows.accumulate(rounds),
        "start": lambda: library_rows.start_up(rounds),
        "tenfold": lambda: growth_rows.tenfold(small, rounds),
        "memory": lambda: growth_rows.many_requests(small),
    }
    results: list[Comparison | Fact] = []
    try:
        results += (result for key, run in rows.items() if key in keys for result in run())
    finally:
        # What was measured before a failure is still worth having.
        click.echo(render(results, large, rounds, versions))
    if svg:
        svg.write_text(chart.draw([result for result in results if isinstance(result, Comparison)]))


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        raise SystemExit(f"Error: {error}") from None
