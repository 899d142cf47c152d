"""The least that any server must do: llama.cpp's decode and an argmax, in a loop, in a process like our worker."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.rounds import Trial
from bench.servers import SAME_LIBRARY, Settings
from tokenwire.local.batch import Feed
from tokenwire.local.worker import environment

BARE = "bare loop"
_PROMPT = list(range(100, 138))
_ANSWER_TOKENS = 128


@contextmanager
def bare_loop(settings: Settings) -> Iterator[Trial]:
    command = [sys.executable, "-m", "bench.bare", *map(str, (settings.model_file, settings.context, settings.threads))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment() | SAME_LIBRARY
    ) as process:

        def trial(_: int) -> list[float]:
            process.stdin.write(b"\n")
            process.stdin.flush()
            return [float(process.stdout.readline())]

        yield trial


def _measure_on_each_line(path: str, length: str, threads: str) -> None:
    from tokenwire.local.llama import Context, Model

    context = Context(Model(Path(path), gpu_layers=0), context=int(length), slots=1, threads=int(threads))
    context.decode([Feed(0, 0, _PROMPT, 0)])
    for _ in sys.stdin:
        context.trim(0, len(_PROMPT))
        token, start = _PROMPT[0], time.perf_counter()
        for position in range(len(_PROMPT), len(_PROMPT) + _ANSWER_TOKENS):
            token = int(context.decode([Feed(0, position, [token], 1)])[0].argmax())
        print(_ANSWER_TOKENS / (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    _measure_on_each_line(*sys.argv[1:])
